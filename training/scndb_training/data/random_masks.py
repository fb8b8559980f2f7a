"""The masks that training draws."""

import numpy as np
from numpy.random import Generator

from napari_scndb.physics.masks import MAX_SEED, Lines, Mask
from scndb_training.recipes.recipe import MaskRecipe

_CENTER_LINES = (12, 16, 20, 24, 24, 24, 24, 32)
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
