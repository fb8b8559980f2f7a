"""Turns a parser's failure on a bad file into a line that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_scndb.errors import InputError


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path}: permission denied") from error
    except MemoryError as error:
        raise InputError(f"{path}: too large for the memory that is free") from error
    except Exception as error:  # parsers raise almost any type on damaged input
        cause = " ".join(str(error).split())[:160] or type(error).__name__
        raise InputError(f"{path}: damaged, cut short or not {what} ({cause})") from error
