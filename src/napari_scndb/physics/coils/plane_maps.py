"""Coil maps from the calibration block of a 2-D mask, as in ESPIRiT (Uecker et al., 2014).

Spectra are ``[batch, coil, row, column]`` in the order of ``torch.fft.fft2``.
"""

import numpy as np
import torch
from torch import Tensor

from napari_scndb.physics.coils.algebra import shifted_inverse
from napari_scndb.physics.coils.maps import SUBSPACE_THRESHOLD
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.tensors import on_device

_MOST_TAPS, _N_KNOTS = 5, 32
# ESPIRiT's second eigenvalue must be this near to one for the second set to count at all.
_FURTHEST_SECOND = 0.15


def take_block(spectrum: Tensor, spans: tuple[slice, ...]) -> Tensor:
    """This rectangle, whose rows and columns are numbered as in centred k-space."""
    for dim, span in zip((-2, -1), spans, strict=True):
        size = spectrum.shape[dim]
        places = torch.arange(span.start, span.stop, device=spectrum.device)
        spectrum = spectrum.index_select(dim, (places - size // 2) % size)
    return spectrum


def balanced(windows: Tensor) -> Tensor:
    """``[batch, value, position]`` with a mean power of one at each position.

    Otherwise the few strong samples at the very centre would decide a fit alone.
    """
    power = coil_power(windows) / windows.shape[1]
    return windows * (power + 1e-12 * power.amax(dim=2, keepdim=True) + 1e-30).rsqrt()


def plane_maps(block: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """Two sets, each ``[batch, coil, *shape]`` with a smooth but arbitrary phase.

    The first has unit length. The second is zero except where one does not suffice: where anatomy
    folds in, or touches the edge of the field of view and so meets the other side's coils.
    """
    n_coils, device = block.shape[1], block.device
    n_taps = min(max(round(min(block.shape[-2:]) / 4), 2), _MOST_TAPS)
    windows = block.unfold(2, n_taps, 1).unfold(3, n_taps, 1).permute(0, 1, 4, 5, 2, 3)
    windows = balanced(windows.flatten(4).flatten(1, 3))
    covariance = windows @ windows.mH / windows.shape[-1]
    outside = shifted_inverse(covariance / SUBSPACE_THRESHOLD, 1)

    # At each knot, how far a point with each set of coil weights lies outside the subspace.
    lags = np.subtract.outer(np.arange(n_taps), np.arange(n_taps))
    phases = np.exp(2j * np.pi * lags[..., None] * np.arange(_N_KNOTS) / _N_KNOTS) / n_taps
    waves = on_device(phases.astype("F"), device)
    outside = outside.view(-1, *(n_coils, n_taps, n_taps) * 2)
    by_row = torch.einsum("baikcjl,ijy->byackl", outside, waves)
    distance = torch.einsum("byackl,klx->byxac", by_row, waves)
    nearness = shifted_inverse(distance, 1e-4)

    # Inverse iteration from one vector that all knots have some of, so that they agree in phase.
    common = nearness.mean(dim=(1, 2), keepdim=True)
    first = torch.ones_like(common[..., :1])
    for matrix in (*[common] * 6, *[nearness] * 4):
        first = unit_length(matrix @ first, dim=-2)
    second = torch.ones_like(first)
    second[..., ::2, :] = -1
    for _ in range(4):
        second = nearness @ (second - first * (first.mH @ second))
        second = unit_length(second - first * (first.mH @ second), dim=-2)
    second = second * (1 - (second.mH @ distance @ second).real / _FURTHEST_SECOND).clamp(min=0)
    down, across = (_cubic(_N_KNOTS, size, device).to(first.dtype) for size in shape)
    first, second = (down @ own[..., 0].permute(0, 3, 1, 2) @ across.T for own in (first, second))
    return [unit_length(first), second]


def unit_length(maps: Tensor, dim: int = 1) -> Tensor:
    return maps * (coil_power(maps, dim) + 1e-30).rsqrt()


def _cubic(n_knots: int, size: int, device: torch.device) -> Tensor:
    """``[pixel, knot]``: Keys's interpolation between knots that lie on a circle."""
    pixels, knots = (torch.arange(count, device=device) for count in (size, n_knots))
    offset = pixels[:, None] * n_knots / size - knots
    x = ((offset + n_knots / 2) % n_knots - n_knots / 2).abs()
    near, far = 1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2
    return torch.where(x < 1, near, far * (x < 2))
