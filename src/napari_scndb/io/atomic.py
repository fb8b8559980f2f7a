"""Outputs that appear whole or not at all, and never take an input's place."""

import errno
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from napari_scndb.errors import InputError

DRAFT_PREFIX = ".scndb-draft-"
_IN_USE = ".in-use"
_SECONDS_TO_LOCK = 60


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


@contextmanager
def write_atomically(
    path: Path, *, overwrite: bool = True, private: bool = False
) -> Iterator[Path]:
    """Yield a hidden path beside ``path``; the file or folder made there then takes its place.

    Parameters
    ----------
    overwrite
        If False, whatever is at ``path`` by then is kept, unless it is an empty folder.
    private
        Only its owner may read it.
    """
    target = path.resolve()
    try:
        with _draft_folder(target) as folder:
            draft = folder / target.name
            yield draft
            if draft.is_file():
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            if private:
                draft.chmod(0o700 if draft.is_dir() else 0o600)
            if overwrite:
                _replace(draft, target)
            elif not _move_unless_taken(draft, target):
                raise InputError(f"{path} appeared meanwhile, and is kept; choose another output")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def remove_drafts(path: Path) -> None:
    """Delete what killed attempts to write ``path`` left behind: it may hold a patient's images."""
    path = path.resolve()
    _remove_abandoned(path.parent.glob(f"{_draft_prefix(path)}*"))


def remove_all_drafts(folder: Path) -> None:
    """The same for every name in ``folder``, for files whose names never come again."""
    _remove_abandoned(folder.glob(f"{DRAFT_PREFIX}*"))


def _remove_abandoned(drafts: Iterable[Path]) -> None:
    from filelock import FileLock

    for folder in drafts:
        with suppress(OSError):  # it is in use, someone else's, or gone
            # A writer locks its folder before it puts anything there.
            was_locked = any(child.name != _IN_USE for child in folder.iterdir())
            if was_locked or time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK:
                with FileLock(folder / _IN_USE, timeout=0):
                    pass
                # Renamed first, so that a writer whom no lock shows fails instead of ending half.
                shutil.rmtree(folder.rename(f"{folder}-stale"))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process or thread is in such a block for ``path``."""
    from filelock import FileLock

    path = path.resolve()
    marker = path.with_name(f"{DRAFT_PREFIX}lock-{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(marker):
        try:
            yield
        finally:
            with suppress(OSError):
                marker.unlink()  # those who wait for it notice, and make a new one


def _draft_prefix(path: Path) -> str:
    return f"{DRAFT_PREFIX}{zlib.crc32(bytes(path)):08x}-"


@contextmanager
def _draft_folder(path: Path) -> Iterator[Path]:
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(path)
    with ExitStack() as stack:
        made = tempfile.TemporaryDirectory(prefix=_draft_prefix(path), dir=path.parent)
        folder = Path(stack.enter_context(made))
        with suppress(OSError):  # a drive without locks can still be written to
            stack.enter_context(FileLock(folder / _IN_USE, timeout=0))
        yield folder


def _replace(draft: Path, path: Path) -> None:
    if not path.is_dir():
        draft.replace(path)
        return
    # A folder cannot be replaced in one step, so the old one first moves aside.
    old = path.rename(draft.with_name(f"{path.name}.old"))
    try:
        draft.rename(path)
    except BaseException:
        old.rename(path)
        raise


def _move_unless_taken(draft: Path, path: Path) -> bool:
    """Each step fails by itself if the name is taken, so nothing can slip in after a check."""
    try:
        if draft.is_file():
            path.touch(exist_ok=False)
        elif path.is_dir():
            path.rmdir()
        draft.replace(path)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            return False
        raise
    return True
