"""Finds a scan's calibration readouts, and joins a separate reference scan to its k-space."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.kspace import Kspace
from napari_scndb.io.raw.scanner.center_lines import add_center_lines
from napari_scndb.io.raw.scanner.grid import Planes
from napari_scndb.io.reading import reading
from napari_scndb.physics.masks import calibration_lines

_POOR_FIT = 0.2
_JUDGED_ROWS = 32
_FRAME_LINES = 24


def reference_readouts(image: NDArray, own: NDArray, borrowed: NDArray) -> tuple[NDArray, bool]:
    """The reference readouts on the image's lines, and whether they are a scan of their own."""
    is_own = own["is_reference"].any()
    reference = own[own["is_reference"]] if is_own else borrowed
    fits = np.isin(reference["slice"], image["slice"]) & (reference["coils"] == image["coils"][0])
    reference = reference[fits]
    extra = reference[~reference["is_image"]]
    if not reference.size or (is_own and not extra.size):
        return reference[:0], False
    repeats_lines = np.isin(extra["line"], image["line"]).any()
    is_thinner = np.ptp(reference["partition"]) < np.ptp(image["partition"])
    if is_own and not repeats_lines and not is_thinner:
        return reference, False

    # A separate scan may count its lines from its own first one.
    center = image["center_line"].max() or (image["line"].max() + 1) // 2
    lines = reference["line"]
    if (own_center := reference["center_line"].max()) and image["center_line"].any():
        lines += center - own_center
    if not lines.min() <= center <= lines.max():
        lines += center - (lines.min() + lines.max() + 1) // 2
    reference = reference[lines >= 0]
    is_flat = np.ptp(image["partition"]) and not np.ptp(reference["partition"])
    if is_flat or np.isin(reference["line"], image["line"]).all():
        return reference[:0], False
    return reference, True


def center_of_frames(image: NDArray, frames: Iterable[NDArray]) -> NDArray:
    """For a frame without calibration lines: those that it has together with its neighbours."""
    center = image["center_line"].max() or (image["line"].max() + 1) // 2
    central = np.arange(center - _FRAME_LINES // 2, center + _FRAME_LINES // 2)
    own = np.isin(central, image["line"])
    if own.sum() < 4 or calibration_lines(own).sum() >= _FRAME_LINES // 4:
        return image[:0]
    widest_gap = np.diff(np.flatnonzero(np.r_[True, own, True])).max()
    for readouts in frames:
        together = calibration_lines(np.isin(central, readouts["line"][readouts["is_image"]]))
        if together.sum() >= 2 * widest_gap + 2:
            fits = np.isin(readouts["slice"], image["slice"]) & readouts["is_image"]
            fits &= readouts["coils"] == image["coils"][0]
            return readouts[fits & np.isin(readouts["line"], central[together])]
    return image[:0]


def calibrated(kspace: Kspace, reference: Planes, is_from_frames: bool) -> Kspace:
    """Other frames' lines are never copied in, since that would blur what changes between them."""
    assert kspace.listed is not None and kspace.glimpse
    lines, index, middle = reference.lines(), kspace.shape[0] // 2, reference.grid.center_row
    rows = slice(max(middle - _JUDGED_ROWS // 2, 0), middle + _JUDGED_ROWS // 2)
    fill = partial(_fill, kspace, lines, not is_from_frames)
    note = "the centre lines are filled in from a separate reference scan"
    if is_from_frames:
        note = "the centre lines are filled in with a GRAPPA kernel from the neighbouring frames"
    if fill(index, kspace.glimpse(index)[:, rows], reference.glimpse(index)[:, rows]) > _POOR_FIT:
        note += "; the coils differ too little to do that well, so expect ghosts"
    return replace(
        kspace,
        read=partial(_filled, fill, kspace.read, reference.read),
        glimpse=partial(_filled, fill, kspace.glimpse, reference.glimpse),
        listed=kspace.listed | lines,
        notes=(*kspace.notes, note),
    )


def _fill(
    kspace: Kspace, lines: NDArray, may_copy: bool, index: int, values: NDArray, reference: NDArray
) -> float:
    assert kspace.listed is not None
    with reading(kspace.path, "a scan that can be calibrated"):
        return add_center_lines(values, kspace.listed[index], reference, lines[index], may_copy)


def _filled(
    fill: Callable[[int, NDArray, NDArray], float],
    read: Callable[[int], NDArray],
    read_reference: Callable[[int], NDArray],
    index: int,
) -> NDArray:
    values = read(index)
    fill(index, values, read_reference(index))
    return values
