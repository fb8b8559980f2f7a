"""Outputs that appear whole or not at all, and never take an input's place."""

import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_scndb.errors import InputError

DRAFT_PREFIX = ".scndb-draft-"


def check_output(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    if not path.exists():
        parent = next(folder for folder in path.absolute().parents if folder.exists())
        if not parent.is_dir():
            raise InputError(f"{path}: {parent} is a file, not a folder")
        return
    target = path.resolve()
    for source in inputs:
        if source.exists() and (source.samefile(path) or target in source.resolve().parents):
            raise InputError(f"{path} is or holds an input; choose another output")
    if not overwrite and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists; choose another output or allow overwriting (--overwrite)")


def _draft_prefix(path: Path) -> str:
    return f"{DRAFT_PREFIX}{zlib.crc32(bytes(path.resolve())):08x}-"


def remove_drafts(path: Path) -> None:
    """Delete what killed attempts to write ``path`` left behind: it may hold a patient's images."""
    for draft in path.resolve().parent.glob(f"{_draft_prefix(path)}*"):
        # Renamed first, so that an attempt that still runs fails instead of finishing half.
        shutil.rmtree(draft.rename(f"{draft}-stale"))


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside ``path``; the file or folder made there then takes its place."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_draft_prefix(path), dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        if path.is_dir():
            # A folder cannot be replaced in one step, so the old one first moves aside.
            path.rename(Path(folder, f"{path.name}.old"))
        draft.replace(path)
