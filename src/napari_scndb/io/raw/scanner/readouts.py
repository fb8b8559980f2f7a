"""Sorts a scanner's single readouts into volumes of k-space. Twix and ISMRMRD both come here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import MAX_VOLUMES, Volume
from napari_scndb.errors import InputError
from napari_scndb.io.raw.assembler import assemble
from napari_scndb.io.raw.kspace import Header, Kspace, check_kspace_size, echo_planar
from napari_scndb.io.raw.partitions import Slab, require_full_partitions
from napari_scndb.io.raw.scanner.grid import Grid, Planes, lengths
from napari_scndb.io.raw.scanner.reference_scan import calibrated, reference_readouts
from napari_scndb.io.raw.scanner.slices import slab_slices, sorted_slices

MAX_READOUTS = 4_000_000
_HASHED_AT_ONCE = 256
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
            stored = partial(_stored_values, measurement.fetch, own, borrowed)
            kspace = replace(kspace, stored_values=stored)
            volumes.append(assemble(replace(kspace, name=", ".join([kspace.name, *labels]))))
    return volumes


def _stored_values(
    fetch: Callable[[NDArray], Iterable[NDArray]], *parts: NDArray
) -> Iterator[NDArray]:
    for rows in parts:
        yield from (rows[name] for name in ("line", "partition", "slice", "is_image"))
        for start in range(0, len(rows), _HASHED_AT_ONCE):
            yield from fetch(rows[start : start + _HASHED_AT_ONCE])


def _ranks(rows: NDArray) -> NDArray:
    """A number for each distinct row, in sorted order."""
    order = np.lexsort(rows.T[::-1])
    ranks = np.zeros(len(rows), int)
    ranks[order[1:]] = np.cumsum(np.diff(rows[order], axis=0).any(axis=1))
    return ranks


def _kspace(measurement: Measurement, own: NDArray, borrowed: NDArray) -> Kspace:
    path, image = measurement.path, own[own["is_image"]]
    header = measurement.describe(image)
    _check(path, image)
    reference, is_separate = reference_readouts(image, own, borrowed)
    if not is_separate:
        image = np.concatenate([image, reference[~reference["is_image"]]])
    before, after = (int(part.max()) for part in lengths(image))
    n_lines = int(max(image["line"].max(), reference["line"].max(initial=0))) + 1
    grid = Grid(measurement.fetch, image, (int(image["coils"][0]), before + after, n_lines), before)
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
        slices, header = slab_slices(header, image[0], size, measurement.is_siemens)
    else:
        size = 0
        slices, header = sorted_slices(header, image, measurement.is_siemens)
        check_kspace_size(path, (len(slices), *grid.shape))

    def planes_of(grid: Grid) -> Planes:
        coils, rows, lines = grid.shape
        slab = Slab(grid.partitions, (lines, coils, rows), size) if size else None
        return Planes(grid, slices, slab)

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
    return calibrated(kspace, planes_of(replace(grid, readouts=reference)))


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
