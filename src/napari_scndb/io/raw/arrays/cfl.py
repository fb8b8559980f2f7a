"""BART's ``.cfl``, with its dimensions in the ``.hdr`` beside it."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening
from napari_scndb.io.raw.arrays.bare import open_array, volumes_in
from napari_scndb.io.raw.arrays.layout import PARTITION_CONTRAST, axis_contrast, layout_of
from napari_scndb.io.raw.arrays.saved_results import cfl_records
from napari_scndb.io.raw.arrays.stored_array import Array, Selection
from napari_scndb.io.reading import reading

_WHAT = "a BART file"
_PARTITION, _COIL, _SLICE = 2, 3, 13
_HEADER_CHARACTERS = 2**16


def recognises(path: Path) -> bool:
    return bool(arrays(path))


def read(path: Path, opening: Opening) -> list[Volume]:
    """BART's order of dimensions holds unless the axes are given."""
    found = arrays(path)
    if opening.axes or opening.variable:
        return open_array(path, found, opening)
    (array,) = found.values()
    shape = array.shape
    names = ["volume"] * len(shape)
    # A plane of a 3-D scan has length 1 along one of the first three.
    spatial = [axis for axis, size in enumerate(shape[:3]) if size > 1]
    if len(spatial) < 2:
        raise InputError(f"{path}: {shape[:3]} is not a plane of k-space or an image")
    plane = (spatial[0], spatial[1])
    names[plane[0]], names[plane[1]] = "row", "column"
    for axis, name in {_COIL: "coil", _PARTITION if spatial[2:] else _SLICE: "slice"}.items():
        if axis < len(shape):
            names[axis] = name
    layout = layout_of(array, names, opening.domain)
    # The third dimension is meant for partitions, but people stack slices there too.
    is_stack = spatial[2:] and layout.domain == "kspace"
    if is_stack and axis_contrast(array, plane, _PARTITION) >= PARTITION_CONTRAST:
        names[_PARTITION] = "partition"
    volumes = volumes_in(replace(layout, names=tuple(names)))
    header = path.with_suffix(".hdr")
    with reading(header, _WHAT):
        records = dict(enumerate(cfl_records(header)))
    return [
        replace(volume, files=(path, header), provenance=records.get(number))
        for number, volume in enumerate(volumes)
    ]


def arrays(path: Path) -> dict[str, Array]:
    header = path.with_suffix(".hdr")
    if not header.is_file():
        raise InputError(f"{path}: its dimensions are in {header.name}, which is missing")
    with reading(header, _WHAT), header.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip() for line in file.read(_HEADER_CHARACTERS).splitlines()]
        shape = [int(size) for size in lines[lines.index("# Dimensions") + 1].split()]
    while len(shape) > 2 and shape[-1] == 1:
        shape.pop()
    if min(shape, default=0) < 1 or 8 * math.prod(shape) != path.stat().st_size:
        raise InputError(f"{path}: cut short, or not the {tuple(shape)} that {header.name} claims")
    return {path.stem: Array(path, tuple(shape), partial(_take, path, tuple(shape)))}


def _take(path: Path, shape: tuple[int, ...], at: Selection) -> NDArray:
    with reading(path, _WHAT):
        return np.array(np.memmap(path, "<c8", "r", shape=shape, order="F")[at])
