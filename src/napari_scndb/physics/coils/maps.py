"""Coil maps from the subspace that the calibration lines span, as in ESPIRiT, but row by row.

Unlike a blurred image of each coil, they do not suffer where the object's phase is steep.
"""

import numpy as np
import torch
from torch import Tensor

from napari_scndb.physics.coils.algebra import shifted_inverse
from napari_scndb.physics.coils.kernel import NearbyRows, take_lines, window_power
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.masks import Lines
from napari_scndb.physics.tensors import on_device

_MOST_TAPS = 6
# Directions with less than this fraction of the mean power count as outside the subspace.
SUBSPACE_THRESHOLD = 4e-3


def subspace_maps(spectrum: Tensor, known: Lines) -> Tensor:
    """Maps ``[batch, coil, row, column]`` of about unit length, from the run of lines ``known``.

    ``spectrum`` is that of :mod:`~napari_scndb.physics.coils.kernel`.
    """
    _, n_coils, height, width = spectrum.shape
    device = spectrum.device
    n_known = int(known.sum())
    n_taps = min(max(round(n_known / 2.6), 2), _MOST_TAPS, n_known)
    rows = NearbyRows(height, max(width / 48, 2.5), device)
    block = take_lines(spectrum.transpose(1, 2), np.flatnonzero(known))
    windows = block.unfold(-1, n_known - n_taps + 1, 1).flatten(2, 3)
    weight = window_power(block, n_taps, rows).rsqrt()
    covariance = rows.pooled(windows @ (windows * weight[:, :, None]).mH)
    mean = covariance.diagonal(dim1=-2, dim2=-1).real.mean(dim=-1)[..., None, None] + 1e-20
    outside = shifted_inverse(covariance / (SUBSPACE_THRESHOLD * mean), 1)

    # At each knot, how far a point with each set of coil weights lies outside the subspace.
    n_knots = min(max(width // 6, 16), 40)
    lags = np.subtract.outer(np.arange(n_taps), np.arange(n_taps))
    waves = np.exp(2j * np.pi * lags[..., None] * np.arange(n_knots) / n_knots).astype("F")
    outside = outside.unflatten(3, (n_coils, n_taps)).unflatten(2, (n_coils, n_taps))
    distance = torch.einsum("bnaicj,ijx->bnxac", outside, on_device(waves, device))
    nearness = shifted_inverse(distance, 1e-4)
    # Inverse iteration from one common vector, so that neighbouring knots agree in phase.
    common = covariance.sum(dim=1)[:, ::n_taps, ::n_taps]
    maps = torch.ones_like(common[..., :1])
    for matrix in (*[common] * 3, *[nearness] * 3):
        maps = matrix @ (maps if maps.ndim == matrix.ndim else maps[:, None, None])
        maps = maps * (coil_power(maps, dim=-2) + 1e-30).rsqrt()

    offset = np.arange(width) * n_knots / width - np.arange(n_knots)[:, None]
    across = np.maximum(1 - np.abs((offset + n_knots / 2) % n_knots - n_knots / 2), 0)
    maps = rows.interpolated(maps[..., 0]).permute(0, 3, 1, 2).contiguous()
    return maps @ on_device(across.astype("F"), device)
