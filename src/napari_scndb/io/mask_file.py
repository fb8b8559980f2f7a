"""A user's own mask, from a NumPy, HDF5 or text file."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import MAX_SIDE
from napari_scndb.errors import InputError
from napari_scndb.io import PathLike
from napari_scndb.io.formats import HDF5_SUFFIXES
from napari_scndb.io.reading import reading
from napari_scndb.physics.masks import is_plane, to_lines

_MAX_ENTRIES = MAX_SIDE**2


def read_mask(path: PathLike) -> NDArray[np.bool_]:
    """The 0s and 1s in a ``.npy`` file, a text file or the ``mask`` of an ``.h5`` file."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such mask file")
    with reading(path, "a mask of 0s and 1s (.npy, .h5 or text)"):
        if path.suffix.lower() in HDF5_SUFFIXES:
            import h5py  # slow to load, and most commands do without

            with h5py.File(path) as file:
                if "mask" not in file:
                    raise InputError(f"{path}: it has no 'mask'")
                _check_entries(path, file["mask"].size)
                values = file["mask"][()]
        elif path.suffix.lower() == ".npy":
            values = np.load(path, mmap_mode="r")
            _check_entries(path, values.size)
        else:
            _check_entries(path, path.stat().st_size // 32)
            text = path.read_text("utf-8-sig").lower().replace("true", "1").replace("false", "0")
            rows = [re.findall(r"[^\s,;\"'\[\]]+", row) for row in text.splitlines()]
            rows = [row for row in rows if row]
            # Rows of unequal length are one long list that was wrapped.
            ragged = len({len(row) for row in rows}) > 1
            values = np.array([cell for row in rows for cell in row] if ragged else rows, float)
        if not np.isin(values, (0, 1)).all():
            raise InputError(f"{path}: a mask holds only 0 (skipped) and 1 (sampled)")
        if not is_plane(values):
            to_lines(values, path)
        return np.asarray(values != 0)


def _check_entries(path: Path, count: int) -> None:
    if count > _MAX_ENTRIES:
        raise InputError(f"{path}: too large for a mask; the limit is {_MAX_ENTRIES:,} entries")
