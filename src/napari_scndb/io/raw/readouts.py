"""Sorts a scanner's single readouts into volumes of k-space. Twix and ISMRMRD both come here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import MAX_VOLUMES, Volume
from napari_scndb.errors import InputError
from napari_scndb.io.raw.assembler import assemble
from napari_scndb.io.raw.calibration import add_center_lines
from napari_scndb.io.raw.kspace import Header, Kspace, check_kspace_size, echo_planar
from napari_scndb.io.raw.partitions import Slab, require_full_partitions
from napari_scndb.io.reading import reading

MAX_READOUTS = 4_000_000
READOUT = np.dtype(
    [
        ("source", "i8"),  # where the file keeps it
        *((name, "i4") for name in ("line", "partition", "slice", "average", "segment")),
        *((name, "i4") for name in ("coils", "samples", "cut_first", "cut_last")),
        *((name, "i4") for name in ("center_sample", "center_line", "center_partition")),
        *((name, "?") for name in ("is_image", "is_reference", "is_reversed")),
        ("position", "f4", 3),
        ("directions", "f4", (3, 3)),  # readout, phase encoding and slice, in LPS
    ]
)
"""A row for each readout. A centre of 0 is unknown, and so are directions of 0."""


@dataclass(frozen=True, eq=False)
class Measurement:
    """The imaging and reference readouts of one scan.

    Attributes
    ----------
    counters
        What tells volumes apart, such as ``echo``, with a value for each readout.
    fetch
        Gives ``[coil, sample]`` for each of these rows of ``readouts``.
    describe
        Gives the encoded and recon space of the volume that has these rows.
    is_siemens
        Siemens' directions suit a forward FFT. After the inverse, each axis runs against them.
    """

    path: Path
    name: str
    readouts: NDArray
    counters: dict[str, NDArray]
    fetch: Callable[[NDArray], Iterable[NDArray]]
    describe: Callable[[NDArray], Header]
    is_siemens: bool
    notes: tuple[str, ...] = ()


def check_count(path: Path, n_readouts: int) -> None:
    if n_readouts > MAX_READOUTS:
        raise InputError(f"{path}: too large; the limit is {MAX_READOUTS:,} readouts")


def volumes_of(measurement: Measurement) -> list[Volume]:
    """One for each echo, repetition and so on, each direction of slices, and each 3-D slab."""
    path, readouts = measurement.path, measurement.readouts
    is_image = readouts["is_image"]
    if not is_image.any():
        raise InputError(f"{path}: it has no imaging lines, only noise or calibration scans")
    counters = dict(measurement.counters)
    if np.ptp(readouts["partition"][is_image]):
        counters["slab"] = readouts["slice"]
    else:
        counters["stack"] = _ranks(readouts["directions"].reshape(-1, 9).round(3) + 0.0)
    counters = {name: values for name, values in counters.items() if np.ptp(values[is_image])}
    groups = _ranks(np.column_stack([np.zeros(len(readouts), int), *counters.values()]))
    if groups.max() >= MAX_VOLUMES:
        raise InputError(f"{path}: {groups.max() + 1} volumes; the limit is {MAX_VOLUMES:,}")
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    # One reference scan serves all echoes and repetitions: a slice borrows the first that it has.
    lent = np.flatnonzero(readouts["is_reference"])
    lender = np.full(readouts["slice"].max() + 1, groups.max())
    np.minimum.at(lender, readouts["slice"][lent], groups[lent])
    borrowed = readouts[lent[groups[lent] == lender[readouts["slice"][lent]]]]
    volumes = []
    for rows in members:
        own = readouts[rows]
        if own["is_image"].any():
            labels = [f"{name} {values[rows[0]]}" for name, values in counters.items()]
            kspace = _kspace(measurement, own, borrowed)
            volumes.append(assemble(replace(kspace, name=", ".join([kspace.name, *labels]))))
    return volumes


def _ranks(rows: NDArray) -> NDArray:
    """A number for each distinct row, in sorted order."""
    order = np.lexsort(rows.T[::-1])
    ranks = np.zeros(len(rows), int)
    ranks[order[1:]] = np.cumsum(np.diff(rows[order], axis=0).any(axis=1))
    return ranks


def lengths(readouts: NDArray) -> tuple[NDArray, NDArray]:
    """The samples of each readout before its centre, and from it on, once it is cut and turned."""
    length = readouts["samples"] - readouts["cut_first"] - readouts["cut_last"]
    before = readouts["center_sample"] - readouts["cut_first"]
    before = np.where((before > 0) & (before < length), before, length // 2)
    before = np.where(readouts["is_reversed"], length - before, before)
    return before, length - before


@dataclass(frozen=True, eq=False)
class _Grid:
    """Readouts in a matrix of ``(coils, rows, lines)``, with their centres on one row."""

    fetch: Callable[[NDArray], Iterable[NDArray]]
    readouts: NDArray
    shape: tuple[int, int, int]
    center_row: int

    def plane(self, counter: str, value: int) -> NDArray[np.complex64]:
        chosen = self.readouts[self.readouts[counter] == value]
        return self._gather(chosen, "line", self.shape[2]).transpose(1, 2, 0)

    def partitions(self, line: int) -> NDArray[np.complex64]:
        chosen = self.readouts[self.readouts["line"] == line]
        return self._gather(chosen, "partition", self.readouts["partition"].max() + 1)

    def lines(self, slices: NDArray) -> NDArray[np.bool_]:
        listed = np.zeros((len(slices), self.shape[2]), bool)
        for lines, counter in zip(listed, slices, strict=True):
            lines[self.readouts["line"][self.readouts["slice"] == counter]] = True
        return listed

    def _gather(self, chosen: NDArray, counter: str, size: int) -> NDArray[np.complex64]:
        """``[counter, coil, row]``, with the mean of what was measured more than once."""
        coils, rows, _ = self.shape
        values = np.zeros((size, coils, rows), np.complex64)
        counts = np.bincount(chosen[counter], minlength=size)
        columns = (chosen[name].tolist() for name in (counter, "cut_first", "is_reversed"))
        for samples, place, first, is_reversed, before, after in zip(
            self.fetch(chosen), *columns, *(part.tolist() for part in lengths(chosen)), strict=True
        ):
            kept = samples[:, first : first + before + after][:, :: -1 if is_reversed else 1]
            start = self.center_row - before
            kept = kept[:, max(-start, 0) : rows - start]
            values[place, :, max(start, 0) :][:, : kept.shape[1]] += kept
        values[counts > 1] /= counts[counts > 1, None, None]
        return values


@dataclass(frozen=True, eq=False)
class _Planes:
    """A grid's slices: by their counters or, for a 3-D scan, by their places in the slab."""

    grid: _Grid
    slices: NDArray
    slab: Slab | None = None

    def read(self, index: int) -> NDArray[np.complex64]:
        if self.slab:
            return self.slab(self.slices[index]).transpose(1, 2, 0)
        return self.grid.plane("slice", self.slices[index])

    def glimpse(self, index: int) -> NDArray[np.complex64]:
        if not self.slab:
            return self.read(index)
        counts = np.bincount(self.grid.readouts["partition"])
        fullest = np.flatnonzero(counts == counts.max())
        return self.grid.plane("partition", fullest[len(fullest) // 2])

    def lines(self) -> NDArray[np.bool_]:
        if not self.slab:
            return self.grid.lines(self.slices)
        return np.tile(self.grid.lines(self.grid.readouts["slice"][:1]), (len(self.slices), 1))


def _kspace(measurement: Measurement, own: NDArray, borrowed: NDArray) -> Kspace:
    path, image = measurement.path, own[own["is_image"]]
    _check(path, image)
    header = measurement.describe(image)
    reference, is_separate = _reference(image, own, borrowed)
    if not is_separate:
        image = np.concatenate([image, reference[~reference["is_image"]]])
    before, after = (int(part.max()) for part in lengths(image))
    n_lines = int(max(image["line"].max(), reference["line"].max(initial=0))) + 1
    grid = _Grid(
        measurement.fetch, image, (int(image["coils"][0]), before + after, n_lines), before
    )
    # Half of the encoded readout is what remains once a converter has removed the oversampling.
    is_halved = 2 * before == 2 * after == header.encoded.matrix[0] // 2
    center_row = before if image["center_sample"].any() and not is_halved else None
    center_line = int(image["center_line"].max()) or header.encoded.matrix[1] // 2 or None
    header = replace(header, center=(center_row, center_line))

    n_partitions = int(image["partition"].max()) + 1
    if np.ptp(image["partition"]):
        size = max(header.encoded.matrix[2], n_partitions)
        check_kspace_size(path, (size, *grid.shape))
        check_kspace_size(path, (1, 1, size, n_lines))
        slices, header = _slab_slices(header, image[0], size, measurement.is_siemens)
    else:
        size = 0
        slices, header = _sorted_slices(header, image, measurement.is_siemens)
        check_kspace_size(path, (len(slices), *grid.shape))

    def planes_of(grid: _Grid) -> _Planes:
        coils, rows, lines = grid.shape
        slab = Slab(grid.partitions, (lines, coils, rows), size) if size else None
        return _Planes(grid, slices, slab)

    planes = planes_of(grid)
    kspace = Kspace(
        path,
        measurement.name,
        (len(slices), *grid.shape),
        planes.read,
        header,
        glimpse=planes.glimpse,
        listed=planes.lines(),
        notes=measurement.notes,
    )
    if not is_separate:
        return kspace
    return _calibrated(kspace, planes_of(replace(grid, readouts=reference)))


def _check(path: Path, image: NDArray) -> None:
    if 0 < image["is_reversed"].sum() < len(image):
        raise echo_planar(path)
    if np.ptp(image["coils"]):
        raise InputError(f"{path}: the number of coils changes within one image")
    names = ("slice", "partition", "line", "average", "segment")
    if _ranks(np.column_stack([image[name] for name in names])).max() + 1 < 0.9 * len(image):
        raise InputError(
            f"{path}: many readouts have the same line, slice and average, so they cannot be "
            "sorted; a sequence must set these counters"
        )
    if np.ptp(image["partition"]):
        extent = (int(image["partition"].max()) + 1, int(image["line"].max()) + 1)
        check_kspace_size(path, (1, 1, *extent))
        measured = np.zeros(extent, bool)
        measured[image["partition"], image["line"]] = True
        require_full_partitions(measured, path)


def _reference(image: NDArray, own: NDArray, borrowed: NDArray) -> tuple[NDArray, bool]:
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


def _calibrated(kspace: Kspace, reference: _Planes) -> Kspace:
    assert kspace.listed is not None
    lines = reference.lines()
    return replace(
        kspace,
        read=partial(_read_calibrated, kspace, reference, lines),
        glimpse=partial(_glimpse_calibrated, kspace, reference),
        listed=kspace.listed | lines,
        notes=(*kspace.notes, "the centre lines are filled in from a separate reference scan"),
    )


def _read_calibrated(kspace: Kspace, reference: _Planes, lines: NDArray, index: int) -> NDArray:
    assert kspace.listed is not None
    values, its_values = kspace.read(index), reference.read(index)
    if values.any() and its_values.any():
        with reading(kspace.path, "a scan that can be calibrated"):
            add_center_lines(values, kspace.listed[index], its_values, lines[index])
    return values


def _glimpse_calibrated(kspace: Kspace, reference: _Planes, index: int) -> NDArray:
    assert kspace.glimpse
    values = kspace.glimpse(index)
    return np.where(values.any(axis=(0, 1)), values, reference.glimpse(index))


def _directions(readout: np.void, is_siemens: bool) -> NDArray[np.float64] | None:
    directions = readout["directions"].astype(np.float64)
    if not np.allclose(directions @ directions.T, np.eye(3), atol=1e-3):
        return None
    return -directions if is_siemens else directions


def _sorted_slices(header: Header, image: NDArray, is_siemens: bool) -> tuple[NDArray, Header]:
    """The slices' counters in the order of their places: scanners count them as they excite."""
    slices, firsts = np.unique(image["slice"], return_index=True)
    centers = image["position"][firsts].astype(np.float64)
    directions = _directions(image[0], is_siemens)
    if directions is None:
        normal = np.eye(3)[np.ptp(centers, axis=0).argmax()]
    else:
        normal = image[0]["directions"][2]
    order = np.argsort(centers @ normal, kind="stable")
    steps = np.diff((centers @ normal)[order])
    if not (steps > 1e-3).all():
        return slices, header
    if directions is None:
        steps = np.linalg.norm(np.diff(centers[order], axis=0), axis=1)
    return slices[order], replace(
        header,
        slice_step=float(np.median(steps)) if steps.size else header.slice_step,
        directions=None if directions is None else directions[:2],
        slice_centers=centers[order],
    )


def _slab_slices(
    header: Header, readout: np.void, size: int, is_siemens: bool
) -> tuple[NDArray, Header]:
    """The slices of a slab that remain without its oversampling."""
    step = header.encoded.field_of_view[2] / size
    kept = min(round(header.recon.field_of_view[2] / step) or size, size) if step else size
    slices = np.arange(kept) + (size - kept) // 2
    header = replace(header, slice_step=step, thickness=step)
    if (directions := _directions(readout, is_siemens)) is None:
        return slices, header
    centers = readout["position"] + np.outer(slices - size // 2, step * directions[2])
    return slices, replace(header, directions=directions[:2], slice_centers=centers)
