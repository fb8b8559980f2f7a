"""Fills the gaps at the centre of k-space from a reference, which may have another contrast."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from napari_scndb.io.raw.reference_fit import fitted_kernel, matching_factor
from napari_scndb.physics.masks import Lines

_TAPS = 5


def add_center_lines(
    kspace: NDArray, lines: Lines, reference: NDArray, its_lines: Lines, may_copy: bool
) -> float:
    """Fill the lines that only the reference has. Both are ``[coil, row, column]``.

    Lines of another contrast would paint ghosts into the image. Such a reference teaches a GRAPPA
    kernel instead, which makes the lines from the scan's own. The way with the smaller relative
    error is taken, and that error is returned.
    """
    missing, common = its_lines & ~lines, its_lines & lines
    if not (missing.any() and kspace.any() and reference.any()):
        return 0
    if not may_copy:
        kspace[..., missing], error = _by_kernel(kspace, lines, reference, its_lines)
        return error
    factor, error, is_noise = matching_factor(kspace[..., common], reference[..., common])
    filled = factor * reference[..., missing]
    if not is_noise:
        made, made_error = _by_kernel(kspace, lines, reference, its_lines)
        if made_error < error:
            filled, error = made, made_error
    kspace[..., missing] = filled
    return error


def _by_kernel(
    kspace: NDArray, lines: Lines, reference: NDArray, its_lines: Lines
) -> tuple[NDArray, float]:
    reference = reference[:, reference.any(axis=(0, 2))] / np.abs(reference).max()
    own, taught = np.flatnonzero(lines), np.flatnonzero(its_lines)
    kernels: dict[tuple[int, ...], tuple[NDArray, float]] = {}
    made = []
    for line in np.flatnonzero(its_lines & ~lines):
        place = np.searchsorted(own, line)
        offsets = own[max(place - 1, 0) : place + 1] - line
        if (key := tuple(offsets)) not in kernels:
            targets = taught[np.isin(taught[:, None] + offsets, taught).all(axis=1)]
            kernels[key] = _fit(reference, targets, offsets)
        made.append(_neighbours(kspace, np.array([line]), offsets) @ kernels[key][0])
    return np.transpose(made), max(error for _, error in kernels.values())


def _neighbours(kspace: NDArray, lines: NDArray, offsets: NDArray) -> NDArray:
    """``[row × line, coil × offset × tap]``: the samples around each one of these lines."""
    around = kspace[..., lines[:, None] + offsets]
    padded = np.pad(around, [(0, 0), (_TAPS // 2,) * 2, (0, 0), (0, 0)])
    windows = sliding_window_view(padded, _TAPS, axis=1)
    return windows.transpose(1, 2, 0, 3, 4).reshape(kspace.shape[1] * len(lines), -1)


def _fit(reference: NDArray, targets: NDArray, offsets: NDArray) -> tuple[NDArray, float]:
    if not targets.size:
        raise ValueError("its reference scan has too few lines for the gaps")
    sources = _neighbours(reference, targets, offsets)
    wanted = reference[..., targets].reshape(len(reference), -1).T
    return fitted_kernel(sources, wanted)
