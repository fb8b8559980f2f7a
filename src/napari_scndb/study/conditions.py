"""A study's conditions, written as ``KIND[:setting=value,...]``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_scndb.errors import InputError
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.cases import Request

KINDS = ("reference", "zero-filled", "scndb")
_MASK_SETTINGS = {"mask": str, "acceleration": float, "center_fraction": float}
_SETTINGS: dict[str, dict[str, Any]] = {
    "reference": {},
    "zero-filled": {**_MASK_SETTINGS, "simulation": str},
    "scndb": {
        **_MASK_SETTINGS,
        "simulation": str,
        "guide": str,
        "steps": int,
        "samples": int,
        "model": Path,
    },
}


@dataclass(frozen=True)
class Condition:
    name: str
    kind: str
    request: Request


def parse_condition(text: str, device: str | None) -> Condition:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    if kind not in KINDS:
        raise InputError(f"condition '{text}': it must start with {', '.join(KINDS)}")
    types = {"name": str, **_SETTINGS[kind]}
    settings: dict[str, Any] = {}
    typed = []
    for pair in filter(str.strip, rest.split(",")):
        key, _, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if key not in types or not value:
            raise InputError(f"condition '{text}': {kind} takes {'=…, '.join(types)}=…")
        try:
            settings[key] = types[key](value)
        except ValueError as error:
            raise InputError(f"condition '{text}': {key} must be a number") from error
        typed.append(f"{key}={Path(value).name if key == 'model' else value}")
    name = settings.pop("name", f"{kind}:{','.join(typed)}" if typed else kind)
    rule = {
        key.replace("mask", "kind"): settings.pop(key) for key in _MASK_SETTINGS if key in settings
    }
    request = Request(
        settings.pop("model", None), mask=Mask(**rule) if rule else None, device=device, **settings
    )
    request.check_model_and_device()
    return Condition(name, kind, request)
