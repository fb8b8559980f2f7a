"""The ways to restore a scan. A new one takes a file and a row here."""

from pkgutil import resolve_name

from napari_scndb.errors import InputError
from napari_scndb.methods.method import Loader

# Named as text, so that torch loads only for a method that needs it.
METHODS = {
    "scndb": "napari_scndb.methods.checkpoints:CheckpointLoader",
    "grappa": "napari_scndb.methods.grappa:Grappa",
    "bart": "napari_scndb.methods.bart:Bart",
    "zero-filled": "napari_scndb.methods.zero_filled:ZeroFilled",
}


def method_class(name: str) -> type[Loader]:
    if name not in METHODS:
        raise InputError(f"unknown method '{name}'; choose from {', '.join(METHODS)}")
    return resolve_name(METHODS[name])
