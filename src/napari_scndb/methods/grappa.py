"""GRAPPA (Griswold et al., 2002), regularised by each line's signal-to-noise ratio.

Of the 2-D masks it takes lattices, such as CAIPIRINHA's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import fft, fft2, ifft, ifft2

from napari_scndb.data.scan import Acquisition
from napari_scndb.errors import InputError
from napari_scndb.methods.method import CannotCalibrate, SliceMethod
from napari_scndb.physics.coils.kernel import Calibration, ReadoutPoints, take_lines
from napari_scndb.physics.coils.lattice_kernel import LatticeCalibration
from napari_scndb.physics.coils.plane_maps import take_block
from napari_scndb.physics.encoding import ENCODINGS, Encoding, PlaneEncoding
from napari_scndb.physics.fourier import to_kspace
from napari_scndb.physics.line_power import interpolated_power, line_power
from napari_scndb.physics.masks import Lines
from napari_scndb.physics.patterns import rings

_READOUT_POINTS = 5
_NOISE_REPLICAS = 16
_FEWEST_COILS = 3
# Of the power that the gaps should have. Kernels that gain over 1 dB stay below it on the corpus.
_MOST_EXCESS = 0.3
# A lattice can fall on the nulls of a regular object's spectrum, so its gaps may hold more.
_MOST_PLANE_EXCESS = 1.0
NEEDS_LATTICE = "of the 2-D masks GRAPPA takes only a lattice, such as caipirinha"
_MAY_LOSE = "so the result may be worse than the zero-filled image"

Completion = Callable[[Tensor], Tensor]
"""From measured coil images to those with the gaps filled."""


@dataclass(frozen=True)
class Grappa(SliceMethod):
    regularisation: float = 0.25
    """Multiplies the fraction of noise in the lines beside a gap, to the power 1.5."""

    title = "GRAPPA"
    encodings = ENCODINGS
    fewest_calibration_lines = 3
    runs_side_by_side = True

    def __post_init__(self) -> None:
        if not 0 <= self.regularisation <= 100:
            raise InputError(
                f"GRAPPA's regularisation must be from 0 to 100, not {self.regularisation:g}"
            )

    def restore_slice(self, acquisition: Acquisition) -> NDArray[np.complex64]:
        coils, _ = self._completed(acquisition)
        return coils.numpy() * acquisition.zero_filled.max()

    def slice_cautions(self, acquisition: Acquisition, coil_images: NDArray) -> Iterator[str]:
        encoding = acquisition.encoding
        assert encoding
        skipped = encoding.full_lines & ~encoding.measured
        if not skipped.any():
            return
        kspace = to_kspace(coil_images)
        if isinstance(encoding, PlaneEncoding):
            power = np.square(np.abs(kspace), dtype=np.float64).sum(axis=0)
            # Single samples scatter too widely, so rings stand for lines.
            expected = _ring_means(power, encoding.measured)[skipped]
            power, most = _ring_means(power, skipped), _MOST_PLANE_EXCESS
        else:
            power, most = line_power(kspace), _MOST_EXCESS
            expected = interpolated_power(power, encoding.measured)[skipped]
        if len(coil_images) < _FEWEST_COILS:
            yield f"GRAPPA unfolds little with so few coils, {_MAY_LOSE}"
        elif np.maximum(power[skipped] - expected, 0).sum() > most * expected.sum():
            yield f"GRAPPA made lines with more power than their neighbours have, {_MAY_LOSE}"

    def noise_amplification(self, acquisition: Acquisition) -> NDArray[np.float32]:
        """The g-factor at each pixel, for equal and independent noise in the coils.

        It is the noise in the image over that of a full scan, divided by the root of the true
        rate. Regularisation and empty gaps can bring it below one.
        """
        encoding = acquisition.encoding
        assert encoding
        if not acquisition.zero_filled.any():
            return np.zeros_like(acquisition.zero_filled)
        coils, complete = self._completed(acquisition)
        direction = (coils / (torch.linalg.vector_norm(coils, dim=0) + 1e-12)).conj()
        generator, power = torch.Generator().manual_seed(0), torch.zeros(coils.shape[1:])
        for _ in range(_NOISE_REPLICAS):
            noise = torch.randn(coils.shape, dtype=coils.dtype, generator=generator)
            power += (direction * complete(encoding.normal(noise))).sum(dim=0).abs().square()
        pooled = torch.nn.functional.avg_pool2d(power[None], 5, 1, 2, count_include_pad=False)[0]
        factor = float(encoding.measured.mean() / encoding.full_lines.mean() ** 2)
        return (pooled * factor / _NOISE_REPLICAS).sqrt().numpy()

    def _completed(self, acquisition: Acquisition) -> tuple[Tensor, Completion]:
        """The coil images, over the zero-filled image's peak, and what completed them."""
        measured, encoding = acquisition.coil_images, acquisition.encoding
        assert measured is not None and encoding
        if not encoding.calibration.any():
            raise CannotCalibrate("GRAPPA cannot calibrate: a slice lacks the centre of k-space")
        coils = torch.from_numpy(measured / acquisition.zero_filled.max())
        if isinstance(encoding, PlaneEncoding):
            complete = self._for_lattice(coils, encoding)
        else:
            complete = self._for_lines(coils, encoding)
        return complete(coils), complete

    def _for_lines(self, coils: Tensor, encoding: Encoding) -> Completion:
        spectrum, lines, known = fft(coils)[None], encoding.measured, encoding.calibration
        rows = ReadoutPoints(coils.shape[-2], _READOUT_POINTS, spectrum.device)
        calibration = Calibration(spectrum, lines, known, rows, fewest_positions=1)
        kernel = calibration.kernel(self._strengths(_noise_fractions(spectrum, lines, known)))
        return lambda images: ifft(_filled(fft(images), kernel))

    def _for_lattice(self, coils: Tensor, encoding: PlaneEncoding) -> Completion:
        if not encoding.lattice:
            raise CannotCalibrate(NEEDS_LATTICE)
        spectrum = fft2(coils)[None]
        calibration = LatticeCalibration(spectrum, encoding, encoding.calibration_spans)
        if not calibration.n_filled:
            raise CannotCalibrate("GRAPPA cannot calibrate: the centre is too small for its kernel")
        kernel = calibration.kernel(self._strengths(_plane_noise_fractions(spectrum, encoding)))
        return lambda images: ifft2(_filled(fft2(images), kernel))

    def _strengths(self, noise_fractions: NDArray) -> NDArray:
        strengths = np.maximum(self.regularisation * noise_fractions**1.5, 1e-5)
        # Few distinct strengths keep the solves few.
        return 3 ** np.round(np.emath.logn(3, strengths))


def _filled(spectrum: Tensor, kernel: Callable[[Tensor], Tensor]) -> Tensor:
    return spectrum + kernel(spectrum[None])[0]


def _noise_fractions(spectrum: Tensor, lines: Lines, known: Lines) -> NDArray:
    """The noise's fraction of each line's power, interpolated across the gaps.

    Both of its estimates can only err upwards: k-space's corners may hold signal, and few coils
    leave no direction that is free of it.
    """
    measured, height = np.flatnonzero(lines), spectrum.shape[-2]
    kspace = fft(take_lines(spectrum, measured), dim=-2, norm="ortho")[0]
    power = kspace.abs().square().mean(dim=0)
    outer = power[3 * height // 8 : 5 * height // 8 + 1]
    corners = torch.cat([outer[:, :2], outer[:, -2:]]).mean()
    noise = min(float(corners), _weak_directions(kspace[..., torch.from_numpy(known[measured])]))
    by_line = np.interp(np.arange(len(lines)), measured, power.mean(dim=0).numpy())
    return noise / (by_line + 1e-30)


def _plane_noise_fractions(spectrum: Tensor, encoding: PlaneEncoding) -> NDArray:
    """The same for each sample, by the power of its ring."""
    power = np.fft.fftshift(spectrum[0].abs().square().mean(dim=0).numpy())
    by_ring = _ring_means(power, encoding.measured)
    center = take_block(spectrum, encoding.calibration_spans)[0]
    noise = min(float(np.quantile(by_ring[encoding.measured], 0.05)), _weak_directions(center))
    return noise / (by_ring + 1e-30)


def _weak_directions(center: Tensor) -> float:
    """The power along combinations of coils and neighbouring samples that hold little signal."""
    points = torch.cat([center.roll(shift, 1) for shift in range(_READOUT_POINTS)]).flatten(1)
    directions = torch.linalg.eigvalsh((points @ points.mH).to(torch.complex128)) / points.shape[1]
    return max(float(directions[len(directions) // 4]), 0)


def _ring_means(power: NDArray, chosen: Lines) -> NDArray:
    """At each sample, the mean of the ``chosen`` ones that are as far from the centre."""
    ring = rings(power.shape)
    counts, sums = np.bincount(ring[chosen]), np.bincount(ring[chosen], power[chosen])
    having = np.flatnonzero(counts)
    return np.interp(ring, having, sums[having] / counts[having])
