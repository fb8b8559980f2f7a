"""The physics of a step on raw data: its coil images from stage to stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.coil_band import CoilBand, CombinedCoils
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.smoothing import Smoother
from napari_scndb.physics.tensors import on_device

# Samples near the centre stand far above the noise, so their gaps take a smaller regularisation.
INNER_REGULARISATION, OUTER_REGULARISATION, WEAK_REGULARISATION = 8e-3, 5e-2, 1e-3
WIDEST_MAP_LINE, FEWEST_SUBSPACE_LINES = 20, 4
_REFINING_KNOTS = 16
# Calibrating once more gains nothing on val.
_MOST_CALIBRATIONS = 3


class CoilState(ABC):
    """The coil images during one step. Only single images go in and out.

    The first step calibrates on the measured centre. The next ones take the middle of the
    ``earlier`` step's completed k-space, where every gap fits, until :meth:`next_step` keeps the
    calibration. Each starts from the last proposal.
    """

    bands: Sequence[CoilBand]
    rows: list[slice]
    """Those of each band."""
    filled_fraction: float
    """Of the missing samples, by the kernel."""
    detail_power: Tensor
    """Of the measured samples beyond the centre, in the form that :meth:`size` takes."""
    ghosts: Callable[[Tensor], Tensor]

    def __init__(self, measurement: MeasuredBatch, earlier: "CoilState | None") -> None:
        encoding, measured = measurement.encoding, measurement.coil_images
        assert measured is not None
        self.n_coils, self.smooth = measured.shape[1], Smoother(measured, _REFINING_KNOTS)
        self.n_calibrations: int = earlier.n_calibrations + 1 if earlier else 1
        self.missing_fraction = 1 - encoding.measured.sum() / encoding.full_lines.sum()

    @abstractmethod
    def size(self, power: Tensor) -> Tensor:
        """The RMS over the pixels that alias together, ``[batch, 1, row or 1, 1]``."""

    @torch.no_grad()
    def next_step(self, measurement: MeasuredBatch) -> "CoilState":
        if self.n_calibrations < _MOST_CALIBRATIONS:
            return type(self)(measurement, self)
        state = copy(self)
        state.bands = [band.continued() for band in self.bands]
        return state

    def combined(self, refines_maps: bool) -> CombinedCoils:
        """``refines_maps`` first lets the maps take over the smooth part of what they leave."""
        changes: Iterable[Tensor | None] = [None] * len(self.bands)
        if refines_maps and self.n_coils > 1:
            changes = self._map_changes()
        parts = [band.combined(change) for band, change in zip(self.bands, changes, strict=True)]
        return CombinedCoils(*map(joined, zip(*parts, strict=True)))

    def start_image(self) -> Tensor:
        return joined(band.combine(band.proposal) for band in self.bands)

    def propose(self, keep: Tensor, change: Tensor, spread: Tensor, is_last: bool) -> None:
        for band, own in zip(self.bands, self.rows, strict=True):
            band.propose(keep[:, :, own], change[:, :, own], spread[:, :, own], is_last)

    @property
    def coils(self) -> Tensor:
        return joined(band.coils for band in self.bands)

    def power(self) -> Tensor:
        return joined(coil_power(band.coils) for band in self.bands)

    def _map_changes(self) -> Iterable[Tensor]:
        down, up, gather, spread = (
            weights.to(torch.complex64) for weights in (*self.smooth.rows, *self.smooth.columns)
        )
        parts = [band.unexplained(gather.T) for band in self.bands]
        slope, curvature = (down @ joined(values) for values in zip(*parts, strict=True))
        by_row = up @ (1.3 * slope / (curvature + 0.002))
        return (by_row[:, :, own] @ spread.T for own in self.rows)


def with_phase_of(blurred: Tensor, directions: Tensor) -> Tensor:
    along = (directions.conj_physical() * blurred).sum(dim=1, keepdim=True)
    return directions * (along + 1e-6).sgn()


def uncentred(weights: NDArray, like: Tensor) -> Tensor:
    return on_device(np.fft.ifftshift(weights).astype("F"), like.device)


def joined(bands: Iterable[Tensor]) -> Tensor:
    parts = list(bands)
    return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]
