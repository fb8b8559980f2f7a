"""The physics of a step on raw data: its coil maps, its kernels and its measured lines."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import fft, ifft

from napari_scndb.methods.scndb.guides import Smoother
from napari_scndb.methods.scndb.twin.measurement import Measurement
from napari_scndb.physics.kernel import Calibration, NearbyRows
from napari_scndb.physics.masks import calibration_lines
from napari_scndb.physics.subspace_maps import subspace_maps

# Lines near the centre stand far above the noise, so their gaps take a smaller ridge.
_INNER_RIDGE, _OUTER_RIDGE, _WEAK_RIDGE = 8e-3, 5e-2, 1e-3
_WIDEST_MAP_LINE, _FEWEST_SUBSPACE_LINES = 20, 4
_REFINING_KNOTS, _READOUT_KNOTS = 16, 64


class CoilProblem:
    """One step's measured lines and kernels.

    The first step calibrates on the measured centre. A later one takes the middle of the
    ``completed`` k-space, where every gap fits.
    """

    def __init__(self, measurement: Measurement, completed: Tensor | None) -> None:
        lines, full, measured = measurement.lines, measurement.full_lines, measurement.coil_images
        assert lines is not None and full is not None and measured is not None
        width = len(lines)
        frequency = np.arange(width) - width // 2

        def on_device(values: NDArray) -> Tensor:
            return torch.from_numpy(np.fft.ifftshift(values).astype("F")).to(measured.device)

        self.missing = on_device(full & ~lines)
        self.fixed = 1 - self.missing
        self.missing_share = 1 - lines.sum() / full.sum()
        self.spectrum = fft(measured)
        known, source = calibration_lines(lines), self.spectrum
        if completed is not None:
            first, last = frequency[lines][[0, -1]]
            middle = np.abs(frequency) <= max(width // 8, 12)
            known = known | (middle & (first <= frequency) & (frequency <= last))
            source = fft(completed)
        rows = NearbyRows(measured.shape[-2], max(width / _READOUT_KNOTS, 2), measured.device)
        calibration = Calibration(source, lines, known, rows)
        self.filled_share = calibration.n_filled / max((full & ~lines).sum(), 1)
        is_inner = np.abs(frequency) < width / 7
        self.kernel = calibration.kernel(np.where(is_inner, _INNER_RIDGE, _OUTER_RIDGE))
        weak_fill = calibration.kernel(_WEAK_RIDGE)(self.spectrum)
        self.weakly_filled = ifft(self.spectrum + _limited(weak_fill, self.spectrum, 0.8))

        # As far to one side as to the other, or partial Fourier would tilt the maps' phase.
        ends = np.abs(frequency[known][[0, -1]]) if known.any() else np.zeros(2)
        reach = min(ends.min() + 1.5, _WIDEST_MAP_LINE)
        taper = np.cos(np.pi / 2 * frequency / reach) * (np.abs(frequency) < reach)
        self.blurred = ifft(source * on_device(taper))
        outside = self.spectrum * on_device(np.abs(frequency) >= min(reach, width / 10))
        self.detail_power = coil_power(outside) / width
        maps = Smoother(measured, _READOUT_KNOTS).along_columns(self.blurred)
        if measured.shape[1] > 1 and known.sum() >= _FEWEST_SUBSPACE_LINES:
            near = known & (np.abs(frequency) <= _WIDEST_MAP_LINE)
            directions = subspace_maps(source, near)
            image = (directions.conj() * maps).sum(dim=1, keepdim=True)
            maps = directions * (image + 1e-6).sgn()
        self.maps = CoilMaps(maps)

    def solved(self, image: Tensor, n_iterations: int) -> Tensor:
        """``image`` after conjugate gradients on SENSE's equations, each row for itself."""
        maps = self.maps
        if maps.maps.shape[1] == 1:
            return image
        mismatch = torch.addcmul(self.spectrum, fft(maps.maps * image), self.fixed, value=-1)
        direction = slope = maps.combine(ifft(mismatch))
        norm, change = coil_power(slope).sum(dim=-1, keepdim=True), torch.zeros_like(image)
        for _ in range(n_iterations):
            bent = maps.combine(ifft(fft(maps.maps * direction).mul_(self.fixed)))
            bent.add_(direction, alpha=0.005)
            length = norm / ((direction.conj() * bent).real.sum(dim=-1, keepdim=True) + 1e-20)
            change, slope = change + length * direction, slope - length * bent
            earlier, norm = norm, coil_power(slope).sum(dim=-1, keepdim=True)
            direction = slope + norm / (earlier + 1e-20) * direction
        return image + _limited(change, image, 0.7)

    def corrections(self, proposal: Tensor) -> tuple[Tensor, Tensor]:
        """What ``proposal`` lacks on the measured lines, and what that implies between them."""
        mismatch = torch.addcmul(self.spectrum, fft(proposal), self.fixed, value=-1)
        return ifft(mismatch), ifft(_limited(self.kernel(mismatch), mismatch, 2.2))


class CoilMaps:
    """Maps whose squares sum to one. They include the object's low-resolution phase."""

    def __init__(self, maps: Tensor) -> None:
        self.smooth = Smoother(maps, _REFINING_KNOTS)
        self._take(maps)

    def combine(self, coils: Tensor) -> Tensor:
        return (self.conjugate * coils).sum(dim=1, keepdim=True)

    def refine(self, coils: Tensor) -> None:
        """Take over the smooth part of what the maps leave unexplained."""
        if coils.shape[1] == 1:
            return
        image = self.combine(coils)
        rest = torch.addcmul(coils, self.maps, image, value=-1)
        slope = self.smooth.to_knots(rest.mul_(image.conj()))
        curvature = self.smooth.to_knots(coil_power(image)) + 0.002
        self._take(self.smooth.from_knots(1.3 * slope / curvature).add_(self.maps))

    def _take(self, maps: Tensor) -> None:
        self.maps = maps * (coil_power(maps) + 1e-16).rsqrt()
        self.conjugate = self.maps.conj_physical()


def _limited(values: Tensor, source: Tensor, most: float) -> Tensor:
    """``values``, with no row over ``most`` times as large as that of ``source``.

    A kernel or maps from very few lines can amplify without bound, step after step.
    """
    ours, theirs = (
        torch.linalg.vector_norm(torch.view_as_real(x.detach()).flatten(3), dim=3).norm(dim=1)
        for x in (values, source)
    )
    return values * (most * theirs / (ours + 1e-20)).clamp(max=1)[:, None, :, None]


def coil_power(coils: Tensor) -> Tensor:
    """The sum of squares over coils, ``[batch, 1, row, column]``."""
    parts = torch.view_as_real(coils)
    squares = (parts * parts).sum(dim=1, keepdim=True)
    return squares[..., 0] + squares[..., 1]
