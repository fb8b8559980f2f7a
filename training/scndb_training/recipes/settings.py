"""Settings from TOML files, checked against the dataclass that holds their defaults."""

import tomllib
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from napari_scndb.errors import InputError
from napari_scndb.io.reading import reading

Settings = TypeVar("Settings")


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with reading(path, "a TOML file"):
        return tomllib.loads(path.read_text("utf-8-sig"))


def changed(settings: Settings, changes: dict[str, Any]) -> Settings:
    """A copy with these fields replaced. Each new value must have the old one's type."""
    values: dict[str, Any] = {}
    for name, value in changes.items():
        if name not in vars(settings):
            raise InputError(f"unknown setting '{name}'")
        old = getattr(settings, name)
        if is_dataclass(old) and isinstance(value, dict):
            values[name] = changed(old, value)
        elif type(value) is type(old) or (type(old), type(value)) in ((float, int), (tuple, list)):
            values[name] = type(old)(value)
        else:
            raise InputError(f"{name} must be like {old!r}, not {value!r}")
    return replace(settings, **values)  # type: ignore[type-var]
