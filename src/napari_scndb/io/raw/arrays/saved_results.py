"""Results as HDF5 in fastMRI's submission form, and their completed k-space for BART."""

import io
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_scndb.data.record import decode_record
from napari_scndb.data.result import Result
from napari_scndb.physics.fourier import to_kspace

_RECORD = "scndb"
_RECORD_TITLE = "# scndb"
_BART_DIMENSIONS = 16
_COIL, _ECHO, _SLICE = 3, 5, 13


def write_hdf5(first: Result, path: Path, *others: Result) -> None:
    """Several results get a first axis that counts them, and a record each."""
    results, is_one = [first, *others], not others
    # In memory first: on a full disk HDF5 prints pages of its own, and hides the cause.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        for name, attribute in (
            ("reconstruction", "image"),
            ("error_bound", "error_bound"),
            ("phase", "phase"),
        ):
            arrays = [getattr(result, attribute) for result in results]
            if all(array is not None for array in arrays):
                file[name] = arrays[0] if is_one else arrays
        if first.coil_images is not None:
            shape = first.coil_images.shape if is_one else (len(results), *first.coil_images.shape)
            kspace = file.create_dataset("kspace", shape, np.complex64)
            for number, index in np.ndindex(len(results), len(first.image)):
                kspace[index if is_one else (number, index)] = _kspace(results[number], index)
        for number, result in enumerate(results):
            file.attrs[_record_name(number)] = result.record_text()
        if spacing := first.volume.geometry.spacing:
            file.attrs["spacing_mm"] = spacing
    path.write_bytes(content.getbuffer())


def hdf5_record(file: h5py.File, number: int = 0) -> dict[str, Any] | None:
    return decode_record(file.attrs.get(_record_name(number), ""), file.filename)


def write_cfl(first: Result, path: Path, *others: Result) -> None:
    """BART's first dimension runs fastest."""
    with path.open("wb") as file:
        for index in range(len(first.image)):
            for result in (first, *others):
                file.write(_kspace(result, index).swapaxes(1, 2).astype("<c8").tobytes())


def write_cfl_header(first: Result, path: Path, *others: Result) -> None:
    assert first.coil_images is not None
    results, (n_slices, n_coils, rows, columns) = [first, *others], first.coil_images.shape
    sizes = {0: rows, 1: columns, _COIL: n_coils, _ECHO: len(results), _SLICE: n_slices}
    dimensions = " ".join(str(sizes.get(axis, 1)) for axis in range(_BART_DIMENSIONS))
    records = [f"{_RECORD_TITLE}\n{result.record_text()}\n" for result in results]
    path.write_text("".join([f"# Dimensions\n{dimensions}\n", *records]), "ascii", newline="\n")


def cfl_records(header: Path) -> list[dict[str, Any] | None]:
    """One for each volume, if this program wrote the file."""
    with header.open(encoding="utf-8-sig", errors="replace") as lines:
        titles = (line for line in lines if line.strip() == _RECORD_TITLE)
        return [decode_record(next(lines, ""), header) for _ in titles]


def _record_name(number: int) -> str:
    return f"{_RECORD}_{number}" if number else _RECORD


def _kspace(result: Result, index: int) -> np.ndarray:
    assert result.coil_images is not None
    return to_kspace(result.coil_images[index])
