"""The masks that training draws."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from napari_scndb.physics.masks import MAX_SEED, Lines, Mask
from scndb_training.recipes.recipe import CascadeRecipe, MaskRecipe

_CENTER_LINES = (12, 16, 20, 24, 24, 24, 24, 32)
_PLANE_CENTER_LINES = (8, 12, 16, 20, 20, 24, 24, 24, 24, 24, 32)
_PARTIAL_FOURIER = (5 / 8, 6 / 8, 6 / 8, 6 / 8, 7 / 8)
_PHASE_RESOLUTION = (0.4, 0.5, 0.5, 0.5, 0.6, 0.7, 0.8)


def draw_lines(width: int, guide: str, recipe: MaskRecipe, rng: Generator) -> tuple[Lines, Lines]:
    """The measured lines, and those of the full scan, whose k-space may be padded."""
    position = (np.arange(width) - width // 2) / width
    full_lines = np.ones(width, bool)
    if rng.random() < recipe.padded_share:
        full_lines = np.abs(position) <= rng.uniform(0.3, 0.47)
    if guide == "none" and rng.random() < recipe.intact_share:
        return full_lines, full_lines
    is_only_cut = guide != "none" and rng.random() < recipe.cut_only_share
    lines = full_lines if is_only_cut else full_lines & _draw_skipping(width, recipe, rng)
    if is_only_cut or rng.random() < recipe.cut_share:
        position = position / full_lines.mean()
        chance = rng.random()
        resolution = rng.choice(_PHASE_RESOLUTION) if chance > 0.55 else 1
        fraction = rng.choice(_PARTIAL_FOURIER) if chance < 0.65 else 1
        first, last = resolution * (0.5 - fraction), resolution / 2
        position = position * rng.choice([1, -1])
        lines = lines & (first <= position) & (position <= last)
    return lines, full_lines


def draw_plane(
    shape: tuple[int, int], recipe: CascadeRecipe, rng: Generator
) -> tuple[Lines, Lines]:
    """The same for a 2-D mask, which may have a shutter and partial Fourier along either axis."""
    kind, rate = str(rng.choice(recipe.plane_masks)), float(rng.choice(recipe.accelerations))
    lattice: dict[str, Any] = {}
    if kind == "caipirinha":
        rate = round(rate)
        if rng.random() < 0.35:
            steps = [n for n in range(1, 5) if rate % n == 0 and rate // n <= 4] or [1]
            step = int(rng.choice(steps))
            lattice = {"factors": (step, rate // step), "shift": int(rng.integers(rate // step))}
    n_center = min(
        int(rng.choice(_PLANE_CENTER_LINES)), int((0.45 * math.prod(shape) / rate) ** 0.5)
    )
    rule = Mask(kind, rate, None, int(rng.integers(MAX_SEED)), center_lines=n_center, **lattice)
    measured, full_lines = rule.plane(shape), np.ones(shape, bool)
    rows, columns = np.ix_(*((np.arange(size) - size // 2) / size for size in shape))
    if rng.random() < 0.25:
        shutter = np.hypot(rows, columns) <= 0.5
        measured &= shutter
        full_lines = shutter if rng.random() < 0.5 else full_lines
    for position in (rows, columns):
        if rng.random() < recipe.cut_share:
            measured &= position * rng.choice([1, -1]) >= 0.5 - rng.choice(_PARTIAL_FOURIER)
    return measured, full_lines


def _draw_skipping(width: int, recipe: MaskRecipe, rng: Generator) -> Lines:
    if rng.random() < recipe.regular_share:
        rate = int(rng.choice(recipe.regular_rates))
        n_center = min(int(rng.choice(_CENTER_LINES)), width // 4)
        return Mask("regular", rate, center_lines=n_center).lines(width)
    # Higher rates would leave a narrow image hardly any lines.
    possible = [rate for rate in recipe.accelerations if 8 * rate <= width]
    acceleration = float(rng.choice(possible or recipe.accelerations))
    center = 0.32 / acceleration
    if recipe.augment and rng.random() < 0.25:
        center *= rng.uniform(0.6, 1.8)
    kind = str(rng.choice(recipe.masks_at(acceleration)))
    return Mask(kind, acceleration, center, int(rng.integers(MAX_SEED))).lines(width)
