"""The denoiser's batches. Batch ``i`` depends on the seed and ``i`` alone."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from napari_scndb.physics.scaling import intensity_scale
from scndb_training.data.augment import with_fine_texture
from scndb_training.data.batches import TrainingSlice, draw_index
from scndb_training.data.coil_arrays import coil_noise
from scndb_training.data.stored_images import scanner_window, stored, unfolded
from scndb_training.data.strips import StripFormat, pad, varied_strip
from scndb_training.recipes.recipe import DenoiserRecipe

# Every rate from 2 to 4 divides such a width.
_WIDTH_STEP = 24
_NARROWEST = 72
_COIL_COUNTS = {
    1: (1, 1, 1, 2, 4, 8, 12, 16),
    2: (4, 4, 6, 8, 12, 16),
    3: (4, 6, 8, 8, 12, 16),
    4: (6, 8, 8, 12),
}


class NoisyBatch(TypedDict):
    """Both are ``[batch, 1, row, column]``, scaled to about one."""

    target: Tensor
    stored: Tensor


class NoisyBatches(Dataset[NoisyBatch]):
    def __init__(
        self, slices: Sequence[TrainingSlice], recipe: DenoiserRecipe, weights: NDArray
    ) -> None:
        self.slices, self.recipe = slices, recipe
        self.widths = np.array([item.shape[1] for item in slices])
        # Raw data has all of its own noise still, which a target would teach the network to keep.
        is_image = np.array([not item.is_raw for item in slices])
        self.weights = weights * is_image if is_image.any() else weights

    def __getitem__(self, index: int) -> NoisyBatch:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, index])
        width = int(self.widths[draw_index(self.weights, rng)])
        if width >= _NARROWEST:
            # A stored image has a raw scan's fine detail only once it is shrunk.
            shrunk = _NARROWEST * (width / _NARROWEST) ** rng.random()
            width = _WIDTH_STEP * int(min(shrunk + _WIDTH_STEP / 2, width) / _WIDTH_STEP)
        height, rate = int(rng.choice(recipe.strip_heights)), int(rng.choice(recipe.unfolded_rates))
        wanted = StripFormat(height, width, int(rng.choice(_COIL_COUNTS[rate])), False, False)
        weights = self.weights * (self.widths >= width)
        strips = [
            varied_strip(self.slices[draw_index(weights, rng)].load(), wanted, rng)
            for _ in range(max(1, round(recipe.batch_pixels / (height * width))))
        ]
        strips = [with_fine_texture(s, rng) if rng.random() < 0.4 else s for s in strips]
        strips = [strip + _noise_of_a_good_scan(strip, rng) for strip in strips]
        noisy = [strip + self._noise_level(rng) * coil_noise(strip, rng) for strip in strips]
        window = scanner_window((height, width), rng)
        target = stored(_stacked(strips), window)
        image = stored(unfolded(_stacked(noisy), rate, rng), window)
        scales = torch.tensor([max(intensity_scale(own.numpy()), 0.5) for own in image])
        gain = rng.uniform(0.7, 1.2) / scales[:, None, None, None]
        target, image = gain * target, gain * image
        if rng.random() < 0.3:
            levels = 2 ** rng.uniform(6.5, 10)
            image = (image * levels).round() / levels
        if rng.random() < 0.5:  # the phase axis may be either
            target, image = target.mT.contiguous(), image.mT.contiguous()
        return NoisyBatch(target=target, stored=image)

    def _noise_level(self, rng: Generator) -> float:
        """The RMS of all coils' noise together, as a fraction of bright tissue."""
        if rng.random() < self.recipe.intact_share:
            return 3e-4
        return float(np.exp(rng.triangular(np.log(0.003), np.log(0.05), np.log(0.2))))


def _noise_of_a_good_scan(strip: NDArray, rng: Generator) -> NDArray:
    """The target keeps this much. Removing the last of the noise would take fine texture along."""
    in_magnitude = float(np.exp(rng.uniform(np.log(0.002), np.log(0.011))))
    return in_magnitude * (2 * len(strip)) ** 0.5 * coil_noise(strip, rng)


def _stacked(strips: list[NDArray]) -> Tensor:
    most = max(map(len, strips))
    return torch.from_numpy(np.stack([pad(s, most, axis=0) for s in strips]).astype(np.complex64))
