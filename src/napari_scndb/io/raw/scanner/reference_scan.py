"""Finds a scan's calibration readouts, and joins a separate reference scan to its k-space."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.kspace import Kspace
from napari_scndb.io.raw.scanner.center_lines import add_center_lines
from napari_scndb.io.raw.scanner.grid import Planes
from napari_scndb.io.reading import reading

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
