"""Sorts a scanner's single readouts into volumes of k-space. Twix and ISMRMRD both come here."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import MAX_SIDE, MAX_VOLUMES, Volume
from napari_scndb.errors import InputError
from napari_scndb.io.raw.assembler import assemble
from napari_scndb.io.raw.halves import split_note
from napari_scndb.io.raw.kspace import (
    Header,
    Kspace,
    Partitions,
    check_kspace_size,
    echo_planar,
    not_imaging,
    unlabelled,
)
from napari_scndb.io.raw.scanner.acceleration import with_skipped_lines
from napari_scndb.io.raw.scanner.gain import with_gains
from napari_scndb.io.raw.scanner.grid import Grid, GridSlices, lengths
from napari_scndb.io.raw.scanner.readouts import (
    Measurement,
    pattern_of,
    places,
    ranks,
    stored_values,
)
from napari_scndb.io.raw.scanner.reference_scan import (
    calibrated,
    center_of_frames,
    reference_block,
    reference_readouts,
)
from napari_scndb.io.raw.scanner.slices import slab_slices, sorted_slices
from napari_scndb.io.raw.slab.partitions import same_plane, skips_partitions

_FRAME_COUNTERS = ("repetition", "phase", "set", "echo")
_NEAREST_FRAMES = 16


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
        counters["stack"] = ranks(readouts["directions"].reshape(-1, 9).round(3) + 0.0)
    counters = {name: values for name, values in counters.items() if np.ptp(values[is_image])}
    groups = ranks(np.zeros(len(readouts), int), *counters.values())
    if groups.max() >= MAX_VOLUMES:
        raise InputError(f"{path}: {groups.max() + 1} volumes; the limit is {MAX_VOLUMES:,}")
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    labels = {name: values[[rows[0] for rows in members]] for name, values in counters.items()}
    # One reference scan serves all echoes and repetitions: a slice borrows the first that it has.
    lent = np.flatnonzero(readouts["is_reference"])
    lender = np.full(readouts["slice"].max() + 1, groups.max())
    np.minimum.at(lender, readouts["slice"][lent], groups[lent])
    borrowed = readouts[lent[groups[lent] == lender[readouts["slice"][lent]]]]
    volumes = []
    for group, rows in enumerate(members):
        own = readouts[rows]
        if own["is_image"].any():
            frames = _nearby_frames(readouts, members, labels, group)
            kspace = _kspace(measurement, own, borrowed, frames)
            stored = partial(stored_values, measurement.fetch, own, borrowed)
            kspace = replace(kspace, stored_values=stored)
            names = [f"{name} {values[group]}" for name, values in labels.items()]
            volumes.append(assemble(replace(kspace, name=", ".join([kspace.name, *names]))))
    return volumes


def _nearby_frames(
    readouts: NDArray, members: list[NDArray], labels: dict[str, NDArray], group: int
) -> Iterator[NDArray]:
    """For each counter of frames, the readouts of the volumes that differ in it alone."""
    for name in filter(labels.__contains__, _FRAME_COUNTERS):
        is_alike = np.ones(len(members), bool)
        for other in labels.keys() - {name}:
            is_alike &= labels[other] == labels[other][group]
        alike = np.flatnonzero(is_alike)
        distances = np.abs(labels[name][alike].astype(int) - int(labels[name][group]))
        nearest = alike[np.argsort(distances, kind="stable")[:_NEAREST_FRAMES]]
        yield readouts[np.concatenate([members[frame] for frame in nearest])]


def _kspace(
    measurement: Measurement, own: NDArray, borrowed: NDArray, frames: Iterator[NDArray]
) -> Kspace:
    path, image = measurement.path, own[own["is_image"]]
    header = measurement.describe(image)
    is_unlabelled = measurement.may_lack_labels and (image["line"] == range(len(image))).all()
    _check(path, image, is_unlabelled)
    is_3d = bool(np.ptp(image["partition"]))
    skips = is_3d and _skips_partitions(path, image)
    notes: list[str] = []
    if skips:
        reference, is_separate = reference_block(image, own, borrowed)
    else:
        image, header, notes = with_skipped_lines(image, header)
        reference, is_separate = reference_readouts(image, own, borrowed)
        if is_3d and (rate := header.partition_acceleration) > 1:
            notes.append(
                f"the header says {rate}× acceleration along the partitions, but they are numbered "
                "without gaps; they are taken as fully sampled, which is wrong if the slab folds"
            )
    if not is_separate:
        image = np.concatenate([image, reference[~reference["is_image"]]])
        reference = reference[:0] if reference.size or skips else center_of_frames(image, frames)
    before, after = (int(part.max()) for part in lengths(image))
    n_lines = int(max(image["line"].max(), reference["line"].max(initial=0))) + 1
    grid = Grid(measurement.fetch, image, (int(image["coils"][0]), before + after, n_lines), before)
    header = replace(header, center=_center(header, image, before, after))

    if is_3d:
        size = max(header.encoded.matrix[2], int(image["partition"].max()) + 1)
        check_kspace_size(path, (size, *grid.shape))
        check_kspace_size(path, (1, 1, size, n_lines))
        slices, header = slab_slices(header, image[0], size, measurement.is_siemens)
    else:
        size = 0
        slices, header = sorted_slices(header, image, measurement.is_siemens)
        check_kspace_size(path, (len(slices), *grid.shape))
    grid = with_gains(grid, reference, measurement.gains, notes)
    its_grid = replace(grid, readouts=reference)
    # Where the slices alias, only a reference shows where the body lies.
    is_split = is_3d and (its_grid if skips and reference.size else grid).has_split_slab(size)
    if is_split:
        notes.append(split_note("partition"))

    own_slices = GridSlices.of(grid, slices, size, is_split)
    kspace = Kspace(
        path,
        measurement.name,
        (len(slices), *grid.shape),
        own_slices.read,
        header,
        glimpse=own_slices.glimpse,
        listed=own_slices.lines(),
        noise=measurement.noise.get(grid.shape[0]),
        is_unlabelled=bool(is_unlabelled),
        notes=(*measurement.notes, *header.notes, *notes),
    )
    if is_3d:
        kspace = replace(kspace, partitions=_partitions(grid, size, is_split))
    if skips:
        return _as_undersampled(kspace, its_grid)
    if not reference.size:
        return kspace
    its_slices = GridSlices.of(its_grid, slices, size, is_split)
    return calibrated(kspace, its_slices, is_from_frames=not is_separate)


def _skips_partitions(path: Path, image: NDArray) -> bool:
    extent = (int(image["partition"].max()) + 1, int(image["line"].max()) + 1)
    check_kspace_size(path, (1, 1, *extent))
    return skips_partitions(pattern_of(image, extent))


def _partitions(grid: Grid, size: int, is_split: bool) -> Partitions:
    power = grid.partition_power()
    measured = pattern_of(grid.readouts, (len(power), grid.shape[2]))
    center = int(grid.readouts["center_partition"].max()) or size // 2
    return Partitions(partial(grid.plane, "partition"), measured, power, size, center, is_split)


def _as_undersampled(kspace: Kspace, reference: Grid) -> Kspace:
    """The checks then look at the central partition, whose lines need not be those of the rest."""
    assert kspace.partitions
    partitions = replace(kspace.partitions, is_undersampled=True)
    readouts = reference.readouts[reference.readouts["partition"] < len(partitions.measured)]
    if readouts.size:
        read = partial(reference.plane, "partition")
        measured = pattern_of(readouts, (len(partitions.measured), reference.shape[2]))
        partitions = replace(
            partitions, reference=replace(partitions, read=read, measured=measured)
        )
    central = int(partitions.power.argmax())
    return replace(
        kspace,
        glimpse=partial(same_plane, partitions.read, central),
        listed=np.tile(partitions.measured[central], (kspace.shape[0], 1)),
        partitions=partitions,
    )


def _center(
    header: Header, image: NDArray, before: int, after: int
) -> tuple[int | None, int | None]:
    # Half of the encoded readout is what remains once a converter has removed the oversampling.
    is_halved = 2 * before == 2 * after == header.encoded.matrix[0] // 2
    is_placed = header.has_whole_readout or (image["center_sample"].any() and not is_halved)
    line = int(image["center_line"].max()) or header.encoded.matrix[1] // 2 or None
    return before if is_placed else None, line


def _check(path: Path, image: NDArray, is_unlabelled: bool) -> None:
    if 0 < image["is_reversed"].sum() < len(image):
        raise echo_planar(path)
    if np.ptp(image["coils"]):
        raise InputError(f"{path}: the number of coils changes within one image")
    if (samples := int(np.add(*lengths(image)).max())) > MAX_SIDE:
        raise not_imaging(path, f"a readout has {samples} samples, over the limit of {MAX_SIDE}")
    if ranks(*places(image)).max() + 1 < 0.9 * len(image):
        raise unlabelled(path, "many readouts have the same line, slice and average")
    if not np.ptp(image["line"]):
        raise not_imaging(path, "the scan has no phase encoding")
    if is_unlabelled and len(image) > MAX_SIDE:
        raise unlabelled(path, f"{len(image)} readouts count as the lines of one slice")
