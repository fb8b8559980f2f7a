"""The record that every saved result carries."""

import json
from typing import Any

from napari_scndb.errors import InputError

FORMAT_VERSION = 1
RESEARCH_NOTICE = "Research reconstruction by napari-scndb. Not for clinical use."


def encode_record(record: dict[str, Any]) -> str:
    return json.dumps({"scndb_format": FORMAT_VERSION, "notice": RESEARCH_NOTICE, **record})


def decode_record(text: str, name: object) -> dict[str, Any] | None:
    """The record in ``text``, or None if that is some other program's."""
    if not text.startswith('{"scndb_format"'):
        return None
    record: dict[str, Any] = json.loads(text)
    if record["scndb_format"] > FORMAT_VERSION:
        raise InputError(f"{name} was written by a newer napari-scndb; upgrade to open it")
    return record
