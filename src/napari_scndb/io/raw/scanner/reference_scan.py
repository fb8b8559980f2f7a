"""Finds a scan's calibration readouts, and joins a separate reference scan to its k-space."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.kspace import Kspace
from napari_scndb.io.raw.reference_fit import FILLED_NOTE, POOR_FIT, POOR_FIT_NOTE
from napari_scndb.io.raw.scanner.center_lines import add_center_lines
from napari_scndb.io.raw.scanner.grid import GridSlices
from napari_scndb.io.raw.scanner.readouts import ranks
from napari_scndb.io.reading import reading
from napari_scndb.physics.masks import calibration_lines

_JUDGED_ROWS = 32
_FRAME_LINES = 24


def reference_readouts(image: NDArray, own: NDArray, borrowed: NDArray) -> tuple[NDArray, bool]:
    """The reference readouts on the image's lines, and whether they are a scan of their own."""
    reference, is_own = _candidates(image, own, borrowed)
    extra = reference[~reference["is_image"]]
    if not reference.size or (is_own and not extra.size):
        return reference[:0], False
    repeats_lines = np.isin(extra["line"], image["line"]).any()
    is_thinner = np.ptp(reference["partition"]) < np.ptp(image["partition"])
    if is_own and not repeats_lines and not is_thinner:
        return reference, False

    reference = _counted_like(image, reference, "line")
    is_flat = np.ptp(image["partition"]) and not np.ptp(reference["partition"])
    if is_flat or np.isin(reference["line"], image["line"]).all():
        return reference[:0], False
    return reference, True


def reference_block(image: NDArray, own: NDArray, borrowed: NDArray) -> tuple[NDArray, bool]:
    """As :func:`reference_readouts`, for a 3-D scan that skips partitions."""
    reference, is_own = _candidates(image, own, borrowed)
    if not reference.size or not np.ptp(reference["partition"]):
        return reference[:0], False
    for counter in ("line", "partition"):
        reference = _counted_like(image, reference, counter)
        numbers, center = reference[counter], image[f"center_{counter}"].max()
        # Under partial Fourier, a block that is counted from its own start can reach the centre.
        if numbers.min() == 0 and not reference["is_image"].any():
            numbers += max(center - (numbers.max() + 1) // 2, 0)
    both = np.concatenate([image, reference])
    places = ranks(both["partition"], both["line"])
    is_repeated = np.isin(places[len(image) :], places[: len(image)])
    if is_repeated.all():
        return reference[:0], False
    return reference, not is_own or bool((is_repeated & ~reference["is_image"]).any())


def _candidates(image: NDArray, own: NDArray, borrowed: NDArray) -> tuple[NDArray, bool]:
    """The reference readouts for these slices and coils, and whether they are the volume's own."""
    is_own = bool(own["is_reference"].any())
    reference = own[own["is_reference"]] if is_own else borrowed
    fits = np.isin(reference["slice"], image["slice"]) & (reference["coils"] == image["coils"][0])
    return reference[fits], is_own


def _counted_like(image: NDArray, reference: NDArray, counter: str) -> NDArray:
    """A separate scan may count its lines, or its partitions, from its own first one."""
    stated = f"center_{counter}"
    center = image[stated].max() or (image[counter].max() + 1) // 2
    reference = reference.copy()
    numbers = reference[counter]
    if (own_center := reference[stated].max()) and image[stated].any():
        numbers += center - own_center
    if not numbers.min() <= center <= numbers.max():
        numbers += center - (numbers.min() + numbers.max() + 1) // 2
    return reference[numbers >= 0]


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


def calibrated(kspace: Kspace, reference: GridSlices, is_from_frames: bool) -> Kspace:
    """Lines of other frames, or of fewer partitions, are never copied in: they are blurred."""
    assert kspace.listed is not None and kspace.glimpse
    lines, index, middle = reference.lines(), kspace.shape[0] // 2, reference.grid.center_row
    rows = slice(max(middle - _JUDGED_ROWS // 2, 0), middle + _JUDGED_ROWS // 2)
    n_partitions = len(np.unique(reference.grid.readouts["partition"]))
    is_thinner = kspace.partitions and n_partitions < kspace.partitions.measured.any(axis=1).sum()
    fill = partial(_fill, kspace, lines, not (is_from_frames or is_thinner))
    note = FILLED_NOTE
    if is_from_frames:
        note = "the centre lines are filled in with a GRAPPA kernel from the neighbouring frames"
    if fill(index, kspace.glimpse(index)[:, rows], reference.glimpse(index)[:, rows]) > POOR_FIT:
        note += POOR_FIT_NOTE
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
