"""Settings from TOML files, checked against the dataclass that holds their defaults."""

import tomllib
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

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
        elif _fits(value, type(old)) and not isinstance(old, tuple):
            values[name] = type(old)(value)
        elif isinstance(old, tuple) and isinstance(value, list | tuple):
            kind = get_args(get_type_hints(type(settings))[name])[0]
            if odd := [item for item in value if not _fits(item, kind)]:
                raise InputError(f"{name} must be like {list(old)!r}, and holds {odd[0]!r}")
            values[name] = tuple(value)
        else:
            raise InputError(f"{name} must be like {old!r}, not {value!r}")
    return replace(settings, **values)  # type: ignore[type-var]


def _fits(value: object, kind: type) -> bool:
    return type(value) is kind or (kind, type(value)) == (float, int)
