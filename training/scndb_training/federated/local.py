"""Self-supervised losses for the cascade that takes raw data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from napari_scndb.methods.scndb.twin.coil_band import coil_power
from napari_scndb.methods.scndb.twin.coil_state import CoilState
from napari_scndb.methods.scndb.twin.measurement import Measurement, Outcome
from napari_scndb.methods.scndb.twin.networks import TwinNetworks
from napari_scndb.physics.fourier import keep_lines
from napari_scndb.physics.masks import MAX_SEED, Lines
from scndb_training.federated.hiding import hide_lines, moved_lines, thin_center
from scndb_training.federated.scans import SiteSlice

_CENTER_SHARE = 1 / 3
_MEASURED_WEIGHT = 5.0
_ANCHOR_WEIGHT = 0.1
# In units of bright tissue. Smaller errors are not worth chasing.
_SMALLEST_ERROR = 1e-3


@dataclass(frozen=True)
class Task:
    """``[batch, coil, row, column]`` images, the lines that go in, and each line's weight."""

    coils: Tensor
    given: Lines
    full_lines: Lines
    weights: np.ndarray

    def outcomes(
        self, networks: TwinNetworks, n_steps: int, seed: int
    ) -> Iterator[Outcome[CoilState]]:
        seen = keep_lines(self.coils, torch.from_numpy(self.given).to(self.coils.device))
        measurement = Measurement(coil_power(seen).sqrt(), self.given, self.full_lines, seen)
        rng, like = np.random.default_rng(seed), measurement.zero_filled

        def draw_noise() -> Tensor:
            return torch.from_numpy(rng.standard_normal(like.shape, np.float32)).to(like.device)

        return (stride.outcome for stride in networks.walk(measurement, n_steps, draw_noise))

    def log_error(self, outcome: Outcome[CoilState]) -> Tensor:
        """Each example counts by the logarithm of its RMS error, so that easy scans matter."""
        spectrum = torch.fft.fft(outcome.memory.coils - self.coils, norm="ortho")
        weights = torch.from_numpy(np.fft.ifftshift(self.weights).astype(np.float32))
        power = (coil_power(spectrum) * weights.to(spectrum.device)).mean(dim=(1, 2, 3))
        return (power + _SMALLEST_ERROR**2).log().mean() / 2


def measured_task(coils: Tensor, own: SiteSlice, kept_share: float, rng: Generator) -> Task:
    """Predict measured lines that were hidden. No other line enters."""
    given = thin_center(own.lines) if rng.random() < _CENTER_SHARE else None
    given = hide_lines(own.lines, kept_share, rng) if given is None else given
    return Task(coils, given, own.full_lines, own.lines & ~given)


def refined_task(refined: Tensor, own: SiteSlice, rng: Generator) -> Task:
    """Predict the whole refined k-space from other lines than those measured.

    Under its own mask the refined data equal the measurements, so refinement would change nothing.
    """
    weights = np.where(own.lines, _MEASURED_WEIGHT, 1.0)
    return Task(refined, moved_lines(own.lines, rng), own.full_lines, weights)


def task_loss(networks: TwinNetworks, start: TwinNetworks, task: Task, rng: Generator) -> Tensor:
    """The error on the task's lines, and a pull towards ``start`` for what no line can teach."""
    n_steps = int(rng.integers(networks.architecture.default_raw_steps)) + 1
    seed = int(rng.integers(MAX_SEED))
    with torch.no_grad():
        anchors = [_untaught(outcome) for outcome in task.outcomes(start, n_steps, seed)]
    losses = [
        task.log_error(outcome) + _ANCHOR_WEIGHT * (_untaught(outcome) - anchor).square().mean()
        for outcome, anchor in zip(task.outcomes(networks, n_steps, seed), anchors, strict=True)
    ]
    return torch.stack(losses).mean()


@torch.no_grad()
def refine(networks: TwinNetworks, own: SiteSlice, device: str) -> Tensor:
    """f(θ_p; y¹): always from the measurement itself, never from an earlier refinement."""
    task = Task(own.measured().to(device), own.lines, own.full_lines, own.lines)
    return _last_outcome(networks, task).memory.coils


@torch.no_grad()
def withheld_loss(
    networks: TwinNetworks, slices: list[SiteSlice], kept_share: float, device: str
) -> float:
    """The geometric mean of the error on hidden lines, which are the same at every call."""
    rng, errors = np.random.default_rng(0), []
    for own in slices:
        coils = own.measured().to(device)
        for given in (hide_lines(own.lines, kept_share, rng), thin_center(own.lines)):
            if given is not None:
                task = Task(coils, given, own.full_lines, own.lines & ~given)
                errors.append(task.log_error(_last_outcome(networks, task)))
    return float(torch.stack(errors).mean().exp().nan_to_num(np.inf))


def _last_outcome(networks: TwinNetworks, task: Task) -> Outcome[CoilState]:
    *_, outcome = task.outcomes(networks, networks.architecture.default_raw_steps, 0)
    return outcome


def _untaught(outcome: Outcome[CoilState]) -> Tensor:
    """Logarithms of the error bound, and of the noise that the magnitude adds to the coils'."""
    noise = (outcome.image.square() - coil_power(outcome.memory.coils)).clamp(min=0)
    return torch.cat([outcome.log_bound, (noise + _SMALLEST_ERROR**2).log() / 2])
