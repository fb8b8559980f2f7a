"""Methods that installed packages add. None is imported before it is asked for."""

import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from napari_scndb.errors import InputError, describe
from napari_scndb.methods.own import OwnLoader

GROUP = "napari_scndb.methods"


def installed_plugins() -> dict[str, EntryPoint]:
    """By name. Where two packages use one name, the first on Python's path has it."""
    plugins: dict[str, EntryPoint] = {}
    for point in entry_points(group=GROUP):
        plugins.setdefault(point.name, point)
    return plugins


def plugin_loader(name: str) -> OwnLoader | None:
    try:
        return _loaded(name, tuple(sys.path))
    except KeyError:
        return None


@cache
def _loaded(name: str, path: tuple[str, ...]) -> OwnLoader:
    """Cached for each ``path``, since a sweep asks thousands of times."""
    point = installed_plugins()[name]
    assert point.dist
    package = f"{point.dist.name} {point.dist.version}"
    try:
        loader = OwnLoader(point.load(), name, package)
        loader.defaults()
    except (Exception, SystemExit) as error:
        cause = describe(error)
        raise InputError(f"the method '{name}' of {package} cannot be loaded: {cause}") from error
    return loader
