"""One checkpoint from two runs, each of which trained one of its cascades."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_scndb.errors import InputError
from napari_scndb.methods.card import ModelCard
from napari_scndb.methods.cascade.model import CascadeModel
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.physics.masks import PLANE_KINDS

_SHARED_SETTINGS = ("cdem", "noise_scale", "n_times")
_PARTS = {"image", "raw"}


def combined(
    image_file: Path, raw_file: Path, name: str, steps: int | None, raw_steps: int | None
) -> tuple[CascadeNetworks, ModelCard]:
    image, raw = _trained_for(image_file, {"none", "mask"}), _trained_for(raw_file, {"raw"})
    ours, theirs = image.networks.architecture, raw.networks.architecture
    for setting in _SHARED_SETTINGS:
        if getattr(ours, setting) != getattr(theirs, setting):
            raise InputError(f"{image_file} and {raw_file} differ in {setting}")
    architecture = replace(
        theirs,
        n_stages=ours.n_stages,
        widths=ours.widths,
        locates_errors=ours.locates_errors,
        fits_sensitivities=ours.fits_sensitivities,
        default_steps=steps or ours.default_steps,
        default_raw_steps=raw_steps or theirs.default_raw_steps,
        well_posed_steps=0 if raw_steps else theirs.well_posed_steps,
    )
    if max(architecture.default_steps, architecture.default_raw_steps) > architecture.n_times:
        raise InputError(f"these networks take at most {architecture.n_times} steps")
    networks = CascadeNetworks(architecture)
    networks.image, networks.raw = image.networks.image, raw.networks.raw
    networks.image_locator = image.networks.image_locator
    networks.raw_locator = raw.networks.raw_locator
    return networks, _card(name, image, raw)


def _trained_for(file: Path, guides: set[str]) -> CascadeModel:
    model = load_model(file)
    if not isinstance(model, CascadeModel):
        raise InputError(f"{file} is of the {model.kind} kind; only two of the twin kind combine")
    if not guides & set(model.guides):
        raise InputError(f"{file} was not trained with the guide {' or '.join(sorted(guides))}")
    return model


def _card(name: str, image: CascadeModel, raw: CascadeModel) -> ModelCard:
    """It claims only the masks and rates that both runs know, as its cautions serve both."""
    parts = {"image": image, "raw": raw}
    masks = [mask for mask in image.card.masks if mask in raw.card.masks]
    rates = [rate for rate in image.card.accelerations if rate in raw.card.accelerations]
    if not (masks and rates):
        raise InputError(f"{image.path} and {raw.path} share no mask or no acceleration")
    lists = {
        key: sorted({item for model in (image, raw) for item in model.card.data.get(key, [])})
        for key in ("anatomies", "credits")
    }
    return ModelCard(
        name=name,
        # Only raw data can have a 2-D mask.
        masks=[*dict.fromkeys([*masks, *(m for m in raw.card.masks if m in PLANE_KINDS)])],
        accelerations=rates,
        guides=[guide for guide in ("none", "mask") if guide in image.guides] + ["raw"],
        data=lists | {part: _history(model.card.data, part) for part, model in parts.items()},
        scores={part: _history(model.card.scores, part) for part, model in parts.items()},
        training={
            part: {"sha256": model.sha256, **_history(model.card.training, part)}
            for part, model in parts.items()
        },
    )


def _history(record: Any, part: str) -> Any:
    """Without the other cascade's past, which would double the card at each round of training."""
    if not isinstance(record, dict):
        return record
    others = _PARTS - {part} if record.keys() >= _PARTS else set()
    return {key: _history(value, part) for key, value in record.items() if key not in others}
