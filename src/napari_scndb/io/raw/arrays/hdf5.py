"""The numeric datasets of an HDF5 file, as arrays."""

from functools import partial
from pathlib import Path

import h5py
from numpy.typing import NDArray

from napari_scndb.data.volume import check_size
from napari_scndb.errors import InputError
from napari_scndb.io.raw.arrays.stored_array import Array, Selection, as_numbers, is_numeric
from napari_scndb.io.reading import reading


def arrays_in(path: Path, file: h5py.File, is_matlab: bool = False) -> dict[str, Array]:
    """MATLAB stores its axes in reverse, and keeps its own bookkeeping under names with '#'."""
    arrays = {}

    def add(name: str, _: object) -> None:
        item = file.get(name)
        if isinstance(item, h5py.Dataset) and item.shape and is_numeric(item.dtype):
            shape = item.shape[::-1] if is_matlab else item.shape
            take = partial(_take, path, name, is_matlab)
            arrays[name.replace("/", ".") if is_matlab else name] = Array(path, shape, take)

    file.visititems_links(add)
    return {name: array for name, array in arrays.items() if not name.startswith("#")}


def _take(path: Path, name: str, is_reversed: bool, at: Selection) -> NDArray:
    with reading(path, "an HDF5 file"), h5py.File(path) as file:
        dataset = file[name]
        if not dataset.is_virtual and dataset.id.get_storage_size() == 0:
            check_size(path, (1, *dataset.shape))
            raise InputError(f"{path}: '{name}' was never written")
        return as_numbers(dataset[at[::-1]]).T if is_reversed else as_numbers(dataset[at])
