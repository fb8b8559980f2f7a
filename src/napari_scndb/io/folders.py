"""Walking a user's folders."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import DRAFT_PREFIX
from napari_scndb.io.formats import data_file

MAX_FILES = 500_000
_SIDECARS = (".bval", ".bvec", ".csv", ".json", ".md", ".pdf", ".tsv", ".txt", ".xlsx")


def is_clutter(name: str) -> bool:
    """What file managers and unfinished exports leave behind."""
    names = (".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini")
    return name in names or name.startswith(("._", DRAFT_PREFIX))


def case_paths(folder: Path, on_note: Callable[[str], object]) -> list[Path]:
    """Each child of ``folder`` that may be a scan. A header and its data file are one."""
    paths = []
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.suffix.lower() in _SIDECARS:
            on_note(f"skipped {path.name}: not a scan")
        elif not is_clutter(path.name) and not path.name.startswith("."):
            paths.append(data_file(path))
    return list(dict.fromkeys(paths))


def walk_files(folder: Path) -> Iterator[Path]:
    """Every file below ``folder``. Links are followed, each to one place once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot list the folder ({error.strerror})")

    seen, count = set(), 0
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        place = os.path.realpath(root)
        if place in seen:
            folders.clear()
            continue
        seen.add(place)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        count += len(files)
        if count > MAX_FILES:
            raise InputError(f"{folder} holds more than {MAX_FILES:,} files; open a subfolder")
        parent = Path(root)
        yield from (parent / name for name in sorted(files) if not is_clutter(name))
