"""Self-supervised losses for the cascade that takes raw data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.methods.cascade.architecture import CascadeArchitecture
from napari_scndb.methods.cascade.batch import MeasuredBatch, Prediction
from napari_scndb.methods.cascade.coil_state import CoilState
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.fourier import keep_lines
from napari_scndb.physics.masks import MAX_SEED, Lines
from scndb_training.data.batches import Batch
from scndb_training.federated.hiding import hide_lines, thin_center
from scndb_training.federated.scans import SiteSlice
from scndb_training.fitting.cascade_loss import cascade_loss
from scndb_training.recipes.recipe import CascadeRecipe

_CENTER_FRACTION = 1 / 3
_RECIPE = CascadeRecipe(CascadeArchitecture(), walk_steps=(1, 2, 2, 3), l2_share=0.8)
# The starting weights' outputs cost a pass of their own, so only some steps are held to them.
_ANCHORED_FRACTION, _ANCHOR_WEIGHT = 1 / 4, 0.4
# In units of bright tissue. Smaller errors are not worth chasing.
_SMALLEST_ERROR = 1e-3


@dataclass(frozen=True)
class Task:
    """``[batch, coil, row, column]`` images, the lines that go in, and those that are judged."""

    coils: Tensor
    given: Lines
    full_lines: Lines
    judged: NDArray[np.bool_]
    """Over centred k-space: lines, or single samples as ``[row, column]``."""

    def predictions(
        self, networks: CascadeNetworks, n_steps: int, seed: int
    ) -> Iterator[Prediction[CoilState]]:
        seen = keep_lines(self.coils, torch.from_numpy(self.given).to(self.coils.device))
        measurement = MeasuredBatch(coil_power(seen).sqrt(), self.given, self.full_lines, seen)
        rng, like = np.random.default_rng(seed), measurement.zero_filled

        def draw_noise() -> Tensor:
            return torch.from_numpy(rng.standard_normal(like.shape, np.float32)).to(like.device)

        return (step.prediction for step in networks.sample(measurement, n_steps, draw_noise))

    def log_error(self, prediction: Prediction[CoilState]) -> Tensor:
        """Each example counts by the logarithm of its RMS error, so that easy scans matter."""
        spectrum = torch.fft.fft2(prediction.memory.coils - self.coils, norm="ortho")
        judged = torch.from_numpy(np.fft.ifftshift(self.judged)).to(spectrum.device)
        power = (coil_power(spectrum) * judged).mean(dim=(1, 2, 3))
        return (power + _SMALLEST_ERROR**2).log().mean() / 2


def ssdu_task(coils: Tensor, own: SiteSlice, kept_fraction: float, rng: Generator) -> Task:
    """SSDU: predict measured lines that were hidden. No other line enters."""
    given = thin_center(own.lines) if rng.random() < _CENTER_FRACTION else None
    given = hide_lines(own.lines, kept_fraction, rng) if given is None else given
    return Task(coils, given, own.full_lines, own.lines & ~given)


def task_loss(
    networks: CascadeNetworks, start: CascadeNetworks, task: Task, rng: Generator
) -> Tensor:
    """The error on the task's lines, and a pull towards ``start`` for what no line can teach."""
    n_steps, seed = int(rng.choice(_RECIPE.walk_steps)), int(rng.integers(MAX_SEED))
    predictions = list(task.predictions(networks, n_steps, seed))
    loss = torch.stack([task.log_error(prediction) for prediction in predictions]).mean()
    if rng.random() >= _ANCHORED_FRACTION:
        return loss
    with torch.no_grad():
        anchors = torch.stack([_untaught(p) for p in task.predictions(start, n_steps, seed)])
    drift = torch.stack([_untaught(prediction) for prediction in predictions]) - anchors
    return loss + _ANCHOR_WEIGHT * drift.square().mean()


def supervised_loss(
    networks: CascadeNetworks, coils: Tensor, lines: Lines, rng: Generator
) -> Tensor:
    """That of ``fit``, with ``coils`` as the full scan."""
    mask = torch.from_numpy(lines)
    measured = keep_lines(coils, mask.to(coils.device))
    batch = Batch(
        target=coil_power(coils).sqrt(),
        target_coils=coils,
        zero_filled=coil_power(measured).sqrt(),
        coil_images=measured,
        mask=mask,
        full_lines=torch.ones_like(mask),
        guide="raw",
        seed=int(rng.integers(MAX_SEED)),
    )
    return cascade_loss(networks, batch, _RECIPE)["loss"]


@torch.no_grad()
def refine(networks: CascadeNetworks, own: SiteSlice, device: str) -> Tensor:
    """f(θ_p; y¹): always from the measurement itself, never from an earlier refinement.

    The completed lines get the noise that they would have had, or they would pass for clean data.
    """
    task = Task(own.measured().to(device), own.lines, own.full_lines, own.lines)
    *_, prediction = task.predictions(networks, networks.architecture.default_raw_steps, 0)
    coils, missing = prediction.memory.coils, own.full_lines & ~own.lines
    generator = torch.Generator().manual_seed(own.seed)
    white = torch.randn(coils.shape, dtype=coils.dtype, generator=generator).to(device)
    level = (_noise_power(prediction) / float(coils.shape[1] * missing.mean())).sqrt()
    return coils + keep_lines(white * level, torch.from_numpy(missing).to(device))


def _noise_power(prediction: Prediction[CoilState]) -> Tensor:
    """What the magnitude adds to the coils' for the missing lines."""
    return (prediction.image.square() - prediction.memory.power()).clamp(min=0)


def _untaught(prediction: Prediction[CoilState]) -> Tensor:
    """Logarithms of the error bound and of the noise."""
    return torch.cat(
        [prediction.log_bound, (_noise_power(prediction) + _SMALLEST_ERROR**2).log() / 2]
    )
