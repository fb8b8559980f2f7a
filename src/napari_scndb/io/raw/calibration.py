"""Centre lines from a separate reference scan, which may have another contrast."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import linalg

from napari_scndb.io.raw.grid import Planes
from napari_scndb.io.raw.kspace import Kspace
from napari_scndb.io.reading import reading
from napari_scndb.physics.masks import Lines

_TAPS = 5
_RIDGE = 1e-4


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
    assert kspace.listed is not None
    lines = reference.lines()
    return replace(
        kspace,
        read=partial(_read_calibrated, kspace, reference, lines),
        glimpse=partial(_glimpse_calibrated, kspace, reference),
        listed=kspace.listed | lines,
        notes=(*kspace.notes, "the centre lines are filled in from a separate reference scan"),
    )


def _read_calibrated(kspace: Kspace, reference: Planes, lines: NDArray, index: int) -> NDArray:
    assert kspace.listed is not None
    values, its_values = kspace.read(index), reference.read(index)
    if values.any() and its_values.any():
        with reading(kspace.path, "a scan that can be calibrated"):
            add_center_lines(values, kspace.listed[index], its_values, lines[index])
    return values


def _glimpse_calibrated(kspace: Kspace, reference: Planes, index: int) -> NDArray:
    assert kspace.glimpse
    values = kspace.glimpse(index)
    return np.where(values.any(axis=(0, 1)), values, reference.glimpse(index))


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
