"""Complex arrays that are already in memory. They take the way of a file's, checks and all."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.formats import UnclearArray
from napari_scndb.io.raw.arrays.bare import kspaces_in
from napari_scndb.io.raw.arrays.layout import Layout, layout_of, pair_axis, parse_axes
from napari_scndb.io.raw.arrays.stored_array import Array, Loaded, is_numeric
from napari_scndb.io.raw.assembler import assemble
from napari_scndb.physics.arrays import as_numpy

_USUAL_AXES = ("slice", "coil", "row", "column")


def volume_in_memory(
    values: Any,
    name: str,
    domain: str,
    axes: str | Sequence[str] | None,
    geometry: Geometry,
    noise: Any = None,
) -> Volume:
    """``domain`` is ``kspace`` or ``image``."""
    array = _array(values, name)
    if axes is None:
        layout = _inferred(array)
    else:
        text = axes if isinstance(axes, str) else ",".join(map(str, axes))
        layout = layout_of(array, parse_axes(text, array), domain)
    if layout.size("volume") > 1:
        raise InputError(
            f"{name} holds {layout.size('volume')} echoes or frames; make a Volume of each, and "
            "give reconstruct_all the list"
        )
    (kspace,) = kspaces_in(layout)
    if noise is not None:
        kspace = replace(kspace, noise=_numbers(noise, f"{name}: the noise"))
    volume = assemble(kspace)
    if axes is None and layout.names != _USUAL_AXES[-len(layout.names) :]:
        volume = replace(
            volume, notes=(f"read with the axes {','.join(layout.names)}", *volume.notes)
        )
    return replace(volume, files=(), geometry=geometry)


def _array(values: Any, name: str) -> Array:
    own = _numbers(values, name).copy()  # the caller may go on to change theirs
    if own.ndim < 2 or not own.size:
        raise InputError(f"{name} needs rows and columns, but its shape is {own.shape}")
    return Array(Path(name), own.shape, Loaded(own.view))


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        numbers = as_numpy(values)
    except ValueError as error:
        raise InputError(f"{name} is no array: its parts differ in shape") from error
    if not is_numeric(numbers.dtype):
        raise InputError(f"{name} must be an array of numbers, not {type(values).__name__}")
    if not numbers.dtype.names and not np.isfinite(numbers).all():
        place = tuple(np.argwhere(~np.isfinite(numbers))[0].tolist())
        raise InputError(f"{name} has NaN or infinite values, the first at {place}")
    return numbers


def _inferred(array: Array) -> Layout:
    """As in a file, except that four axes are in the usual order unless they show another."""
    pair = pair_axis(array)
    own = [axis for axis in range(len(array.shape)) if axis != pair]
    usual = iter(_USUAL_AXES)
    try:
        layout = layout_of(array, None, "kspace")
    except UnclearArray as error:
        if len(own) != 4 or not error.guess.removesuffix(",complex").endswith("row,column"):
            question = str(error).partition("; give its axes")[0]
            raise InputError(f'{question}; name them, such as axes="{error.guess}"') from error
    else:
        has_one_of_each = 1 not in (array.shape[axis] for axis in own)
        if len(own) != 4 or has_one_of_each or layout.axes("row", "column") != own[2:]:
            return layout
    names = [next(usual) if axis in own else "complex" for axis in range(len(array.shape))]
    return layout_of(array, names, "kspace")
