"""The named recipes, and a user's changes to them."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from napari_scndb.errors import InputError
from napari_scndb.methods.cascade.architecture import CascadeArchitecture
from napari_scndb.methods.cascade.denoiser import DenoiserArchitecture
from napari_scndb.methods.released.architecture import GuidedBridgeArchitecture
from napari_scndb.methods.scndb.architecture import BridgeArchitecture
from napari_scndb.physics.masks import BENCHMARK_KINDS
from scndb_training.recipes.recipe import (
    AnyArchitecture,
    BridgeRecipe,
    CascadeRecipe,
    DenoiserRecipe,
    Recipe,
)
from scndb_training.recipes.settings import changed, read_toml

RECIPE_FOLDER = Path(__file__).parent
Changes = dict[str, Any]


class _Kind(NamedTuple):
    name: str
    recipe: type[Recipe]
    preset: str
    """What the preset ``default`` means for initial weights of this kind."""


_KINDS: dict[type, _Kind] = {
    CascadeArchitecture: _Kind("twin", CascadeRecipe, "default"),
    GuidedBridgeArchitecture: _Kind("bridge", BridgeRecipe, "bridge"),
    BridgeArchitecture: _Kind("nested", BridgeRecipe, "shipped-paper"),
    DenoiserArchitecture: _Kind("denoiser", DenoiserRecipe, "denoiser"),
}
_BASES: dict[str, Recipe] = {
    "default": CascadeRecipe(
        architecture=CascadeArchitecture(
            fits_sensitivities=True, locates_errors=True, locates_raw_errors=True
        ),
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
        plane_share=0.25,
        walk_steps=(1, 1, 2, 2, 2, 2, 2, 2, 2, 3, 4, 4, 8, 20),
        balance_share=0.5,
        intact_share=0.04,
        l2_share=0.8,
    ),
    "bridge": BridgeRecipe(GuidedBridgeArchitecture()),
    "denoiser": DenoiserRecipe(
        DenoiserArchitecture(),
        keeps_architecture=True,
        steps=22_000,
        save_every=250,
        validate_every=2000,
        learning_rate=1.2e-3,
        ema_decay=0.998,
        gradient_clip=1.0,
        batch_pixels=14 * 1024,
        strip_heights=(32, 40, 48),
        balance_share=0.5,
        intact_share=0.06,
        l2_share=0.8,
    ),
    "paper": BridgeRecipe(
        architecture=BridgeArchitecture(
            widths=(64, 96, 160),
            depths=(1, 1, 1),
            return_widths=(64, 96, 160),
            return_depths=(1, 1, 1),
            patch=1,
        ),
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
    base, layers = _unfolded(preset)
    layers.append(changes or {})
    if _BASES[base].keeps_architecture or any(own.get("keeps_architecture") for own in layers):
        start = None
    if start and base == "default":
        base, below = _unfolded(_KINDS[type(start)].preset)
        layers = below + layers
    recipe = _BASES[base]
    if start and type(recipe) is not _KINDS[type(start)].recipe:
        raise InputError(
            f"the preset '{preset}' trains the {_KINDS[type(recipe.architecture)].name} kind of "
            f"checkpoint, and the initial weights are of the {_KINDS[type(start)].name} kind"
        )
    if start:
        recipe = replace(recipe, architecture=start)
    for layer in layers:
        recipe = with_changes(recipe, layer, keep_architecture=bool(start))
    return recipe


def with_changes(recipe: Recipe, changes: Changes, *, keep_architecture: bool = False) -> Recipe:
    """A setting that this kind of checkpoint would ignore is refused."""
    if keep_architecture:
        changes = {name: value for name, value in changes.items() if name != "architecture"}
    own, given = type(recipe.architecture), list(changes)
    if isinstance(table := changes.get("architecture"), dict):
        given += [f"architecture.{name}" for name in table]
    for other, kind in _KINDS.items():
        if foreign := [name for name in given if name in _settings_of(other) - _settings_of(own)]:
            remedy = "leave it out" if keep_architecture else f"use the preset '{kind.preset}'"
            raise InputError(
                f"{foreign[0]} is a setting of the {kind.name} kind of checkpoint, and this run "
                f"trains the {_KINDS[own].name} kind; {remedy}"
            )
    return changed(recipe, changes)


def stored_recipe(settings: Changes) -> Recipe:
    """The recipe of ``asdict``. Up to release 0.3.0 that had the other kinds' settings too."""
    fitting = (shape for shape in _KINDS if {*settings["architecture"]} <= _names(shape))
    shape = min(fitting, key=lambda shape: len(_names(shape)))
    kind = _KINDS[shape].recipe
    return changed(kind(shape()), {k: v for k, v in settings.items() if k in _names(kind)})


def _unfolded(preset: str) -> tuple[str, list[Changes]]:
    """The base of a preset, and each recipe file on the way from there."""
    layers: list[Changes] = []
    while preset not in _BASES:
        layers.insert(0, read_toml(RECIPE_FOLDER / f"{preset}.toml"))
        preset = layers[0].pop("preset", "default")
    return preset, layers


def _settings_of(shape: type) -> set[str]:
    return _names(_KINDS[shape].recipe) | {f"architecture.{name}" for name in _names(shape)}


def _names(settings: type) -> set[str]:
    return {item.name for item in fields(settings)}
