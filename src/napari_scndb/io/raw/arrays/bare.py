"""Volumes from arrays that come with no header."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import MAX_VOLUMES, Volume
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening, UnclearArray
from napari_scndb.io.raw.arrays.channels import with_complex_channels
from napari_scndb.io.raw.arrays.layout import Layout, layout_of, parse_axes, spelled
from napari_scndb.io.raw.arrays.stored_array import Array
from napari_scndb.io.raw.assembler import assemble
from napari_scndb.io.raw.halves import split_note
from napari_scndb.io.raw.kspace import Kspace, Partitions, check_kspace_size
from napari_scndb.io.raw.lines import measured_lines, span
from napari_scndb.io.raw.samples import measured_samples, skips_both_ways
from napari_scndb.io.raw.slab.partitions import Slab, same_plane, skips_partitions, slab_is_split
from napari_scndb.physics.fourier import root_sum_of_squares, to_kspace
from napari_scndb.physics.masks import PhaseAxis

_KSPACE_NAMES = ("kspace", "kspacedata", "ksp", "kdata", "kdat", "k", "raw", "rawdata")
# The fraction of their samples that readouts have. Data in whole numbers have some zeros.
_WHOLE_READOUTS = 0.9


def pick(path: Path, arrays: dict[str, Array], variable: str | None) -> Array:
    """The named array, the only one that is named like k-space, or the only one left.

    Masks and trajectories are no scans.
    """
    if not arrays:
        raise InputError(f"{path}: it holds no array that could be k-space or an image")
    listing = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:8])
    if variable:
        if variable not in arrays:
            raise InputError(f"{path}: it has no array '{variable}', but {listing}")
        return arrays[variable]
    named = [name for name in arrays if name.lower().replace("_", "") in _KSPACE_NAMES]
    named = named or [name for name in arrays if not re.search("mask|traj", name, re.IGNORECASE)]
    if len(named or arrays) > 1:
        raise UnclearArray(path, f"give the variable to read (--variable NAME); it has {listing}")
    return arrays[next(iter(named or arrays))]


def open_array(path: Path, arrays: dict[str, Array], opening: Opening) -> list[Volume]:
    """The volumes of one of a file's arrays, with a note of what had to be inferred."""
    array = with_complex_channels(pick(path, arrays, opening.variable), opening.domain)
    names = parse_axes(opening.axes, array) if opening.axes else None
    layout = layout_of(array, names, opening.domain)
    is_plain = layout.domain == "kspace" and sum(size > 1 for size in array.shape) == 2
    if names or is_plain:
        return volumes_in(layout)
    what = "k-space" if layout.domain == "kspace" else "an image"
    return volumes_in(layout, f"read as {what} with the axes {spelled(array.shape, layout.names)}")


def volumes_in(layout: Layout, *notes: str) -> list[Volume]:
    if layout.array.is_complex():
        return [assemble(kspace) for kspace in kspaces_in(layout, *notes)]
    n_slices, _, rows, columns = _shape(layout)
    return [
        Volume(
            name,
            (n_slices, rows, columns),
            partial(_real_images, layout, at),
            files=(layout.array.path,),
            notes=notes,
        )
        for name, at in _places(layout)
    ]


def kspaces_in(layout: Layout, *notes: str) -> Iterator[Kspace]:
    path, shape, is_image = layout.array.path, _shape(layout), layout.domain == "image"
    for name, at in _places(layout):
        read = partial(_slice_kspace, layout, at)
        stored = partial(_stored_slices, layout, at)
        kspace = Kspace(path, name, shape, read, notes=notes, stored_values=stored)
        if is_image or layout.size("partition") == 1:
            yield replace(kspace, is_from_image=is_image)
        else:
            yield _as_slab(kspace, layout, at)


def _as_slab(kspace: Kspace, layout: Layout, at: dict[int, int]) -> Kspace:
    """``kspace`` reads the partitions of a 3-D scan as if they were slices."""
    shape = kspace.shape
    power = np.square(np.abs(_coil_partitions(layout, at, shape[1] // 2)), dtype=np.float64)
    if not np.isfinite(power).all():
        raise InputError(f"{kspace.path}: k-space has NaN or infinite values")
    by_partition = power.sum(axis=(1, 2))
    strongest = int(by_partition.argmax())
    axis, is_undersampled = _phase_axis(kspace.path, power, strongest)
    central = at | {layout.axes("column")[0]: int(power.sum(axis=(0, 1)).argmax())}
    line = layout.array.part(layout.axes("partition", "coil", "row"), central)
    is_split = slab_is_split(line.reshape(shape[:3]), shape[0])
    partitions = Partitions(
        kspace.read,
        measured_samples(power.sum(axis=1 if axis == "last" else 2)),
        by_partition,
        shape[0],
        is_split=is_split,
        is_undersampled=is_undersampled,
        phase_axis=axis,
    )
    return replace(
        kspace,
        read=Slab(partial(_coil_partitions, layout, at), shape[1:], shape[0], is_split),
        glimpse=partial(same_plane, kspace.read, strongest),
        listed=np.tile(measured_lines(power[strongest].sum(axis=0)), (shape[0], 1)),
        notes=(*kspace.notes, split_note("partition")) if is_split else kspace.notes,
        partitions=partitions,
    )


def _phase_axis(path: Path, power: NDArray, strongest: int) -> tuple[PhaseAxis, bool]:
    """From ``[partition, row, column]``: the axis of the lines, and whether partitions are skipped.

    The readout is the axis along which nothing is skipped.
    """
    skips = any(skips_partitions(measured_samples(power.sum(axis))) for axis in (1, 2))
    if not (skips or skips_both_ways(power[strongest])):
        return "last", False
    samples = measured_samples(power)

    def is_readout(axis: int) -> bool:
        others = tuple(other for other in range(3) if other != axis)
        whole = samples.any(axis=axis).sum() * span(np.asarray(samples.any(axis=others))).sum()
        return bool(samples.sum() > _WHOLE_READOUTS * whole)

    if skips and is_readout(1):
        return "last", True
    if skips and is_readout(2):
        return "first", True
    if not skips and is_readout(0):
        return "last", False
    raise InputError(f"{path}: k-space skips samples along all three axes, so it has no readout")


def _shape(layout: Layout) -> tuple[int, ...]:
    n_slices = layout.size("slice") * layout.size("partition")
    shape = (n_slices, *map(layout.size, ("coil", "row", "column")))
    check_kspace_size(layout.array.path, shape)
    return shape


def _places(layout: Layout) -> Iterator[tuple[str, dict[int, int]]]:
    """Each volume's name, and its index on the axes that count volumes."""
    path, axes = layout.array.path, layout.axes("volume")
    sizes = [layout.array.shape[axis] for axis in axes]
    if (count := math.prod(sizes)) > MAX_VOLUMES:
        raise InputError(f"{path}: {count} volumes; the limit is {MAX_VOLUMES:,}")
    for number, place in enumerate(np.ndindex(*sizes)):
        name = f"{path.name}, volume {number}" if count > 1 else path.name
        yield name, dict(zip(axes, place, strict=True))


def _slice(layout: Layout, at: dict[int, int], index: int) -> NDArray:
    at = at | dict.fromkeys(layout.axes("slice", "partition"), index)
    values = layout.array.part(layout.axes("coil", "row", "column"), at)
    return values.reshape(-1, *values.shape[-2:])


def _stored_slices(layout: Layout, at: dict[int, int]) -> Iterator[NDArray]:
    return (_slice(layout, at, index) for index in range(_shape(layout)[0]))


def _slice_kspace(layout: Layout, at: dict[int, int], index: int) -> NDArray:
    values = _slice(layout, at, index)
    return to_kspace(values) if layout.domain == "image" else values


def _coil_partitions(layout: Layout, at: dict[int, int], coil: int) -> NDArray:
    at = at | dict.fromkeys(layout.axes("coil"), coil)
    return layout.array.part(layout.axes("partition", "row", "column"), at)


def _real_images(layout: Layout, at: dict[int, int]) -> NDArray:
    n_slices, n_coils = _shape(layout)[:2]
    slices = (_slice(layout, at, index) for index in range(n_slices))
    return np.stack([root_sum_of_squares(coils) if n_coils > 1 else coils[0] for coils in slices])
