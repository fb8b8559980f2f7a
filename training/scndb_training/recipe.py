"""Training settings and their presets."""

import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from napari_scndb.acquisition.masks import MASK_KINDS, Mask
from napari_scndb.errors import InputError
from napari_scndb.io.reading import reading
from napari_scndb.model.config import PRESETS, Architecture


@dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are the ``default`` preset."""

    architecture: Architecture = field(default_factory=Architecture)
    steps: int = 9_000
    seed: int = 0
    save_every: int = 100
    """Steps between resume files."""
    validate_every: int = 1000

    optimizer: str = "muon"
    """``muon`` (AdamW for what is no convolution) or ``adamw``."""
    learning_rate: float = 1.8e-3
    weight_decay: float = 0.02
    warmup_steps: int = 100
    cooldown_share: float = 0.7
    """The learning rate falls to zero over this last share of the steps."""
    ema_decay: float = 0.995
    gradient_clip: float = 0.1
    """The largest gradient norm; 0 for no limit."""
    mixed_precision: bool = False
    """Convolutions in bfloat16, which is faster on recent GPUs."""

    batch_pixels: int = 32 * 1024
    """A batch holds about this many pixels."""
    strip_heights: tuple[int, ...] = (32, 32, 48, 64)
    """Rows in a full-width training strip. Empty for whole slices."""
    masks: tuple[str, ...] = ("equispaced_fraction",) * 3 + MASK_KINDS
    """Drawn uniformly, so a repeated entry is more frequent. So are the next two."""
    accelerations: tuple[int, ...] = (2, 3, 4, 4, 4, 4, 4, 4, 5, 6, 8, 8, 8, 8, 10, 12)
    guides: tuple[str, ...] = ("none", "mask", "mask", "raw")
    plain_share: float = 0.12
    """Share of magnitude slices simulated with ``plain`` instead of ``coils``."""
    augment: bool = True
    """Departure 5: vary resolution, contrast, shading, phase, coils and noise."""
    intact_share: float = 0.15
    """Share of ``none`` examples that are fully sampled, which must come back unchanged."""

    end_time_share: float = 0.8
    """Departure 3: share of draws at t = T, on top of the uniform ones."""
    l2_share: float = 0.5
    """The loss's norm is this much RMS error and the rest mean absolute error."""
    nested_share: float = 0.08
    """Share of steps that also run θ2 and the nested terms."""
    nested_weight: float = 0.1
    """λ in Eq. 11."""
    nested_start: float = 0.5
    """λ is zero until this share of the steps, then rises to its value at the last."""
    nested_noise: float = 1.2
    """k in Eq. 8."""

    def __post_init__(self) -> None:
        for name in ("steps", "save_every", "validate_every", "batch_pixels", "learning_rate"):
            if getattr(self, name) <= 0:
                raise InputError(f"{name} must be above 0")
        for name, value in vars(self).items():
            if name.endswith(("_share", "_start", "ema_decay")) and not 0 <= value <= 1:
                raise InputError(f"{name} must be from 0 to 1")
        if self.optimizer not in ("muon", "adamw"):
            raise InputError(f"unknown optimizer '{self.optimizer}'; choose muon or adamw")
        if not (self.masks and self.accelerations and self.guides):
            raise InputError("masks, accelerations and guides each need an entry")
        for kind in self.masks:
            for acceleration in self.accelerations:
                Mask(kind, acceleration)


RECIPES = {
    "default": Recipe(),
    "finetune": Recipe(
        steps=1000, learning_rate=3e-4, warmup_steps=20, validate_every=250, nested_start=0.0
    ),
    "paper": Recipe(
        architecture=PRESETS["paper"],
        steps=200_000,
        optimizer="adamw",
        learning_rate=1e-4,
        weight_decay=0.01,
        warmup_steps=0,
        cooldown_share=0.0,
        ema_decay=0.0,
        gradient_clip=0.0,
        batch_pixels=28 * 320 * 320,
        strip_heights=(),
        masks=("equispaced_fraction",),
        accelerations=(4, 8),
        guides=("none",),
        plain_share=1.0,
        augment=False,
        intact_share=0.0,
        end_time_share=0.0,
        l2_share=0.0,
        nested_share=1.0,
        nested_weight=1.0,
        nested_start=0.0,
    ),
}


_Settings = TypeVar("_Settings", Recipe, Architecture)


def load_recipe(preset: str, path: Path | None = None) -> Recipe:
    """A preset, with the changes in a TOML file. The file may name another ``preset``."""
    changes: dict[str, Any] = {}
    if path:
        with reading(path, "a TOML file"):
            changes = tomllib.loads(path.read_text("utf-8-sig"))
    preset = changes.pop("preset", preset)
    if preset not in RECIPES:
        raise InputError(f"unknown preset '{preset}'; choose {', '.join(RECIPES)}")
    try:
        return _changed(RECIPES[preset], changes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _changed(settings: _Settings, changes: dict[str, Any]) -> _Settings:
    values: dict[str, Any] = {}
    for name, value in changes.items():
        if name not in {item.name for item in fields(settings)}:
            raise InputError(f"unknown setting '{name}'")
        old = getattr(settings, name)
        if isinstance(old, Architecture) and isinstance(value, dict):
            values[name] = _changed(old, value)
        elif isinstance(old, tuple) and isinstance(value, list):
            values[name] = tuple(value)
        elif type(value) is type(old) or (type(old), type(value)) == (float, int):
            values[name] = value
        else:
            raise InputError(f"{name} must be like {old!r}, not {value!r}")
    return replace(settings, **values)
