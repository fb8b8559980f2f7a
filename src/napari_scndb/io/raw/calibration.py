"""Centre lines from a separate reference scan, which may have another contrast."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import linalg

from napari_scndb.io.raw.kspace import Kspace
from napari_scndb.io.raw.scanner.grid import Planes
from napari_scndb.io.reading import reading
from napari_scndb.physics.masks import Lines

_TAPS = 5
_RIDGE = 1e-4
_POOR_FIT = 0.2
_JUDGED_ROWS = 32


def reference_readouts(image: NDArray, own: NDArray, borrowed: NDArray) -> tuple[NDArray, bool]:
    """The reference readouts on the image's lines, and whether they are a scan of their own."""
    is_own = own["is_reference"].any()
    reference = own[own["is_reference"]] if is_own else borrowed
    fits = np.isin(reference["slice"], image["slice"]) & (reference["coils"] == image["coils"][0])
    reference = reference[fits]
    extra = reference[~reference["is_image"]]
    if not reference.size or (is_own and not extra.size):
        return reference[:0], False
    shares_lines = np.isin(extra["line"], image["line"]).any()
    is_thinner = np.ptp(reference["partition"]) < np.ptp(image["partition"])
    if is_own and not shares_lines and not is_thinner:
        return reference, False

    # A separate scan may count its lines from its own first one.
    center = image["center_line"].max() or (image["line"].max() + 1) // 2
    lines = reference["line"]
    if (own_center := reference["center_line"].max()) and image["center_line"].any():
        lines += center - own_center
    if not lines.min() <= center <= lines.max():
        lines += center - (lines.min() + lines.max() + 1) // 2
    reference = reference[lines >= 0]
    if not np.ptp(image["partition"]) or np.ptp(reference["partition"]):
        return reference, not np.isin(reference["line"], image["line"]).all()
    return reference[:0], False


def calibrated(kspace: Kspace, reference: Planes) -> Kspace:
    assert kspace.listed is not None and kspace.glimpse
    lines, index = reference.lines(), kspace.shape[0] // 2
    middle = reference.grid.center_row
    rows = slice(max(middle - _JUDGED_ROWS // 2, 0), middle + _JUDGED_ROWS // 2)
    values, its_values = kspace.glimpse(index)[:, rows], reference.glimpse(index)[:, rows]
    note = "the centre lines are filled in from a separate reference scan"
    if add_center_lines(values, kspace.listed[index], its_values, lines[index]) > _POOR_FIT:
        note += "; the coils differ too little to do that well, so expect ghosts"
    return replace(
        kspace,
        read=partial(_read_calibrated, kspace, reference, lines),
        glimpse=partial(_glimpse_calibrated, kspace, reference),
        listed=kspace.listed | lines,
        notes=(*kspace.notes, note),
    )


def _read_calibrated(kspace: Kspace, reference: Planes, lines: NDArray, index: int) -> NDArray:
    assert kspace.listed is not None
    values, its_values = kspace.read(index), reference.read(index)
    with reading(kspace.path, "a scan that can be calibrated"):
        add_center_lines(values, kspace.listed[index], its_values, lines[index])
    return values


def _glimpse_calibrated(kspace: Kspace, reference: Planes, index: int) -> NDArray:
    assert kspace.glimpse
    values = kspace.glimpse(index)
    return np.where(values.any(axis=(0, 1)), values, reference.glimpse(index))


def add_center_lines(kspace: NDArray, lines: Lines, reference: NDArray, its_lines: Lines) -> float:
    """Fill the lines that only the reference has. Both are ``[coil, row, column]``.

    Lines of another contrast would paint ghosts into the image. Such a reference teaches a GRAPPA
    kernel instead, which makes the lines from the scan's own. The way with the smaller relative
    error is taken, and that error is returned.
    """
    missing, shared = its_lines & ~lines, its_lines & lines
    if not (missing.any() and kspace.any() and reference.any()):
        return 0
    factor, error, is_noise = _match(kspace[..., shared], reference[..., shared])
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
    gram += _RIDGE * gram.diagonal().real.mean() * np.eye(len(gram))
    kernel = linalg.solve(gram, sources.conj().T @ wanted).astype(np.complex64)
    return kernel, float(np.linalg.norm(sources @ kernel - wanted) / np.linalg.norm(wanted))
