"""Centre lines from a separate reference scan, which may have another contrast."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import linalg

from napari_scndb.physics.masks import Lines

_TAPS = 5
_RIDGE = 1e-4


def add_center_lines(kspace: NDArray, lines: Lines, reference: NDArray, its_lines: Lines) -> None:
    """Fill the lines that only the reference has. Both are ``[coil, row, column]``.

    Lines of another contrast would paint ghosts into the image. Such a reference only teaches a
    GRAPPA kernel, which makes the lines from the scan's own.
    """
    missing = its_lines & ~lines
    factor = _common_factor(kspace[..., lines & its_lines], reference[..., lines & its_lines])
    if factor is not None:
        kspace[..., missing] = factor * reference[..., missing]
        return
    reference = reference[:, reference.any(axis=(0, 2))]
    reference = reference / np.abs(reference).max()
    own, taught = np.flatnonzero(lines), np.flatnonzero(its_lines)
    kernels: dict[tuple[int, ...], NDArray] = {}
    for line in np.flatnonzero(missing):
        place = np.searchsorted(own, line)
        offsets = own[max(place - 1, 0) : place + 1] - line
        if (key := tuple(offsets)) not in kernels:
            targets = taught[np.isin(taught[:, None] + offsets, taught).all(axis=1)]
            kernels[key] = _fit(reference, targets, offsets)
        kspace[..., line] = (_neighbours(kspace, np.array([line]), offsets) @ kernels[key]).T


def _common_factor(ours: NDArray, theirs: NDArray) -> complex | None:
    """What takes the reference's lines to the scan's, if then only noise tells them apart."""
    ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
    if not theirs.any() or not np.array_equal(ours.any(axis=(0, 2)), theirs.any(axis=(0, 2))):
        return None
    factor = complex(np.vdot(theirs, ours) / np.vdot(theirs, theirs))
    left = np.abs(ours - factor * theirs)[ours != 0] ** 2
    # Noise is level, and its mean power is 1.44 medians. An image peaks at the centre.
    is_noise = left.mean() < 2.5 * np.median(left)
    return factor if is_noise or left.sum() < 1e-6 * np.vdot(ours, ours).real else None


def _neighbours(kspace: NDArray, lines: NDArray, offsets: NDArray) -> NDArray:
    """``[row × line, coil × offset × tap]``: the samples around each one of these lines."""
    around = kspace[..., lines[:, None] + offsets]
    padded = np.pad(around, [(0, 0), (_TAPS // 2,) * 2, (0, 0), (0, 0)])
    windows = sliding_window_view(padded, _TAPS, axis=1)
    return windows.transpose(1, 2, 0, 3, 4).reshape(kspace.shape[1] * len(lines), -1)


def _fit(reference: NDArray, targets: NDArray, offsets: NDArray) -> NDArray:
    if not targets.size:
        raise ValueError("its reference scan has too few lines for the gaps")
    sources = _neighbours(reference, targets, offsets)
    wanted = reference[..., targets].reshape(len(reference), -1).T
    gram = (sources.conj().T @ sources).astype(np.complex128)
    gram += _RIDGE * gram.diagonal().real.mean() * np.eye(len(gram))
    return linalg.solve(gram, sources.conj().T @ wanted).astype(np.complex64)
