"""MATLAB's ``.mat``: v5 to v7, which are read whole, and v7.3, which is HDF5."""

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat, whosmat

from napari_scndb.data.volume import Volume
from napari_scndb.io.formats import Opening
from napari_scndb.io.raw.arrays.bare import open_array
from napari_scndb.io.raw.arrays.hdf5 import arrays_in
from napari_scndb.io.raw.arrays.stored_array import (
    Array,
    Loaded,
    check_loaded_size,
    could_be_scan,
    is_numeric,
    scans_among,
)
from napari_scndb.io.reading import reading

_WHAT = "a MATLAB file"


def recognises(path: Path) -> bool:
    with reading(path, _WHAT):
        if h5py.is_hdf5(path):
            return bool(arrays(path))
        return any(kind == "struct" or could_be_scan(shape) for _, shape, kind in whosmat(path))


def read(path: Path, opening: Opening) -> list[Volume]:
    return open_array(path, arrays(path), opening)


def arrays(path: Path) -> dict[str, Array]:
    """The numeric variables, and the fields of structs as ``name.field``."""
    with reading(path, _WHAT):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                return scans_among(arrays_in(path, file, is_matlab=True))
        found = {}
        for name, shape, kind in whosmat(path):
            if kind in ("double", "single") or "int" in kind:
                found[name] = Array(path, shape, Loaded(partial(_load, path, name, shape)))
            elif kind == "struct" and shape == (1, 1):
                found |= _fields(path, name, _load(path, name, shape))
        return scans_among(found)


def _load(path: Path, name: str, shape: tuple[int, ...]) -> NDArray:
    check_loaded_size(path, shape)
    with reading(path, _WHAT):
        return loadmat(path, variable_names=[name])[name]


def _fields(path: Path, name: str, value: Any) -> dict[str, Array]:
    if not isinstance(value, np.ndarray):
        return {}
    if value.dtype.names and value.size == 1:
        fields = (_fields(path, f"{name}.{key}", value[key].item()) for key in value.dtype.names)
        return {key: array for found in fields for key, array in found.items()}
    if value.dtype.names or not is_numeric(value.dtype):
        return {}
    return {name: Array(path, value.shape, Loaded(value.view, value))}
