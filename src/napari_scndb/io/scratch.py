"""Private working folders. A mark inside each proves that we made it, and may delete it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically

_MARK = ".made-by-scndb"


def is_scratch(folder: Path) -> bool:
    return not folder.is_symlink() and (folder / _MARK).is_file()


@contextmanager
def writing_scratch(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which then takes the place of any earlier one of ours."""
    remove_scratch(folder)
    if folder.is_symlink() or folder.exists():
        raise InputError(f"{folder} is in the way, and is not ours to delete; move it")
    with write_atomically(folder, overwrite=False, private=True) as draft:
        draft.mkdir()
        (draft / _MARK).touch()
        yield draft


def remove_scratch(folder: Path) -> None:
    if not is_scratch(folder):
        return
    # The mark goes last, so that a removal that is cut short can be finished later.
    for child in folder.iterdir():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child, ignore_errors=True)
        elif child.name != _MARK:
            child.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
