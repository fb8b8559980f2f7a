"""Each reader's entries in a file of their own that only ever grows.

So a killed process loses no saved entry, and readers need no lock, even on a network drive.
"""

import hashlib
import json
import logging
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.reading import reading

FORMAT_VERSION = 1
MAX_READER_LENGTH = 64


def reader_name(text: str) -> str:
    """One spelling for a name, however it was typed."""
    name = " ".join(text.split()).casefold()
    if not 0 < len(name) <= MAX_READER_LENGTH:
        raise InputError(f"a reader needs a name of 1 to {MAX_READER_LENGTH} characters")
    return name


def moment_text(moment: datetime) -> str:
    """In the user's own time zone."""
    return f"{moment.astimezone():%Y-%m-%d at %H:%M}"


def append(folder: Path, reader: str, **entry: object) -> None:
    """Return once the entry is on the disk."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    line = json.dumps({"format": FORMAT_VERSION, "reader": reader, "time": time, **entry})
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(reader.encode()).hexdigest()[:16]}.jsonl"
    with path.open("ab") as file:
        # The line break comes first, so that a line torn by a crash cannot swallow this one.
        file.write(b"\n" + line.encode())
        file.flush()
        os.fsync(file.fileno())


def entries(folder: Path) -> list[dict[str, Any]]:
    """Every reader's entries, each reader's in the order they were made."""
    found = []
    for path in sorted(folder.glob("[!.]*.jsonl")):
        for line in filter(bytes.strip, path.read_bytes().splitlines()):
            try:
                entry = json.loads(line)
            except ValueError:
                logging.getLogger("napari_scndb").warning("%s: skipped an unfinished entry", path)
                continue
            check_format(entry, path)
            found.append(entry)
    return found


def check_format(stored: dict[str, Any], path: Path, newest: int = FORMAT_VERSION) -> None:
    if stored["format"] > newest:
        raise InputError(f"{path} was written by a newer napari-scndb; upgrade to open it")


def write_json(path: Path, content: dict[str, Any], **how: bool) -> None:
    """``how`` is for :func:`write_atomically`."""
    with write_atomically(path, **how) as draft:
        draft.write_text(json.dumps({"format": FORMAT_VERSION, **content}, indent=1))


def read_json(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    with reading(path, "a napari-scndb file"):
        content: dict[str, Any] = json.loads(path.read_bytes())
        check_format(content, path, newest)
    return content
