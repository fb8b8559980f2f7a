"""NumPy's ``.npy`` and ``.npz``. Nothing is unpickled."""

import math
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening
from napari_scndb.io.raw.arrays.bare import open_array
from napari_scndb.io.raw.arrays.stored_array import (
    Array,
    Loaded,
    Selection,
    as_numbers,
    check_loaded_size,
    could_be_scan,
    is_numeric,
    scans_among,
)
from napari_scndb.io.reading import reading

_WHAT = "a NumPy file"


def recognises(path: Path) -> bool:
    return any(could_be_scan(array.shape) for array in _stored(path).values())


def read(path: Path, opening: Opening) -> list[Volume]:
    return open_array(path, arrays(path), opening)


def arrays(path: Path) -> dict[str, Array]:
    return scans_among(_stored(path))


def _stored(path: Path) -> dict[str, Array]:
    with reading(path, _WHAT):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                shape, dtype = _header(file)
                if not is_numeric(dtype):
                    return {}
                if file.tell() + math.prod(shape) * dtype.itemsize > path.stat().st_size:
                    raise InputError(f"{path}: the file is cut short; its header claims {shape}")
            return {path.stem: Array(path, shape, partial(_take, path))}
        found = {}
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                with archive.open(member) as file:
                    shape, dtype = _header(file)
                if is_numeric(dtype):
                    take = Loaded(partial(_load, path, member, shape))
                    found[member.removesuffix(".npy")] = Array(path, shape, take)
        return found


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
    return shape, dtype


def _take(path: Path, at: Selection) -> NDArray:
    # Mapped anew each time, or every page that was read would stay in memory.
    with reading(path, _WHAT):
        return as_numbers(np.array(np.load(path, mmap_mode="r")[at]))


def _load(path: Path, member: str, shape: tuple[int, ...]) -> NDArray:
    check_loaded_size(path, shape)
    with reading(path, _WHAT), np.load(path) as archive:
        return archive[member]
