"""A study's conditions, written as ``KIND[:setting=value,...]``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_scndb.data.options import LATTICE_SETTINGS, MASK_SETTINGS, Options, read_assignments
from napari_scndb.data.record import OUTSIDE
from napari_scndb.errors import InputError
from napari_scndb.methods import method_class, method_names
from napari_scndb.pipeline.run import preloaded

REFERENCE = "reference"
DEFAULT_CONDITIONS = (REFERENCE, "zero-filled", "scndb")
MAX_CONDITIONS = 12
_PATHS = ("model", "folder")


@dataclass(frozen=True)
class Condition:
    name: str
    options: Options
    shows_reference: bool = False
    folder: Path | None = None
    """Holds each case's reconstruction, if those were made elsewhere."""


def parse_conditions(
    texts: Sequence[str | tuple[str, dict[str, str]]], device: str | None
) -> list[Condition]:
    """``KIND`` is ``reference``, ``outside`` or a method. A checkpoint is loaded once for all.

    A form gives each as its kind and its settings, whose values may then hold commas.
    """
    if not 2 <= len(texts) <= MAX_CONDITIONS:
        raise InputError(f"a study compares 2 to {MAX_CONDITIONS} conditions")
    conditions, models = [], dict[tuple[str, Any], Any]()
    for text in texts:
        try:
            condition = _condition(*(_split(text) if isinstance(text, str) else text), device)
            options = condition.options
            source = options.method, options.model and Path(options.model).resolve()
            options = preloaded(replace(options, model=models.get(source, options.model)))
        except InputError as error:
            name = text if isinstance(text, str) else text[1].get("name", text[0])
            raise InputError(f"condition '{name}': {error}") from error
        models[source] = options.model
        conditions.append(replace(condition, options=options))
    if len({condition.name for condition in conditions}) < len(conditions):
        raise InputError("two conditions have one name; set name=… on one of them")
    return conditions


def _split(text: str) -> tuple[str, dict[str, str]]:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    return kind, read_assignments(rest.split(","))


def _condition(kind: str, given: dict[str, str], device: str | None) -> Condition:
    if kind not in (kinds := (REFERENCE, OUTSIDE, *method_names())):
        raise InputError(f"it must start with {', '.join(kinds)}")
    settings, known = dict(given), _setting_names(kind)
    if not settings.keys() <= set(known):
        raise InputError(f"{kind} takes {'=…, '.join(known)}=…")
    typed = [f"{k}={Path(value).name if k in _PATHS else value}" for k, value in settings.items()]
    name = settings.pop("name", f"{kind}:{','.join(typed)}" if typed else kind)
    folder = Path(settings.pop("folder")).expanduser() if "folder" in settings else None
    if kind == OUTSIDE and not (folder and folder.is_dir()):
        raise InputError("it needs folder=…, a folder with each case's reconstruction")
    method = "zero-filled" if kind in (REFERENCE, OUTSIDE) else kind
    options = Options.of(method=method, device=device, **settings)
    return Condition(name, options, kind == REFERENCE, folder)


def _setting_names(kind: str) -> list[str]:
    if kind == REFERENCE:
        return ["name"]
    if kind == OUTSIDE:
        return ["folder", "name", "mask", *MASK_SETTINGS, *LATTICE_SETTINGS]
    method = method_class(kind)
    learned = ["guide", "steps", "samples", "denoise", "model"] if method.is_learned else []
    mask = ["mask", *MASK_SETTINGS, *LATTICE_SETTINGS]
    return ["name", *mask, "simulation", *learned, *method.defaults()]
