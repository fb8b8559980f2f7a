"""The physics of a step under a mask of whole lines, where each row is a problem of its own."""

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft, ifft
from torch.nn import functional

from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.coil_band import CoilBand
from napari_scndb.methods.cascade.coil_state import (
    FEWEST_SUBSPACE_LINES,
    INNER_REGULARISATION,
    OUTER_REGULARISATION,
    WEAK_REGULARISATION,
    WIDEST_MAP_LINE,
    CoilState,
    joined,
    uncentred,
    with_phase_of,
)
from napari_scndb.methods.cascade.layers import GhostLevel
from napari_scndb.physics.coils.kernel import (
    Calibration,
    NearbyRows,
    ReadoutPoints,
    RowKernel,
    take_lines,
)
from napari_scndb.physics.coils.maps import subspace_maps
from napari_scndb.physics.coils.power import row_power
from napari_scndb.physics.masks import calibration_lines
from napari_scndb.physics.smoothing import Smoother
from napari_scndb.physics.tensors import on_device

_READOUT_KNOTS, _POOLED_ROWS = 64, 25
_BAND_SAMPLES = 80_000
_MANY_COILS, _TALLEST_STRIP = 6, 48
_SENSE_REGULARISATION = 0.005


class LineState(CoilState):
    @torch.no_grad()
    def __init__(self, measurement: MeasuredBatch, earlier: "LineState | None") -> None:
        super().__init__(measurement, earlier)
        lines, full_lines, measured = (
            measurement.lines,
            measurement.full_lines,
            measurement.coil_images,
        )
        assert lines is not None and full_lines is not None and measured is not None
        width = measured.shape[-1]
        frequency = np.arange(width) - width // 2
        self.rows, self.ghosts = _bands(measured), GhostLevel(lines, measured.device)
        self.spectrum: Tensor = earlier.spectrum if earlier else fft(measured)

        known, source = calibration_lines(lines), self.spectrum
        if earlier:
            first, last = frequency[lines][[0, -1]]
            middle = np.abs(frequency) <= max(width // 8, 12)
            known = known | (middle & (first <= frequency) & (frequency <= last))
            source = joined(band.completed for band in earlier.bands)
        calibration = Calibration(source, lines, known, _row_model(measured))
        is_inner = np.abs(frequency) < width / 7
        kernel = calibration.kernel(np.where(is_inner, INNER_REGULARISATION, OUTER_REGULARISATION))
        weak_kernel = calibration.kernel(WEAK_REGULARISATION)
        self.filled_fraction = calibration.n_filled / max((full_lines & ~lines).sum(), 1)

        # As far to one side as to the other, or partial Fourier would tilt the maps' phase.
        ends = np.abs(frequency[known][[0, -1]]) if known.any() else np.zeros(2)
        reach = min(ends.min() + 1.5, WIDEST_MAP_LINE)
        is_near = np.abs(frequency) < reach
        taper = np.cos(np.pi / 2 * frequency / reach) * is_near
        detail_lines = np.flatnonzero(lines & (np.abs(frequency) >= min(reach, width / 10)))
        self.detail_power = row_power(take_lines(self.spectrum, detail_lines)) / width**2

        # The maps take their phase from the blurred coil images, which are those few lines.
        near = take_lines(source, np.flatnonzero(is_near))
        near = Smoother(measured, _READOUT_KNOTS).along_columns(near)
        phases = np.exp(2j * np.pi / width * frequency[is_near, None] * np.arange(width))
        waves = on_device((phases * taper[is_near, None] / width).astype("F"), near.device)
        directions = None
        if self.n_coils > 1 and known.sum() >= FEWEST_SUBSPACE_LINES:
            directions = subspace_maps(source, known & (np.abs(frequency) <= WIDEST_MAP_LINE))

        missing = uncentred(full_lines & ~lines, measured)
        self.bands: list[LineBand] = []
        for index, own in enumerate(self.rows):
            maps = near[:, :, own].contiguous() @ waves
            if directions is not None:
                maps = with_phase_of(maps, directions[:, :, own])
            if earlier:
                spectrum, start = earlier.bands[index].spectrum, earlier.bands[index].proposal
            else:
                spectrum = self.spectrum[:, :, own].contiguous()
                start = ifft(spectrum * uncentred(taper, measured))
            kernels = kernel.of_rows(own), weak_kernel.of_rows(own)
            self.bands.append(LineBand(spectrum, maps, start.detach(), missing, *kernels))

    def size(self, power: Tensor) -> Tensor:
        """Over each row and its neighbours."""
        rows = functional.pad(power.mean(dim=-1), (_POOLED_ROWS // 2,) * 2, mode="replicate")
        return functional.avg_pool1d(rows, _POOLED_ROWS, 1).sqrt()[..., None]


class LineBand(CoilBand):
    """Some of the rows."""

    to_spectrum, to_images, power_of = map(staticmethod, (fft, ifft, row_power))

    def __init__(
        self,
        spectrum: Tensor,
        maps: Tensor,
        proposal: Tensor,
        missing: Tensor,
        kernel: RowKernel,
        weak_kernel: RowKernel,
    ) -> None:
        self.kernel, self.weakly_filled = kernel, self._filled_by(weak_kernel, spectrum)
        super().__init__(spectrum, maps, proposal, missing)

    def _fill(self, lacking: Tensor, mismatch: Tensor | None) -> Tensor:
        return self.kernel(lacking)

    def _solve(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """SENSE takes the best step down its misfit, each row for itself."""
        if self.maps.shape[1] == 1:
            return self.weakly_filled, self.maps * image
        slope = self.combine(ifft(self._lacking(self.maps * image)))
        norm = row_power(slope)
        seen = row_power(fft(self.maps * slope, norm="ortho").mul_(self.fixed))
        change = slope * (norm / (seen + _SENSE_REGULARISATION * norm + 1e-20))
        return self.weakly_filled, self.maps * (image + change * self._limit(change, image, 0.7))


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
