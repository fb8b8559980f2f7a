"""The physics of a step on raw data: its calibration, and its coil images from stage to stage."""

from collections.abc import Iterable
from copy import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import fft, ifft

from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.coil_band import CoilBand, CombinedCoils
from napari_scndb.physics.coils.kernel import Calibration, NearbyRows, ReadoutPoints, take_lines
from napari_scndb.physics.coils.maps import subspace_maps
from napari_scndb.physics.coils.power import coil_power, row_power
from napari_scndb.physics.masks import calibration_lines
from napari_scndb.physics.smoothing import Smoother

# Lines near the centre stand far above the noise, so their gaps take a smaller regularisation.
_INNER_REGULARISATION, _OUTER_REGULARISATION, _WEAK_REGULARISATION = 8e-3, 5e-2, 1e-3
_WIDEST_MAP_LINE, _FEWEST_SUBSPACE_LINES = 20, 4
_REFINING_KNOTS, _READOUT_KNOTS = 16, 64
_BAND_SAMPLES = 80_000
_MANY_COILS, _TALLEST_STRIP = 6, 48
# Calibrating once more gains nothing on val.
_MOST_CALIBRATIONS = 3


class CoilState:
    """The coil images during one step. Only single images go in and out.

    The first step calibrates on the measured centre. The next ones take the middle of the
    ``earlier`` step's completed k-space, where every gap fits, until :meth:`next_step` keeps the
    calibration. Each starts from the last proposal.
    """

    @torch.no_grad()
    def __init__(self, measurement: MeasuredBatch, earlier: "CoilState | None") -> None:
        lines, full_lines, measured = (
            measurement.lines,
            measurement.full_lines,
            measurement.coil_images,
        )
        assert lines is not None and full_lines is not None and measured is not None
        _, self.n_coils, _, width = measured.shape
        frequency = np.arange(width) - width // 2
        self.rows, self.smooth = _bands(measured), Smoother(measured, _REFINING_KNOTS)
        self.spectrum: Tensor = earlier.spectrum if earlier else fft(measured)
        self.n_calibrations: int = earlier.n_calibrations + 1 if earlier else 1
        self.missing_fraction = 1 - lines.sum() / full_lines.sum()

        known, source = calibration_lines(lines), self.spectrum
        if earlier:
            first, last = frequency[lines][[0, -1]]
            middle = np.abs(frequency) <= max(width // 8, 12)
            known = known | (middle & (first <= frequency) & (frequency <= last))
            source = _joined(band.completed for band in earlier.bands)
        calibration = Calibration(source, lines, known, _row_model(measured))
        is_inner = np.abs(frequency) < width / 7
        kernel = calibration.kernel(
            np.where(is_inner, _INNER_REGULARISATION, _OUTER_REGULARISATION)
        )
        weak_kernel = calibration.kernel(_WEAK_REGULARISATION)
        self.filled_fraction = calibration.n_filled / max((full_lines & ~lines).sum(), 1)

        # As far to one side as to the other, or partial Fourier would tilt the maps' phase.
        ends = np.abs(frequency[known][[0, -1]]) if known.any() else np.zeros(2)
        reach = min(ends.min() + 1.5, _WIDEST_MAP_LINE)
        is_near = np.abs(frequency) < reach
        taper = np.cos(np.pi / 2 * frequency / reach) * is_near
        detail_lines = np.flatnonzero(lines & (np.abs(frequency) >= min(reach, width / 10)))
        self.detail_power = row_power(take_lines(self.spectrum, detail_lines)) / width**2

        # The maps take their phase from the blurred coil images, which are those few lines.
        near = take_lines(source, np.flatnonzero(is_near))
        near = Smoother(measured, _READOUT_KNOTS).along_columns(near)
        phases = np.exp(2j * np.pi / width * frequency[is_near, None] * np.arange(width))
        waves = torch.from_numpy((phases * taper[is_near, None] / width).astype("F")).to(near)
        directions = None
        if self.n_coils > 1 and known.sum() >= _FEWEST_SUBSPACE_LINES:
            directions = subspace_maps(source, known & (np.abs(frequency) <= _WIDEST_MAP_LINE))

        missing = _uncentred(full_lines & ~lines, measured)
        self.bands: list[CoilBand] = []
        for index, own in enumerate(self.rows):
            maps = near[:, :, own].contiguous() @ waves
            if directions is not None:
                maps = _with_phase_of(maps, directions[:, :, own])
            if earlier:
                spectrum, start = earlier.bands[index].spectrum, earlier.bands[index].proposal
            else:
                spectrum = self.spectrum[:, :, own].contiguous()
                start = ifft(spectrum * _uncentred(taper, measured))
            kernels = kernel.rows(own), weak_kernel.rows(own)
            self.bands.append(CoilBand(spectrum, maps, start.detach(), missing, *kernels))

    @torch.no_grad()
    def next_step(self, measurement: MeasuredBatch) -> "CoilState":
        if self.n_calibrations < _MOST_CALIBRATIONS:
            return CoilState(measurement, self)
        state = copy(self)
        state.bands = [band.continued() for band in self.bands]
        return state

    def combined(self, refines_maps: bool) -> CombinedCoils:
        """``refines_maps`` first lets the maps take over the smooth part of what they leave."""
        changes: Iterable[Tensor | None] = [None] * len(self.bands)
        if refines_maps and self.n_coils > 1:
            changes = self._map_changes()
        parts = [band.combined(change) for band, change in zip(self.bands, changes, strict=True)]
        return CombinedCoils(*map(_joined, zip(*parts, strict=True)))

    def start_image(self) -> Tensor:
        return _joined(band.combine(band.proposal) for band in self.bands)

    def propose(self, keep: Tensor, change: Tensor, spread: Tensor, is_last: bool) -> None:
        for band, own in zip(self.bands, self.rows, strict=True):
            band.propose(keep[:, :, own], change[:, :, own], spread[:, :, own], is_last)

    @property
    def coils(self) -> Tensor:
        return _joined(band.coils for band in self.bands)

    def power(self) -> Tensor:
        return _joined(coil_power(band.coils) for band in self.bands)

    def _map_changes(self) -> Iterable[Tensor]:
        down, up, gather, spread = (
            weights.to(torch.complex64) for weights in (*self.smooth.rows, *self.smooth.columns)
        )
        parts = [band.unexplained(gather.T) for band in self.bands]
        slope, curvature = (down @ _joined(values) for values in zip(*parts, strict=True))
        by_row = up @ (1.3 * slope / (curvature + 0.002))
        return (by_row[:, :, own] @ spread.T for own in self.rows)


def _with_phase_of(blurred: Tensor, directions: Tensor) -> Tensor:
    along = (directions.conj_physical() * blurred).sum(dim=1, keepdim=True)
    return directions * (along + 1e-6).sgn()


def _uncentred(by_line: NDArray, like: Tensor) -> Tensor:
    return torch.from_numpy(np.fft.ifftshift(by_line).astype("F")).to(like.device)


def _row_model(coils: Tensor) -> NearbyRows | ReadoutPoints:
    """Many coils have too many weights to fit on a few rows, and a strip has no others."""
    _, n_coils, height, width = coils.shape
    if n_coils >= _MANY_COILS and height > _TALLEST_STRIP:
        return ReadoutPoints(height, 5, coils.device)
    return NearbyRows(height, max(width / _READOUT_KNOTS, 2), coils.device)


def _bands(coils: Tensor) -> list[slice]:
    """A CPU is twice as fast on a few rows at a time, which stay in its caches."""
    height = coils.shape[-2]
    is_split = coils.device.type == "cpu" and len(coils) == 1
    step = max(_BAND_SAMPLES * height // coils.numel(), 8) if is_split else height
    return [slice(top, top + step) for top in range(0, height, step)]


def _joined(bands: Iterable[Tensor]) -> Tensor:
    parts = list(bands)
    return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]
