r"""The contourlet transform, shared by the network (CDEM) and the viewer.

Each level splits the spectrum with smooth windows into a low-pass disc, which is halved and split
again, and a ring, which is cut into directional wedges. The windows' squares sum to one, so the
transform is a tight frame: its adjoint is its inverse, at any size.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import fft2, ifft2

from napari_scndb.errors import InputError
from napari_scndb.physics.tensors import on_device

N_LEVELS = 3
N_DIRECTIONS = 8


@dataclass(frozen=True)
class Subbands:
    """An image's contourlet coefficients, in the image's units.

    Attributes
    ----------
    bands
        One ``[..., direction, row, column]`` tensor per level, finest first. Level 0 has the
        image's size and each next level half of it, rounded up. The first half of the directions
        holds vertical detail and the second half horizontal.
    lowpass
        What the last level leaves, ``[..., row, column]``.
    """

    bands: list[Tensor]
    lowpass: Tensor


def contourlet(
    image: Tensor | NDArray, levels: int = N_LEVELS, directions: int = N_DIRECTIONS
) -> Subbands:
    """Decompose a real ``[..., row, column]`` image.

    Examples
    --------
    >>> [tuple(band.shape) for band in contourlet(np.ones((15, 32))).bands]
    [(8, 15, 32), (8, 8, 16), (8, 4, 8)]
    """
    pixels = image if isinstance(image, Tensor) else torch.from_numpy(np.array(image))
    if pixels.ndim < 2 or pixels.is_complex():
        raise InputError("the contourlet transform needs a real image with rows and columns")
    if levels < 1 or directions < 2 or directions % 2:
        raise InputError("the contourlet transform needs a level and an even number of directions")
    spectrum = fft2(pixels if pixels.dtype == torch.float64 else pixels.float(), norm="forward")
    bands = []
    for _ in range(levels):
        low, wedges = _windows_like(spectrum, directions)
        # Each band is real, so one complex transform gives two.
        pairs = ifft2(spectrum[..., None, :, :] * torch.complex(*wedges.chunk(2)), norm="forward")
        bands.append(torch.cat([pairs.real, pairs.imag], dim=-3))
        rows, columns = _kept_frequencies(spectrum)
        spectrum = (spectrum * low)[..., rows, columns]
    return Subbands(bands, ifft2(spectrum, norm="forward").real)


def inverse_contourlet(subbands: Subbands) -> Tensor:
    """The image that :func:`contourlet` decomposed."""
    spectrum = fft2(subbands.lowpass, norm="forward")
    for band in reversed(subbands.bands):
        detail = fft2(band, norm="forward")
        low, wedges = _windows_like(detail, band.shape[-3])
        coarse = torch.zeros_like(detail[..., 0, :, :])
        rows, columns = _kept_frequencies(coarse)
        coarse[..., rows, columns] = spectrum
        spectrum = coarse * low + (detail * wedges).sum(dim=-3)
    return ifft2(spectrum, norm="forward").real


def frequency_response(shape: tuple[int, int], level: int, direction: int) -> NDArray:
    """One subband's gain over the centred spectrum of an image of this shape."""
    impulse = np.zeros(shape)
    impulse[0, 0] = 1
    subbands = contourlet(impulse)
    kept = subbands.bands[level][direction].clone()
    for part in (*subbands.bands, subbands.lowpass):
        part.zero_()
    subbands.bands[level][direction] = kept
    return np.sqrt(np.abs(np.fft.fftshift(np.fft.fft2(inverse_contourlet(subbands).numpy()))))


def direction_vectors(directions: int = N_DIRECTIONS) -> NDArray:
    """``[direction, 2]``: the unit frequency, down and across, at the middle of each wedge."""
    angles = np.pi * ((np.arange(directions) + 1 / 2) / directions - 1 / 4)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _kept_frequencies(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """Indices of the half-size spectrum within ``spectrum``."""

    def kept(size: int) -> Tensor:
        half = (size + 1) // 2
        index = torch.arange(half, device=spectrum.device)
        return torch.where(index < (half + 1) // 2, index, index + size - half)

    return kept(spectrum.shape[-2])[:, None], kept(spectrum.shape[-1])[None, :]


def _windows_like(spectrum: Tensor, directions: int) -> tuple[Tensor, Tensor]:
    precision = np.float64 if spectrum.dtype == torch.complex128 else np.float32
    low, wedges = _windows(spectrum.shape[-2], spectrum.shape[-1], directions, precision)
    return on_device(low, spectrum.device), on_device(wedges, spectrum.device)


@lru_cache(maxsize=64)
def _windows(height: int, width: int, directions: int, dtype: type) -> tuple[NDArray, NDArray]:
    """The low-pass window and the wedges, over the uncentred spectrum."""
    down, across = np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)[None, :]
    # Zero from a quarter cycle per pixel on, so that halving loses nothing.
    low_power = _fade((np.hypot(down, across) - 1 / 8) * 8)
    # Vertical detail varies along the rows: angles from -45° to 45° come first.
    position = (np.arctan2(down, across) / np.pi + 1 / 4) * directions - 1 / 2
    offset = position - np.arange(directions)[:, None, None]
    wedge_power = _fade(np.abs((offset + directions / 2) % directions - directions / 2))
    # On even sizes the Nyquist lines are their own mirror; without this a band turns complex.
    mirrored = np.roll(wedge_power[:, ::-1, ::-1], (1, 1), axis=(1, 2))
    wedge_power = (wedge_power + mirrored) / 2 * (1 - low_power)
    return np.sqrt(low_power).astype(dtype), np.sqrt(wedge_power).astype(dtype)


def _fade(distance: NDArray) -> NDArray:
    """1 up to distance 0 and 0 from distance 1, with ``fade(d) + fade(1 - d) = 1``."""
    return (1 + np.cos(np.pi * np.clip(distance, 0, 1))) / 2
