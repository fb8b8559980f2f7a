"""The ways to restore a scan: those in the table here, installed packages' and users' own."""

import logging
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from napari_scndb.data.options import Options
from napari_scndb.data.record import OUTSIDE
from napari_scndb.errors import InputError
from napari_scndb.methods.method import Loader, Method
from napari_scndb.methods.own import OwnLoader
from napari_scndb.methods.plugins import installed_plugins, plugin_loader

# Named as text, so that torch loads only for a method that needs it.
METHODS = {
    "scndb": "napari_scndb.methods.checkpoints:CheckpointLoader",
    "grappa": "napari_scndb.methods.grappa:Grappa",
    "sense": "napari_scndb.methods.sense:Sense",
    "bart": "napari_scndb.methods.bart:Bart",
    "zero-filled": "napari_scndb.methods.zero_filled:ZeroFilled",
}
# Records and studies give these names another meaning.
_RESERVED = (OUTSIDE, "reference")

_log = logging.getLogger("napari_scndb")


def method_names() -> list[str]:
    """Ours, and then those of installed packages, which are not imported for this."""
    return [*METHODS, *sorted(installed_plugins().keys() - {*METHODS, *_RESERVED})]


def usable_methods(on_note: Callable[[str], object] = _log.warning) -> list[str]:
    """The same names, without the plugins that cannot be used. Each of those gets one line."""
    names = list(METHODS)
    for name in sorted(installed_plugins()):
        if name in (*METHODS, *_RESERVED):
            on_note(f"an installed package's method '{name}' is left out: that name is taken")
            continue
        try:
            method_class(name)
        except InputError as error:
            on_note(str(error))
        else:
            names.append(name)
    return names


def method_class(choice: Any) -> type[Loader] | OwnLoader:
    """What loads the method that :attr:`Options.method` holds."""
    if not isinstance(choice, str):
        return choice if isinstance(choice, OwnLoader) else OwnLoader.of(choice)
    if choice in METHODS:
        return resolve_name(METHODS[choice])
    if choice not in _RESERVED and (plugin := plugin_loader(choice)):
        return plugin
    raise InputError(f"unknown method '{choice}'; choose from {', '.join(method_names())}")


def load_method(options: Options) -> Method:
    return method_class(options.method).load(options)


def name_and_version(options: Options) -> tuple[str, str | None]:
    """How a record knows the method. Ours have no version of their own."""
    loader = method_class(options.method)
    if isinstance(loader, OwnLoader):
        return loader.name, loader.version
    return options.method, None
