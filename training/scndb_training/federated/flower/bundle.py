"""The Flower app that a run names. A site compares it with its own, and never unpacks it."""

import io
import zipfile

from flwr.cli.build import build_fab_from_files

FILES = {
    "pyproject.toml": """\
[project]
name = "scndb-federation"
version = "1.0.0"

[tool.flwr.app]
publisher = "scndb"

[tool.flwr.app.components]
serverapp = "scndb_training.federated.flower.server_app:app"
clientapp = "scndb_training.federated.flower.site_app:app"
"""
}


def build(files: dict[str, str]) -> bytes:
    return build_fab_from_files({name: text.encode() for name, text in files.items()})[0]


def is_installed(bundle: bytes) -> bool:
    """By its files, because another machine's zlib may pack them into other bytes."""
    try:
        theirs, ours = (zipfile.ZipFile(io.BytesIO(data)) for data in (bundle, build(FILES)))
        return _listing(theirs) == _listing(ours) and all(
            theirs.read(name) == ours.read(name) for name in ours.namelist()
        )
    except zipfile.BadZipFile:
        return False


def _listing(archive: zipfile.ZipFile) -> list[tuple[str, int]]:
    return [(member.filename, member.file_size) for member in archive.infolist()]
