"""Training settings and their presets."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from napari_scndb.errors import InputError
from napari_scndb.methods.cascade.architecture import CascadeArchitecture
from napari_scndb.methods.released.architecture import PRESETS, GuidedBridgeArchitecture
from napari_scndb.methods.scndb.baselines import PROCESSES
from napari_scndb.physics.masks import BENCHMARK_KINDS, Mask
from scndb_training.recipes.settings import changed, read_toml

RECIPE_FOLDER = Path(__file__).parent
AnyArchitecture = CascadeArchitecture | GuidedBridgeArchitecture
Changes = dict[str, Any]

_KINDS = {CascadeArchitecture: "twin", GuidedBridgeArchitecture: "bridge"}
_OWN_SETTINGS = {
    CascadeArchitecture: {"walk_steps"},
    GuidedBridgeArchitecture: {
        "end_time_share",
        "nested_share",
        "nested_weight",
        "nested_start",
        "nested_noise",
    },
}


@dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are the ``bridge`` preset."""

    architecture: AnyArchitecture = field(default_factory=GuidedBridgeArchitecture)
    keeps_architecture: bool = False
    """With initial weights of another architecture, keep this one and take the weights that fit."""
    steps: int = 9_000
    cpu_minutes: float = 0.0
    """Above 0, the run also ends after this much processor time, and its schedules follow that."""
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
    """The bridge kind's convolutions in bfloat16. The twin's are, wherever that is faster."""

    batch_pixels: int = 32 * 1024
    """A batch holds about this many pixels."""
    strip_heights: tuple[int, ...] = (32, 32, 48, 64)
    """Rows in a full-width training strip. Empty for whole slices."""
    masks: tuple[str, ...] = ("equispaced_fraction",) * 3 + BENCHMARK_KINDS
    """Drawn uniformly, so a repeated entry is more frequent. So are the next two."""
    accelerations: tuple[float, ...] = (2, 3, 4, 4, 4, 4, 4, 4, 5, 6, 8, 8, 8, 8, 10, 12)
    guides: tuple[str, ...] = ("none", "mask", "mask", "raw")
    regular_share: float = 0.0
    """Share of masks that are a scanner's ``regular`` one in place of those above."""
    regular_rates: tuple[int, ...] = (2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6)
    cut_share: float = 0.0
    """Share of masks that are also cut by partial Fourier or a reduced phase resolution."""
    cut_only_share: float = 0.0
    """Share of masks that are cut in that way and skip no other line."""
    padded_share: float = 0.0
    """Share of full scans whose k-space is padded with zeros, as in an interpolated image."""
    walk_steps: tuple[int, ...] = (1, 2, 2, 3)
    """Steps that a batch walks, each from the network's own last estimate."""
    skipped_slices: int = 0
    """Leave out this many at the start of each training volume."""
    balance_share: float = 0.0
    """0 draws all slices alike, and 1 every anatomy of every source alike."""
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
        architecture = self.architecture
        if isinstance(architecture, GuidedBridgeArchitecture) and architecture.process != "bridge":
            if architecture.process not in PROCESSES:
                raise InputError(f"unknown process; choose {', '.join(PROCESSES)}")
            if self.nested_share or architecture.conditioned or architecture.guides:
                raise InputError("nested_share, conditioned and guides need the process 'bridge'")
        can_walk = all(1 <= count <= architecture.n_times for count in self.walk_steps or [0])
        if isinstance(architecture, CascadeArchitecture) and not can_walk:
            raise InputError(f"walk_steps must be from 1 to {architecture.n_times}")
        for rate in self.regular_rates or [0]:
            Mask("regular", rate)
        if not (self.masks and self.accelerations and self.guides):
            raise InputError("masks, accelerations and guides each need an entry")
        for kind in self.masks:
            for acceleration in self.accelerations:
                Mask(kind, acceleration)


_BASES = {
    "default": Recipe(
        architecture=CascadeArchitecture(),
        gradient_clip=1.0,
        ema_decay=0.998,
        batch_pixels=14 * 1024,
        strip_heights=(32, 32, 32, 48),
        masks=("equispaced_fraction",) * 8 + BENCHMARK_KINDS,
        accelerations=(2, 3, 4, 4, 4, 4, 4, 4, 5, 6, 8, 8, 8, 8, 8, 10, 12),
        guides=("raw", "mask", "raw", "mask", "raw", "mask", "none"),
        regular_share=0.35,
        cut_share=0.1,
        cut_only_share=0.2,
        padded_share=0.08,
        walk_steps=(1, 2, 2, 2, 3, 4),
        balance_share=0.5,
        intact_share=0.04,
        l2_share=0.8,
        nested_share=0.0,
    ),
    "bridge": Recipe(),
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


def preset_names() -> list[str]:
    """The presets of the method, then the packaged recipe files."""
    files = sorted(RECIPE_FOLDER.rglob("*.toml"))
    return [
        *_BASES,
        *(file.relative_to(RECIPE_FOLDER).with_suffix("").as_posix() for file in files),
    ]


def load_recipe(
    preset: str, changes: Changes | None = None, start: AnyArchitecture | None = None
) -> Recipe:
    """A preset with a recipe file's ``changes``, for initial weights of the shape ``start``."""
    if preset not in preset_names():
        raise InputError(f"unknown preset '{preset}'; choose {', '.join(preset_names())}")
    base, layers = preset, [changes or {}]
    while base not in _BASES:
        layers.insert(0, read_toml(RECIPE_FOLDER / f"{base}.toml"))
        base = layers[0].pop("preset", "default")
    if any(layer.get("keeps_architecture") for layer in layers):
        start = None
    recipe = _BASES[
        "bridge" if base == "default" and isinstance(start, GuidedBridgeArchitecture) else base
    ]
    if start and type(start) is not type(recipe.architecture):
        raise InputError(
            f"the preset '{preset}' trains the {_KINDS[type(recipe.architecture)]} kind of "
            f"checkpoint, and the initial weights are of the {_KINDS[type(start)]} kind"
        )
    for layer in layers:
        recipe = with_changes(recipe, layer, keep_architecture=bool(start))
    return replace(recipe, architecture=start) if start else recipe


def with_changes(recipe: Recipe, changes: Changes, *, keep_architecture: bool = False) -> Recipe:
    """A setting that this kind of checkpoint would ignore is refused."""
    if keep_architecture:
        changes = {name: value for name, value in changes.items() if name != "architecture"}
    own = type(recipe.architecture)
    (other,) = set(_KINDS) - {own}
    foreign = [name for name in changes if name in _OWN_SETTINGS[other]]
    if isinstance(table := changes.get("architecture"), dict):
        theirs = {item.name for item in fields(other)} - {item.name for item in fields(own)}
        foreign += [f"architecture.{name}" for name in table if name in theirs]
    if foreign:
        preset = "bridge" if other is GuidedBridgeArchitecture else "default"
        remedy = "leave it out" if keep_architecture else f"use the preset '{preset}'"
        raise InputError(
            f"{foreign[0]} is a setting of the {_KINDS[other]} kind of checkpoint, and this run "
            f"trains the {_KINDS[own]} kind; {remedy}"
        )
    return changed(recipe, changes)


def stored_recipe(settings: Changes) -> Recipe:
    """The recipe of ``asdict``. A setting that is newer than the run has its neutral default."""
    is_twin = "raw_widths" in settings["architecture"]
    return changed(
        Recipe(CascadeArchitecture() if is_twin else GuidedBridgeArchitecture()), settings
    )
