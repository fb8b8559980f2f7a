"""Training batches. Batch ``i`` depends on the seed and ``i`` alone, so a run resumes exactly."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol, TypedDict

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from napari_scndb.methods.scndb.config import SMALLEST_TRAINED_WIDTH
from napari_scndb.physics.fourier import keep_lines, root_sum_of_squares
from napari_scndb.physics.masks import MAX_SEED, Lines, Mask
from napari_scndb.physics.scaling import intensity_scale
from napari_scndb.physics.simulate import sensitivities, unit_axis
from scndb_training.data import augment
from scndb_training.recipes.recipe import Recipe

_COIL_COUNTS = (1, 1, 2, 4, 4, 6, 8, 8, 8, 8, 12)


class TrainingSlice(Protocol):
    @property
    def shape(self) -> tuple[int, int]:
        """Rows and phase-encoding columns."""

    def load(self) -> NDArray:
        """A real ``[row, column]`` magnitude, or complex ``[coil, row, column]`` images."""


class Batch(TypedDict):
    """Images are ``[batch, 1, row, column]``, each divided by its zero-filled slice's scale."""

    target: Tensor
    zero_filled: Tensor
    coil_images: Tensor
    mask: Tensor
    guide: str
    seed: int


class Batches(Dataset[Batch]):
    """Strips of whole rows: a column mask couples pixels only along a row."""

    def __init__(self, slices: Sequence[TrainingSlice], recipe: Recipe) -> None:
        self.slices = slices
        self.recipe = recipe
        self.by_shape: dict[tuple[int, int], list[TrainingSlice]] = defaultdict(list)
        for item in slices:
            self.by_shape[item.shape].append(item)

    def __getitem__(self, index: int) -> Batch:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, index])
        shape = self.slices[int(rng.integers(len(self.slices)))].shape
        height, width = shape
        pool = self.by_shape[shape]
        if recipe.augment and width >= SMALLEST_TRAINED_WIDTH:
            # Few distinct widths keep the convolution library's caches warm.
            largest = (
                width // 16
                if rng.random() < 0.45
                else rng.integers(SMALLEST_TRAINED_WIDTH // 16, width // 16 + 1)
            )
            width = 16 * int(largest)
            pool = [item for item in self.slices if item.shape[1] >= width]
        if recipe.strip_heights:
            height = int(rng.choice(recipe.strip_heights))
        guide = recipe.guides[index % len(recipe.guides)]
        n_coils = int(rng.choice(_COIL_COUNTS))
        examples = [
            self._example(pool[rng.integers(len(pool))].load(), height, width, n_coils, guide, rng)
            for _ in range(max(1, round(recipe.batch_pixels / (height * width))))
        ]
        most = max(len(images) for images, _ in examples)
        full = np.stack([_pad(images, most, axis=0) for images, _ in examples])
        masks = np.stack([lines for _, lines in examples])
        measured = np.stack([keep_lines(*pair) for pair in zip(full, masks, strict=True)])
        return Batch(
            target=torch.from_numpy(root_sum_of_squares(full)[:, None]),
            zero_filled=torch.from_numpy(root_sum_of_squares(measured)[:, None]),
            coil_images=torch.from_numpy(measured),
            mask=torch.from_numpy(masks),
            guide=guide,
            seed=int(rng.integers(MAX_SEED)),
        )

    def _example(
        self, source: NDArray, height: int, width: int, n_coils: int, guide: str, rng: Generator
    ) -> tuple[NDArray[np.complex64], Lines]:
        """Fully sampled coil images of one strip, and the mask to apply to them."""
        recipe = self.recipe
        is_raw = source.ndim == 3
        source = source / (intensity_scale(_magnitude(source)) or 1)
        if recipe.augment:
            source = self._vary(source, width, rng)
        lines = self._draw_mask(width, guide, rng)
        # Close to the scale of the whole zero-filled slice, at a fraction of the cost.
        source = source / (intensity_scale(np.abs(keep_lines(_magnitude(source), lines))) or 1)
        if recipe.augment:
            source = source * rng.uniform(0.85, 1.2)

        source = _pad(source, height, axis=-2)
        rows = _draw_rows(_magnitude(source), height, rng)
        strip = source[..., rows, :]
        if is_raw:
            return strip.astype(np.complex64), lines
        if rng.random() < recipe.plain_share:
            return np.abs(strip)[None].astype(np.complex64), lines
        positions = unit_axis(source.shape[0])[rows], unit_axis(width)
        if not recipe.augment:
            return (strip * sensitivities(*positions, rng)).astype(np.complex64), lines
        if rng.random() < 0.25:
            strip = augment.add_tissue_phase(strip, rng)
        if rng.random() < 0.25:
            strip = augment.add_off_resonance(strip, rng)
        if rng.random() < 0.3:
            strip = augment.add_shim_error(strip, *positions, rng)
        if rng.random() < 0.3:
            # A tight array in a wide field of view: the coils lie closer to the anatomy.
            zoom = rng.uniform(1, 1.6)
            positions = zoom * positions[0], zoom * positions[1]
        phase_strength = float(np.exp(rng.uniform(np.log(0.4), np.log(2.5))))
        images = strip.astype(np.complex64) * sensitivities(
            *positions, rng, n_coils, phase_strength
        )
        if rng.random() < 0.6:
            # The target keeps this noise, as the reference of a real scan does.
            level = np.exp(rng.uniform(np.log(0.004), np.log(0.07))) / np.sqrt(2 * n_coils)
            noise = rng.standard_normal((*images.shape, 2), np.float32).view(np.complex64)
            images += float(level) * noise[..., 0]
        return images, lines

    @staticmethod
    def _vary(source: NDArray, width: int, rng: Generator) -> NDArray:
        if source.ndim == 2:
            if source.shape[0] >= width and rng.random() < 0.35:
                source = source.T
            source = augment.vary_contrast(source, rng)
        source = source[..., :: rng.choice([1, -1]), :: rng.choice([1, -1])]
        return augment.resample(source, width, rng)

    def _draw_mask(self, width: int, guide: str, rng: Generator) -> Lines:
        recipe = self.recipe
        if guide == "none" and rng.random() < recipe.intact_share:
            return np.ones(width, bool)
        acceleration = int(rng.choice(recipe.accelerations))
        center = 0.32 / acceleration
        if recipe.augment and rng.random() < 0.25:
            center *= rng.uniform(0.6, 1.8)
        kind = str(rng.choice(recipe.masks))
        return Mask(kind, acceleration, center, int(rng.integers(MAX_SEED))).lines(width)


def _magnitude(source: NDArray) -> NDArray:
    return root_sum_of_squares(source) if source.ndim == 3 else np.abs(source)


def _pad(array: NDArray, size: int, axis: int) -> NDArray:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, max(0, size - array.shape[axis]))
    return np.pad(array, widths)


def _draw_rows(magnitude: NDArray, height: int, rng: Generator) -> slice:
    """A strip's rows, more likely where there is anatomy."""
    signal = np.convolve(magnitude.mean(axis=1, dtype=np.float64), np.ones(height), "valid")
    weight = signal + 0.1 * signal.max() + 1e-12
    top = int(rng.choice(len(weight), p=weight / weight.sum()))
    return slice(top, top + height)
