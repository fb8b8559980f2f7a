"""Outputs that appear whole or not at all, and never take an input's place."""

import errno
import os
import secrets
import shutil
import stat
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from napari_scndb.errors import InputError

DRAFT_PREFIX = ".scndb-draft-"
_IN_USE = ".in-use"
_SECONDS_TO_LOCK = 60


def check_output(
    path: Path, inputs: Iterable[Path], overwrite: bool, *, is_folder: bool = False
) -> None:
    """Raise now whatever would keep ``path`` from being written after the work."""
    check_writable(path)
    if not path.exists():
        return
    target = path.resolve()
    for source in inputs:
        if source.exists() and (source.samefile(path) or target in source.resolve().parents):
            raise InputError(f"{path} is or holds an input; choose another output")
    if path.is_dir() and not is_folder:
        raise InputError(f"{path} is a folder; name a file")
    if not overwrite and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists; choose another output or allow overwriting (--overwrite)")


def check_writable(path: Path) -> None:
    """By trying, since permissions do not tell of read-only drives or of a server's own rules."""
    parent = next((folder for folder in path.resolve().parents if folder.exists()), path)
    if not parent.is_dir():
        raise InputError(f"{path}: {parent} is a file, not a folder")
    trial = parent / f"{DRAFT_PREFIX}{secrets.token_hex(4)}"
    try:
        trial.mkdir()
        trial.rmdir()
    except OSError as error:
        raise InputError(f"{path}: cannot write in {parent} ({error.strerror})") from error


def unused_name(path: Path, word: str) -> Path:
    """``path`` with ``word`` and a number before its name."""
    names = (path.with_name(f"{word}-{number}-{path.name}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def set_aside(path: Path) -> str:
    """Free a name without deleting what has it. Gives a note for the user."""
    return f"{path} was in the way, and is now {path.rename(unused_name(path, 'kept')).name}"


@contextmanager
def write_atomically(
    path: Path, *, overwrite: bool = True, private: bool = False
) -> Iterator[Path]:
    """Yield a hidden path beside ``path``; the file or folder made there then takes its place.

    It also takes the permissions of what it replaces.

    Parameters
    ----------
    overwrite
        If False, whatever is at ``path`` by then is kept, unless it is an empty folder.
    private
        Only its owner may read it.
    """
    target = path.resolve()
    try:
        with _draft_folder(target, private) as folder:
            if target.is_dir():  # so that the new files inherit what they would in there
                (folder := folder / "new").mkdir()
                _copy_permissions(target, folder)
            draft = folder / target.name
            yield draft
            if draft.is_file():
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            if private:
                draft.chmod(0o700 if draft.is_dir() else 0o600)
            else:
                _keep_permissions(target, draft)
            if overwrite:
                _replace(draft, target)
            elif not _move_unless_taken(draft, target):
                raise InputError(f"{path} appeared meanwhile, and is kept; choose another output")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def abandoned_drafts(path: Path) -> list[Path]:
    """The hidden folders that killed attempts to write ``path`` left behind."""
    path = path.resolve()
    return list(filter(_is_abandoned, path.parent.glob(f"{_draft_prefix(path)}*")))


def remove_drafts(path: Path) -> None:
    """Delete those: they may hold a patient's images."""
    _remove(abandoned_drafts(path))


def remove_all_drafts(folder: Path) -> None:
    """The same for every name in ``folder``, for files whose names never come again."""
    _remove(filter(_is_abandoned, folder.glob(f"{DRAFT_PREFIX}*")))


def _is_abandoned(folder: Path) -> bool:
    from filelock import FileLock

    with suppress(OSError):  # it is in use, someone else's, or gone
        # A writer locks its folder before it puts anything there.
        was_locked = any(child.name != _IN_USE for child in folder.iterdir())
        if was_locked or time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK:
            with FileLock(folder / _IN_USE, timeout=0):
                return True
    return False


def _remove(drafts: Iterable[Path]) -> None:
    for folder in drafts:
        with suppress(OSError):
            # Renamed first, so that a writer whom no lock shows fails instead of ending half.
            shutil.rmtree(folder.rename(f"{folder}-stale"))


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """No other process or thread is in such a block for ``path`` at the same time."""
    from filelock import FileLock, Timeout

    target = path.resolve()
    marker = target.with_name(f"{DRAFT_PREFIX}lock-{target.name}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(marker, timeout=-1 if wait else 0))
        except Timeout:
            raise InputError(f"{path.parent} is in use by a run that is still going") from None
        try:
            yield
        finally:
            with suppress(OSError):
                marker.unlink()  # those who wait for it notice, and make a new one


def _draft_prefix(path: Path) -> str:
    return f"{DRAFT_PREFIX}{zlib.crc32(bytes(path)):08x}-"


@contextmanager
def _draft_folder(path: Path, private: bool) -> Iterator[Path]:
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(path)
    folder = path.with_name(_draft_prefix(path) + secrets.token_hex(4))
    # On Windows, files that are made in a folder of mode 700 stay their owner's alone for good.
    folder.mkdir(0o700 if private else 0o777)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with suppress(OSError):  # a drive without permissions can still be written to
            folder.chmod(folder.stat().st_mode & ~0o077)
        with suppress(OSError):  # and so can one without locks
            stack.enter_context(FileLock(folder / _IN_USE, timeout=0))
        yield folder


def _keep_permissions(old: Path, new: Path) -> None:
    if old.is_dir() and new.is_dir():
        files = [file for file in old.iterdir() if file.is_file()]
        if strictest := min(files, key=lambda file: file.stat().st_mode & 0o077, default=None):
            for file in filter(Path.is_file, new.iterdir()):
                _copy_permissions(strictest, file)
        _copy_permissions(old, new)
    elif old.is_file() and new.is_file():
        _copy_permissions(old, new)


def _copy_permissions(old: Path, new: Path) -> None:
    """The group, the owner, the mode and Linux's access lists, as far as this user may set them."""
    if sys.platform == "win32":
        return  # a file has the rights of its folder
    was = old.stat()
    for owner, group in ((-1, was.st_gid), (was.st_uid, -1)):
        with suppress(OSError):
            os.chown(new, owner, group)
    if sys.platform == "linux":
        for name in ("system.posix_acl_access", "system.posix_acl_default"):
            with suppress(OSError):
                os.removexattr(new, name)
            with suppress(OSError):
                os.setxattr(new, name, os.getxattr(old, name))
    mode = stat.S_IMODE(was.st_mode)
    if new.stat().st_gid != was.st_gid:
        mode &= ~stat.S_IRWXG  # those rights were another group's
    with suppress(OSError):
        new.chmod(mode)


def _replace(draft: Path, path: Path) -> None:
    if not (path.is_dir() and draft.is_dir()):  # a file fails here, rather than replace a folder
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
            with suppress(OSError):  # in one step, on a drive that has hard links
                path.hardlink_to(draft)
                return True
            path.touch(exist_ok=False)
        elif path.is_dir() and sys.platform == "win32":
            path.rmdir()
        draft.replace(path)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            return False
        raise
    return True
