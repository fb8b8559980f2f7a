"""GRAPPA (Griswold et al., 2002), regularised by each line's signal-to-noise ratio."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import fft, ifft

from napari_scndb.data.scan import Acquisition
from napari_scndb.errors import InputError
from napari_scndb.methods.method import CannotCalibrate, SliceMethod
from napari_scndb.physics.coils.kernel import Calibration, Kernel, ReadoutPoints, take_lines
from napari_scndb.physics.fourier import keep_lines, to_kspace
from napari_scndb.physics.line_power import interpolated_power, line_power
from napari_scndb.physics.masks import Lines, calibration_lines

_READOUT_POINTS = 5
_NOISE_REPLICAS = 16
_FEWEST_COILS = 3
# Of the power that the gaps should have. Kernels that gain over 1 dB stay below it on the corpus.
_MOST_EXCESS = 0.3
_MAY_LOSE = "so the result may be worse than the zero-filled image"


@dataclass(frozen=True)
class Grappa(SliceMethod):
    regularisation: float = 0.25
    """Multiplies the fraction of noise in the lines beside a gap, to the power 1.5."""

    title = "GRAPPA"
    fewest_calibration_lines = 3

    def __post_init__(self) -> None:
        if not 0 <= self.regularisation <= 100:
            raise InputError(
                f"GRAPPA's regularisation must be from 0 to 100, not {self.regularisation:g}"
            )

    def restore_slice(self, acquisition: Acquisition) -> NDArray[np.complex64]:
        coils, _ = self._completed(acquisition)
        return coils.numpy() * acquisition.zero_filled.max()

    def slice_cautions(self, acquisition: Acquisition, coil_images: NDArray) -> Iterator[str]:
        lines, full_lines = acquisition.mask, acquisition.full_lines
        assert lines is not None and full_lines is not None
        skipped = full_lines & ~lines
        if not skipped.any():
            return
        power = line_power(to_kspace(coil_images))
        expected = interpolated_power(power, lines)[skipped]
        if len(coil_images) < _FEWEST_COILS:
            yield f"GRAPPA unfolds little with so few coils, {_MAY_LOSE}"
        elif np.maximum(power[skipped] - expected, 0).sum() > _MOST_EXCESS * expected.sum():
            yield f"GRAPPA made lines with more power than their neighbours have, {_MAY_LOSE}"

    def noise_amplification(self, acquisition: Acquisition) -> NDArray[np.float32]:
        """The g-factor at each pixel, for equal and independent noise in the coils.

        It is the noise in the image over that of a full scan, divided by the root of the true
        rate. Regularisation and empty gaps can bring it below one.
        """
        lines, full_lines = acquisition.mask, acquisition.full_lines
        assert lines is not None and full_lines is not None
        if not acquisition.zero_filled.any():
            return np.zeros_like(acquisition.zero_filled)
        coils, kernel = self._completed(acquisition)
        direction = (coils / (torch.linalg.vector_norm(coils, dim=0) + 1e-12)).conj()
        generator, power = torch.Generator().manual_seed(0), torch.zeros(coils.shape[1:])
        for _ in range(_NOISE_REPLICAS):
            noise = torch.randn(coils.shape, dtype=coils.dtype, generator=generator)
            spectrum = fft(keep_lines(noise, torch.tensor(lines)))[None]
            power += (direction * ifft(spectrum + kernel(spectrum))[0]).sum(dim=0).abs().square()
        pooled = torch.nn.functional.avg_pool2d(power[None], 5, 1, 2, count_include_pad=False)[0]
        return (
            (pooled * float(lines.mean() / full_lines.mean() ** 2) / _NOISE_REPLICAS).sqrt().numpy()
        )

    def _completed(self, acquisition: Acquisition) -> tuple[Tensor, Kernel]:
        """The coil images, over the zero-filled image's peak, and the kernel that filled them."""
        measured, lines = acquisition.coil_images, acquisition.mask
        assert measured is not None and lines is not None
        spectrum = fft(torch.from_numpy(measured / acquisition.zero_filled.max()))[None]
        known = calibration_lines(lines)
        if not known.any():
            raise CannotCalibrate("GRAPPA cannot calibrate: a slice lacks the centre of k-space")
        rows = ReadoutPoints(measured.shape[-2], _READOUT_POINTS, spectrum.device)
        strengths = np.maximum(
            self.regularisation * _noise_fractions(spectrum, lines, known) ** 1.5, 1e-5
        )
        # Few distinct strengths keep the solves few.
        kernel = Calibration(spectrum, lines, known, rows, fewest_positions=1).kernel(
            3 ** np.round(np.emath.logn(3, strengths))
        )
        return ifft(spectrum + kernel(spectrum))[0], kernel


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
    center = kspace[..., torch.from_numpy(known[measured])]
    points = torch.cat([center.roll(shift, 1) for shift in range(_READOUT_POINTS)]).flatten(1)
    directions = torch.linalg.eigvalsh((points @ points.mH).to(torch.complex128)) / points.shape[1]
    noise = min(float(corners), float(directions[len(directions) // 4]))
    by_line = np.interp(np.arange(len(lines)), measured, power.mean(dim=0).numpy())
    return max(noise, 0) / (by_line + 1e-30)
