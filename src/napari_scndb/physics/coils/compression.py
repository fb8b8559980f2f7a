"""Fewer, virtual coils, chosen row by row (Zhang et al., 2013). Each row sees only nearby coils."""

from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import fft, fft2

from napari_scndb.physics.coils.algebra import eigenvectors, made_orthonormal, orthonormal
from napari_scndb.physics.coils.kernel import NearbyRows, take_lines
from napari_scndb.physics.coils.power import coil_power, large_coil_power, power_of
from napari_scndb.physics.masks import Lines
from napari_scndb.physics.tensors import on_device

# In units of the noise's power. On val, leaving out weaker coils costs about 0.1 dB at most.
_LEAST_SIGNAL = 30
_N_BANDS, _ROWS_OF_A_BAND = 8, 6


def compress_coils(
    coil_images: Tensor, lines: Lines, full_lines: Lines, n_kept: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The strongest ``n_kept`` virtual coils, the sum of squares of the others, and the basis.

    The change of coils is unitary, so the first two hold all that was measured. The others are
    nearly all noise, and their sum includes the noise that the missing lines would have added.
    """
    height = coil_images.shape[2]
    by_row = coil_images.transpose(1, 2)
    rows = NearbyRows(height, max(height / 24, 2), coil_images.device)
    covariance = rows.pooled(by_row @ by_row.mH)
    whole = covariance.mean(dim=1, keepdim=True)
    # Rows of air borrow the whole slice's coils.
    local = eigenvectors(covariance + 1e-3 * whole)[..., -n_kept:]
    # Neighbouring rows must agree on the virtual coils, so each knot's turn towards the last's.
    turns = orthonormal(local[:, 1:].mH @ local[:, :-1]).unbind(dim=1)
    whole_turns = torch.stack([*accumulate(turns, lambda earlier, own: own @ earlier)], dim=1)
    aligned = torch.cat([local[:, :1], local[:, 1:] @ whole_turns], dim=1)
    basis = made_orthonormal(rows.interpolated(aligned))
    kept = basis.mH @ by_row

    some = slice(None, None, max(height // 32, 1))
    rest = (by_row[:, some] - basis[:, some] @ kept[:, some]).transpose(1, 2)
    rest = take_lines(fft(rest, norm="forward"), _outer_half(lines))
    noise = coil_power(rest).mean(dim=-1).median(dim=-1).values
    noise = noise * int((full_lines & ~lines).sum())
    kept = kept.transpose(1, 2).contiguous()
    rest_power = (large_coil_power(coil_images) - large_coil_power(kept)).clamp_(min=0)
    return kept, rest_power + noise[..., None, None], basis


def n_needed_coils(coil_images: NDArray, lines: Lines, most: int) -> int:
    """How many virtual coils of ``[coil, row, column]`` to keep, up to ``most``.

    Unfolding needs more coils than the rate, and gains from any that stand well above the noise.
    """
    height, measured = coil_images.shape[1], np.flatnonzero(lines)
    some_rows = np.linspace(0, height - 1, _N_BANDS * _ROWS_OF_A_BAND).round().astype(int)
    samples = coil_images[:, some_rows]
    # In the scan's own units, squares can overflow or vanish.
    samples = samples / (np.abs(samples).max() or 1)
    spectrum = take_lines(fft(torch.from_numpy(samples)), measured)
    bands = spectrum.unflatten(1, (_N_BANDS, -1)).transpose(0, 1).flatten(2)
    virtual = eigenvectors(bands @ bands.mH).mH @ bands
    power = power_of(virtual).unflatten(2, (_ROWS_OF_A_BAND, -1)).mean(dim=(0, 2))
    noise = power[:-most, np.isin(measured, _outer_half(lines))].mean(dim=1).median()
    n_clear = int((power[-most:].mean(dim=1) > _LEAST_SIGNAL * noise).sum())
    return min(max(n_clear, round(len(lines) / len(measured)) + 2), most)


def _outer_half(lines: Lines) -> NDArray:
    """Of the measured lines: those with the least signal."""
    measured = np.flatnonzero(lines)
    return measured[np.argsort(np.abs(measured - len(lines) // 2))[len(measured) // 2 :]]


def compress_plane(
    coil_images: Tensor, measured: Lines, full_lines: Lines, n_kept: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The same under a 2-D mask, where all pixels alias together and so share one basis."""
    samples = coil_images.flatten(2)
    basis = eigenvectors(samples @ samples.mH)[..., -n_kept:]
    kept = basis.mH @ samples
    rest = (samples - basis @ kept).view_as(coil_images)
    places = on_device(np.flatnonzero(np.fft.ifftshift(measured)), rest.device)
    noise = coil_power(fft2(rest, norm="forward")).flatten(2)[..., places].median(dim=-1).values
    noise = noise * int((full_lines & ~measured).sum())
    kept = kept.unflatten(2, coil_images.shape[2:])
    return kept, coil_power(rest) + noise[..., None, None], basis[:, None]


def expand_coils(restored: Tensor, measured: Tensor, basis: Tensor) -> Tensor:
    """Restored virtual coils, back in ``measured``'s own. What was left out stays as measured."""
    by_row = measured.transpose(1, 2)
    return (by_row + basis @ (restored.transpose(1, 2) - basis.mH @ by_row)).transpose(1, 2)
