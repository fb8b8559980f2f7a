"""Fewer, virtual coils, chosen row by row (Zhang et al., 2013). Each row sees only nearby coils."""

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft, fft2

from napari_scndb.physics.coils.algebra import eigenvectors, orthonormal
from napari_scndb.physics.coils.kernel import NearbyRows, take_lines
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.masks import Lines
from napari_scndb.physics.tensors import on_device


def compress_coils(
    coil_images: Tensor, lines: Lines, full_lines: Lines, n_kept: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The strongest ``n_kept`` virtual coils, the sum of squares of the others, and the basis.

    The change of coils is unitary, so the first two hold all that was measured. The others are
    nearly all noise, and their sum includes the noise that the missing lines would have added.
    """
    _, _, height, width = coil_images.shape
    by_row = coil_images.transpose(1, 2)
    rows = NearbyRows(height, max(height / 24, 2), coil_images.device)
    covariance = rows.pooled(by_row @ by_row.mH)
    whole = covariance.mean(dim=1, keepdim=True)
    # Rows of air borrow the whole slice's coils.
    local = eigenvectors(covariance + 1e-3 * whole)[..., -n_kept:]
    # Neighbouring rows must agree on the virtual coils, so each knot's turn towards the last's.
    aligned = [local[:, 0]]
    for basis in local.unbind(dim=1)[1:]:
        aligned.append(basis @ orthonormal(basis.mH @ aligned[-1]))
    basis = orthonormal(rows.interpolated(torch.stack(aligned, dim=1)))
    kept = basis.mH @ by_row
    rest = (by_row - basis @ kept).transpose(1, 2)

    measured = np.flatnonzero(lines)
    outer = measured[np.argsort(np.abs(measured - width // 2))[len(measured) // 2 :]]
    some_rows = take_lines(fft(rest[:, :, :: max(height // 32, 1)], norm="forward"), outer)
    noise = coil_power(some_rows).mean(dim=-1).median(dim=-1).values
    noise = noise * int((full_lines & ~lines).sum())
    return kept.transpose(1, 2).contiguous(), coil_power(rest) + noise[..., None, None], basis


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
