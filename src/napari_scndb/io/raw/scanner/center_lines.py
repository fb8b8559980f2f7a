"""Fills the gaps at the centre of k-space from a reference, which may have another contrast."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import linalg

from napari_scndb.physics.masks import Lines

_TAPS = 5
_REGULARISATION = 1e-4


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
    factor, error, is_noise = _match(kspace[..., common], reference[..., common])
    filled = factor * reference[..., missing]
    if not is_noise:
        made, made_error = _by_kernel(kspace, lines, reference, its_lines)
        if made_error < error:
            filled, error = made, made_error
    kspace[..., missing] = filled
    return error


def _match(ours: NDArray, theirs: NDArray) -> tuple[complex, float, bool]:
    """The factor from the reference's lines to the scan's, its error, and whether that is noise."""
    ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
    if not (ours.any() and theirs.any()):
        return 1, np.inf, False
    factor = complex(np.vdot(theirs, ours) / np.vdot(theirs, theirs))
    # The factor fits the strongest line in any case, so the others judge it.
    judged = np.argsort(-np.square(np.abs(ours)).sum(axis=(0, 1)))[int(ours.shape[-1] > 1) :]
    by_row = np.square(np.abs(ours - factor * theirs))[..., judged].sum(axis=(0, 2))
    error = float(np.sqrt(by_row.sum()) / (np.linalg.norm(ours[..., judged]) or 1))
    # Noise is level along the readout, and an image peaks.
    return factor, error, bool(error < 1e-3 or by_row.max() < 3 * np.median(by_row))


def _by_kernel(
    kspace: NDArray, lines: Lines, reference: NDArray, its_lines: Lines
) -> tuple[NDArray, float]:
    """The methods' own kernel needs torch, which opening a file does not load."""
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
    gram = (sources.conj().T @ sources).astype(np.complex128)
    gram += _REGULARISATION * gram.diagonal().real.mean() * np.eye(len(gram))
    kernel = linalg.solve(gram, sources.conj().T @ wanted).astype(np.complex64)
    return kernel, float(np.linalg.norm(sources @ kernel - wanted) / np.linalg.norm(wanted))
