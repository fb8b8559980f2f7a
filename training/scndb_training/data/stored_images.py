"""What a scanner makes of noisy coil images before it stores them.

Coil images are ``[batch, coil, row, column]`` tensors, with phase encoding along the rows' length.
"""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from napari_scndb.data.scan import acquire
from napari_scndb.data.volume import Volume
from napari_scndb.physics.coils.kernel import Calibration, NearbyRows, ReadoutPoints
from napari_scndb.physics.coils.maps import subspace_maps
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.fourier import keep_lines
from napari_scndb.physics.masks import Lines, Mask, calibration_lines, center_block
from napari_scndb.physics.simulate import with_noise

_READOUT_POINTS, _LOWEST_WHOLE_SLICE = 5, 64
CLINIC_NOISE = 0.06
"""What :func:`clinic_image` is given wherever the denoiser is scored on added noise."""


def grappa_images(coils: Tensor, lines: Lines, regularisation: float) -> Tensor:
    """A vendor's GRAPPA, with one weak regularisation for all gaps, which leaves it noisy."""
    height = coils.shape[-2]
    rows: NearbyRows | ReadoutPoints = NearbyRows(height, height / 3, coils.device)
    if height >= _LOWEST_WHOLE_SLICE:
        rows = ReadoutPoints(height, _READOUT_POINTS, coils.device)
    spectrum = torch.fft.fft(keep_lines(coils, torch.from_numpy(lines)))
    kernel = Calibration(spectrum, lines, calibration_lines(lines), rows, 1).kernel(regularisation)
    return torch.fft.ifft(spectrum + kernel(spectrum))


def sense_image(coils: Tensor, maps: Tensor, rate: int, regularisation: float) -> Tensor:
    """``[batch, 1, row, column]`` from every ``rate``-th line. ``rate`` must divide the width."""
    folded = coils.unflatten(-1, (rate, -1)).sum(dim=-2).permute(0, 2, 3, 1)[..., None]
    system = maps.unflatten(-1, (rate, -1)).permute(0, 2, 4, 1, 3)
    gram = system.mH @ system + regularisation * torch.eye(rate)
    pixels = torch.linalg.solve_ex(gram, system.mH @ folded)[0] * (1 + regularisation)
    return pixels[..., 0].mT.flatten(-2)[:, None]


def unfolded(coils: Tensor, rate: int, rng: Generator) -> Tensor:
    """Complex images after parallel imaging: GRAPPA's coils, or one combined image."""
    width = coils.shape[-1]
    n_center = min(int(rng.choice([16, 24, 24, 24, 32])), width // 3)
    regularisation = float(np.exp(rng.uniform(np.log(3e-4), np.log(2e-2))))
    is_combined = coils.shape[1] > 1 and rng.random() < 0.25
    if is_combined and width % rate == 0:
        maps = subspace_maps(torch.fft.fft(coils), center_block(width, n_center))
        return sense_image(coils, maps * coil_power(maps).rsqrt(), rate, regularisation)
    if rate == 1:
        return coils
    return grappa_images(
        coils, Mask("regular", rate, center_lines=n_center).lines(width), regularisation
    )


def scanner_window(shape: tuple[int, ...], rng: Generator) -> NDArray[np.float32]:
    """Over uncentred k-space: interpolation, reduced resolution, partial Fourier and filters."""
    window = np.ones(shape, np.float32)
    covered = rng.choice([1, 1, 1, 1, rng.uniform(0.45, 0.9), 0.5])
    places = []
    for axis, size in enumerate(shape):
        own = covered * (rng.uniform(0.5, 0.9) if rng.random() < 0.12 else 1)
        place = np.expand_dims(2 * fft.fftfreq(size) / own, 1 - axis)
        first = rng.choice([0.5, 0.5, 0.75]) if rng.random() < 0.08 else 1
        window *= (np.abs(place) <= 1) & (place * rng.choice([1, -1]) >= -first)
        places.append(place)
    if rng.random() < 0.3:
        radius = np.hypot(*places) / rng.uniform(0.7, 1.1)
        window /= 1 + radius ** int(rng.choice([2, 4, 8, 16]))
    return window


def stored(images: Tensor, window: NDArray) -> Tensor:
    """The magnitude, ``[batch, 1, row, column]``, under the scanner's ``window``."""
    if not (window == 1).all():
        images = torch.fft.ifft2(torch.fft.fft2(images) * torch.from_numpy(window))
    return coil_power(images).sqrt()


def clinic_image(volume: Volume, rate: int, noise: float, seed: int, index: int = 0) -> NDArray:
    """A stand-in for a clinic's DICOM slice: GRAPPA's magnitude, with 24 calibration lines.

    ``noise`` is added first. It is the RMS over all coils, as a fraction of the slice's 99th
    percentile. A single coil cannot be unfolded, and keeps all its lines.
    """
    scan = acquire(volume, Mask("regular", rate, seed=seed))
    peak = np.percentile(volume.image[index], 99) or 1
    images = with_noise(scan.coil_images(index) / peak, noise, np.random.default_rng(seed))
    coils = torch.from_numpy(images.astype(np.complex64))[None]
    if rate > 1 and len(images) > 1:
        assert scan.sampling
        coils = grappa_images(coils, scan.sampling.measured[index], 1e-3)
    return scan.to_volume_frame(coil_power(coils).sqrt()[0, 0].numpy() * np.float32(peak))
