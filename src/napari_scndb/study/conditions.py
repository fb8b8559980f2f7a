"""A study's conditions, written as ``KIND[:setting=value,...]``."""

from dataclasses import dataclass
from pathlib import Path

from napari_scndb.data.options import MASK_SETTINGS, Options, read_assignments
from napari_scndb.errors import InputError
from napari_scndb.methods import METHODS, method_class
from napari_scndb.pipeline.run import preloaded

DEFAULT_CONDITIONS = ("reference", "zero-filled", "scndb")


@dataclass(frozen=True)
class Condition:
    name: str
    options: Options
    shows_reference: bool


def parse_condition(text: str, device: str | None) -> Condition:
    """``KIND`` is ``reference`` or a method."""
    try:
        return _parse(text, device)
    except InputError as error:
        raise InputError(f"condition '{text}': {error}") from error


def _parse(text: str, device: str | None) -> Condition:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    if kind not in ("reference", *METHODS):
        raise InputError(f"it must start with reference, {', '.join(METHODS)}")
    settings, known = read_assignments(rest.split(",")), _setting_names(kind)
    if not settings.keys() <= set(known):
        raise InputError(f"{kind} takes {'=…, '.join(known)}=…")
    typed = [f"{k}={Path(value).name if k == 'model' else value}" for k, value in settings.items()]
    name = settings.pop("name", f"{kind}:{','.join(typed)}" if typed else kind)
    method = "zero-filled" if kind == "reference" else kind
    options = Options.of(method=method, device=device, **settings)
    return Condition(name, preloaded(options), kind == "reference")


def _setting_names(kind: str) -> list[str]:
    if kind == "reference":
        return ["name"]
    method = method_class(kind)
    learned = ["guide", "steps", "samples", "model"] * method.is_learned
    return ["name", "mask", *MASK_SETTINGS, "simulation", *learned, *method.defaults()]
