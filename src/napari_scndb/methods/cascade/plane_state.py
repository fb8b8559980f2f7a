"""The physics of a step under a 2-D mask, where all pixels alias together."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import fft2, ifft2, irfft2, rfft2

from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.coil_band import CoilBand
from napari_scndb.methods.cascade.coil_state import (
    FEWEST_SUBSPACE_LINES,
    INNER_REGULARISATION,
    OUTER_REGULARISATION,
    WEAK_REGULARISATION,
    WIDEST_MAP_LINE,
    CoilState,
    uncentred,
    with_phase_of,
)
from napari_scndb.physics.coils.lattice_kernel import LatticeCalibration, LatticeKernel
from napari_scndb.physics.coils.plane_maps import plane_maps, take_block, unit_length
from napari_scndb.physics.coils.power import coil_power, row_power
from napari_scndb.physics.coils.unfolding import Unfolding
from napari_scndb.physics.encoding import PlaneEncoding
from napari_scndb.physics.tensors import on_device

# Steps of SENSE: before the first stage, for each fill, and for the hint in a weak kernel's place.
_FIRST_STEPS, _FILL_STEPS, _HINT_STEPS = 3, 2, 5
_FILL_REGULARISATION, _HINT_REGULARISATION = 0.01, 0.003
# In units of bright tissue. Darker pixels take less of a mismatch, down to the air's.
_TISSUE, _AIR = 0.4, 0.04
_COMPLETED_REACH = 14


class PlaneState(CoilState):
    @torch.no_grad()
    def __init__(self, measurement: MeasuredBatch, earlier: "PlaneState | None") -> None:
        super().__init__(measurement, earlier)
        encoding, measured = measurement.encoding, measurement.coil_images
        assert isinstance(encoding, PlaneEncoding) and measured is not None
        shape, skipped = encoding.measured.shape, encoding.full_lines & ~encoding.measured
        self.rows, self.filled_fraction = [slice(None)], 1.0
        self.ghosts = earlier.ghosts if earlier else _PlaneGhostLevel(encoding, measured.device)
        spectrum = earlier.bands[0].spectrum if earlier else fft2(measured)
        source = earlier.bands[0].completed if earlier else spectrum
        spans = _completed_spans(encoding) if earlier else encoding.calibration_spans

        taper = np.outer(*map(_taper, spans, shape))
        blurred = ifft2(source * uncentred(taper, measured))
        radius = np.hypot(*np.ix_(*((np.arange(size) - size // 2) / size for size in shape)))
        is_detail = uncentred((taper == 0) | (radius >= 0.1), measured)
        self.detail_power = _whole_power(spectrum * is_detail) / skipped.size**2

        maps, block = unit_length(blurred), take_block(source, tuple(map(_middle_of, spans, shape)))
        sets = [maps if self.n_coils > 1 else torch.ones_like(maps)]
        if self.n_coils > 1 and min(block.shape[-2:]) >= FEWEST_SUBSPACE_LINES:
            sets = plane_maps(block, shape)
            maps = with_phase_of(blurred, sets[0])
        brightness = self.smooth.from_knots(self.smooth.to_knots(coil_power(blurred))).sqrt()
        freedom = (brightness.clamp(_AIR, _TISSUE) / _TISSUE).sqrt().to(maps.dtype)
        missing = uncentred(skipped, measured)
        unfolding = Unfolding([own * freedom for own in sets], 1 - missing)

        kernels = None
        if encoding.lattice:
            calibration = LatticeCalibration(source, encoding, spans)
            strengths = np.where(radius < 1 / 7, INNER_REGULARISATION, OUTER_REGULARISATION)
            if calibration.n_filled > skipped.sum() / 2:
                kernels = calibration.kernel(strengths), calibration.kernel(WEAK_REGULARISATION)
        start = earlier.bands[0].proposal.detach() if earlier else blurred
        if not (earlier or kernels):
            change = unfolding.solve(measured - blurred, _FILL_REGULARISATION, _FIRST_STEPS)
            start = start + ifft2(change)
        self.bands = [PlaneBand(spectrum, maps, start, missing, unfolding, kernels)]

    def size(self, power: Tensor) -> Tensor:
        return power.mean(dim=(2, 3), keepdim=True).sqrt()


def _whole_power(coils: Tensor) -> Tensor:
    return row_power(coils).sum(dim=2, keepdim=True)


class PlaneBand(CoilBand):
    """The whole plane. A lattice has a kernel and a weak one; any other mask has SENSE alone."""

    to_spectrum, to_images, power_of = map(staticmethod, (fft2, ifft2, _whole_power))

    def __init__(
        self,
        spectrum: Tensor,
        maps: Tensor,
        proposal: Tensor,
        missing: Tensor,
        unfolding: Unfolding,
        kernels: tuple[LatticeKernel, LatticeKernel] | None,
    ) -> None:
        self.unfolding, self.kernel = unfolding, kernels[0] if kernels else None
        self.weakly_filled = self._filled_by(kernels[1], spectrum) if kernels else None
        super().__init__(spectrum, maps, proposal, missing)

    def _fill(self, lacking: Tensor, mismatch: Tensor | None) -> Tensor:
        if self.kernel:
            return self.kernel(lacking)
        mismatch = ifft2(lacking) if mismatch is None else mismatch
        return self.unfolding.solve(mismatch, _FILL_REGULARISATION, _FILL_STEPS) * self.missing

    def _solve(self, image: Tensor) -> tuple[Tensor, Tensor]:
        coils, solve = self.maps * image, self.unfolding.solve
        change = ifft2(solve(ifft2(self._lacking(coils)), _HINT_REGULARISATION, 1))
        by_sense = coils.add_(change.mul_(self._limit(change, image, 0.7)))
        if self.weakly_filled is not None:
            return self.weakly_filled, by_sense
        fill = ifft2(solve(self.mismatch, _HINT_REGULARISATION, _HINT_STEPS).mul_(self.missing))
        fill.mul_(self._limit(fill, image, 0.7))
        return fill.add_(self.proposal).add_(self.mismatch), by_sense


class _PlaneGhostLevel:
    """How much of the rest of the plane the mask throws onto each pixel."""

    def __init__(self, encoding: PlaneEncoding, device: torch.device) -> None:
        spread = np.abs(np.fft.ifft2(encoding.measured & ~encoding.calibration)) ** 2
        spread *= np.hypot(*np.ix_(*map(np.fft.fftfreq, spread.shape))) > 1 / 24
        transfer = np.fft.rfft2(spread / max(spread.sum(), 1e-9)).real
        self.transfer = on_device(transfer.astype(np.float32), device)

    def __call__(self, power: Tensor) -> Tensor:
        return irfft2(rfft2(power.detach()) * self.transfer, power.shape[-2:]).clamp(min=0).sqrt()


def _completed_spans(encoding: PlaneEncoding) -> tuple[slice, ...]:
    """The calibration block, widened in completed k-space as far as samples were measured."""
    spans, measured = [], encoding.measured
    for axis, own in enumerate(encoding.calibration_spans):
        places, middle = np.flatnonzero(measured.any(axis=1 - axis)), measured.shape[axis] // 2
        first = max(middle - _COMPLETED_REACH, int(places[0]))
        last = min(middle + _COMPLETED_REACH, int(places[-1]))
        spans.append(slice(min(own.start, first), max(own.stop, last + 1)))
    return tuple(spans)


def _middle_of(span: slice, size: int) -> slice:
    return slice(
        max(span.start, size // 2 - WIDEST_MAP_LINE),
        min(span.stop, size // 2 + WIDEST_MAP_LINE + 1),
    )


def _taper(span: slice, size: int) -> NDArray:
    """As far to one side as to the other, or partial Fourier would tilt the maps' phase."""
    frequency = np.arange(size) - size // 2
    nearer = max(min(size // 2 - span.start, span.stop - 1 - size // 2), 0)
    reach = min(nearer + 1, WIDEST_MAP_LINE)
    return np.cos(np.pi / 2 * frequency / (reach + 0.5)) * (np.abs(frequency) < reach)
