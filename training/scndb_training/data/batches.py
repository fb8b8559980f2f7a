"""Training batches. Batch ``i`` depends on the seed and ``i`` alone, so a run resumes exactly."""

from collections.abc import Sequence
from typing import Protocol, TypedDict

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from napari_scndb.methods.cautions import SMALLEST_TRAINED_WIDTH
from napari_scndb.physics.encoding import Encoding, encoding_of
from napari_scndb.physics.fourier import root_sum_of_squares
from napari_scndb.physics.masks import MAX_SEED
from napari_scndb.physics.scaling import intensity_scale
from scndb_training.data.pieces import PLANE_COIL_COUNTS, draw_piece_shape, varied_piece
from scndb_training.data.random_masks import draw_lines, draw_plane
from scndb_training.data.strips import StripFormat, pad, stored_strip, varied_strip
from scndb_training.recipes.recipe import CascadeRecipe, MaskRecipe

_COIL_COUNTS: tuple[int, ...] = (1, 1, 1, 2, 3, 4, 4, 4, 6, 6, 8, 8, 8, 8, 12, 12)
_SINGLE_COIL_PREFERENCE = 3.0


class TrainingSlice(Protocol):
    @property
    def shape(self) -> tuple[int, int]:
        """Rows and phase-encoding columns."""

    @property
    def is_raw(self) -> bool: ...

    def load(self) -> NDArray:
        """A real ``[row, column]`` magnitude, or complex ``[coil, row, column]`` images."""


class Batch(TypedDict):
    """Strips under one mask, scaled to about one. Magnitudes are ``[batch, 1, row, column]``."""

    target: Tensor
    target_coils: Tensor
    zero_filled: Tensor
    coil_images: Tensor
    mask: Tensor
    full_lines: Tensor
    guide: str
    seed: int


class Batches(Dataset[Batch]):
    """Strips of whole rows: a column mask couples pixels only along a row.

    A 2-D mask couples them all, so it gets pieces that are about square.
    """

    def __init__(
        self, slices: Sequence[TrainingSlice], recipe: MaskRecipe, weights: NDArray | None = None
    ) -> None:
        """``weights`` say how often each slice is drawn."""
        self.slices, self.recipe = slices, recipe
        self.weights = np.ones(len(slices)) if weights is None else weights
        self.shapes = np.array([item.shape for item in slices])
        self.is_raw = np.array([item.is_raw for item in slices])

    def __getitem__(self, index: int) -> Batch:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, index])
        height, width = shape = self.shapes[draw_index(self.weights, rng)].tolist()
        usable = (self.shapes == (height, width)).all(axis=1)
        varies = recipe.augment and width >= SMALLEST_TRAINED_WIDTH
        if varies:
            # Few distinct widths keep the convolution library's caches warm.
            widest = width // 16
            fewer = rng.integers(SMALLEST_TRAINED_WIDTH // 16, widest + 1)
            width = 16 * int(widest if rng.random() < 0.25 else fewer)
            usable = self.shapes[:, 1] >= width
        if recipe.strip_heights:
            height = int(rng.choice(recipe.strip_heights))
        guide = recipe.guides[index % len(recipe.guides)]
        make_strip, coil_counts = varied_strip if varies else stored_strip, _COIL_COUNTS
        if guide == "raw" and isinstance(recipe, CascadeRecipe) and _draws_plane(recipe, rng):
            height, width = draw_piece_shape(shape, rng) if varies else shape
            if varies:
                make_strip, usable = varied_piece, self.shapes[:, 1] >= width
            coil_counts = PLANE_COIL_COUNTS
            encoding = encoding_of(*draw_plane((height, width), recipe, rng))
        else:
            encoding = encoding_of(*draw_lines(width, guide, recipe, rng))
        n_coils = int(rng.choice(coil_counts))
        weights = usable * self.weights
        if n_coils == 1:
            # Real phase and noise count most where no simulated coils cover them.
            weights = weights * np.where(self.is_raw, 1, 1 / _SINGLE_COIL_PREFERENCE)

        examples = []
        for _ in range(max(1, round(recipe.batch_pixels / (height * width)))):
            wanted = StripFormat(
                height,
                width,
                n_coils,
                rng.random() < recipe.plain_share,
                part_phase_share=recipe.part_phase_share,
            )
            source = self.slices[draw_index(weights, rng)].load()
            examples.append(self._scaled(make_strip(source, wanted, rng), encoding, rng))
        most = max(len(images) for images in examples)
        full = np.stack([pad(images, most, axis=0) for images in examples]).astype(np.complex64)
        if not encoding.full_lines.all():
            full = encoding.filtered(full, encoding.full_lines)
        measured = encoding.normal(full)
        return Batch(
            target=torch.from_numpy(root_sum_of_squares(full)[:, None]),
            target_coils=torch.from_numpy(full),
            zero_filled=torch.from_numpy(root_sum_of_squares(measured)[:, None]),
            coil_images=torch.from_numpy(measured),
            mask=torch.from_numpy(encoding.measured),
            full_lines=torch.from_numpy(encoding.full_lines),
            guide=guide,
            seed=int(rng.integers(MAX_SEED)),
        )

    def _scaled(self, strip: NDArray, encoding: Encoding, rng: Generator) -> NDArray:
        """Close to the scale of the whole zero-filled slice, at a fraction of the cost."""
        rows = strip[:, ::3] if encoding.measured.ndim == 1 else strip
        before, after = (
            intensity_scale(root_sum_of_squares(coils)) for coils in (rows, encoding.normal(rows))
        )
        scale = max(after / before, after) if before else 1.0
        return strip * ((rng.uniform(0.75, 1.2) if self.recipe.augment else 1) / (scale or 1))


def _draws_plane(recipe: CascadeRecipe, rng: Generator) -> bool:
    """A run without planes draws no number for this, so that stored runs go on as they began."""
    return recipe.trains_planes and rng.random() < recipe.plane_share


def draw_index(weights: NDArray, rng: Generator) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))
