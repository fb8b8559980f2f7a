"""Messages for a table that is passed on. Folders, files and series may be named after people."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.folders import walk_files

_OTHER_FOLDERS = re.compile(r"(?<![^\s'\"(])(?:[A-Za-z]:)?[/\\](?:[^/\\:'\"]+[/\\])+")
# Where a message lists the files of an archive, or quotes one.
_LISTED = re.compile(r" \(.*: .*\)")
_QUOTED = re.compile(r"""(?<!\S)('.*'|".*")(?!\w)""")


def redacted(text: str, labels: dict[Path, str], volumes: Iterable[Volume] = ()) -> str:
    """``text`` with a label in place of each path, and of every file and series inside it.

    Of any other path only the file's name stays.
    """
    volumes = list(volumes)
    names = {volume.name: _label_of(volume, labels) for volume in volumes}
    for path, label in labels.items():
        names |= dict.fromkeys(_inner_names(path), label)
        names |= dict.fromkeys(map(str, (path, path.absolute(), path.resolve())), label)
    # Messages come with their spaces evened out.
    names = {" ".join(name.split()): label for name, label in names.items()}
    if any(path.is_dir() or _is_archive(path) for path in labels):
        text = _QUOTED.sub("a file", _LISTED.sub("", text))
    if found := sorted((name for name in names if name and name in text), key=len, reverse=True):
        # A path that goes on leads into the case. It ends where the cause begins.
        pattern = (
            rf"(?<![\w./\\])({'|'.join(map(re.escape, found))})(?:[/\\](?:.*(?=: )|.*)|(?!\w))"
        )
        text = re.sub(pattern, lambda match: names[match[1]], text)
    return _OTHER_FOLDERS.sub("", text)


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz"))


def _inner_names(path: Path) -> Iterator[str]:
    if path.is_dir():
        with suppress(InputError):
            for file in walk_files(path):
                yield str(file)
                # A bare number names nobody, and a message's own numbers must stay.
                yield from (part for part in file.relative_to(path).parts if not part.isdecimal())


def _label_of(volume: Volume, labels: dict[Path, str]) -> str:
    holders = (path for path in labels for file in volume.files[:1] if file.is_relative_to(path))
    return next((labels[path] for path in holders), "this scan")
