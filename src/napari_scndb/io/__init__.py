"""Reading volumes and writing results, with one module per format."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output, remove_drafts, write_atomically

if TYPE_CHECKING:
    from napari_scndb.data.result import Result

PathLike = str | os.PathLike[str]

NIFTI_SUFFIXES = (".nii.gz", ".nii")
HDF5_SUFFIXES = (".h5", ".hdf5")
SAMPLE_PATH = Path(__file__).parent.parent / "assets" / "sample_brain.nii.gz"

_log = logging.getLogger("napari_scndb")


def format_of(path: Path) -> str:
    """``nifti`` or ``h5`` by suffix; otherwise ``dicom``, whose files need none."""
    name = path.name.lower()
    if name.endswith(NIFTI_SUFFIXES):
        return "nifti"
    return "h5" if name.endswith(HDF5_SUFFIXES) else "dicom"


def open_volumes(
    path: PathLike | Sequence[PathLike], on_skip: Callable[[str], object] = _log.warning
) -> list[Volume]:
    """The volumes in a file, a DICOM folder (searched recursively) or a list of these.

    ``on_skip`` receives one line for each kind of file that was left out. Pixels are read when
    :attr:`Volume.image` is first used. Raises :class:`InputError` if there is no volume.
    """
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(item) for item in path]
    volumes: list[Volume] = []
    dicom_paths = []
    # Each format's library takes a while to import, so only the needed one is.
    for item in paths:
        if not item.exists():
            raise InputError(f"{item}: no such file or folder")
        if item.is_file() and item.stat().st_size == 0:
            raise InputError(f"{item}: the file is empty")
        if item.is_dir() or format_of(item) == "dicom":
            dicom_paths.append(item)
        elif format_of(item) == "nifti":
            from napari_scndb.io.nifti import read_nifti

            volumes += read_nifti(item)
        else:
            from napari_scndb.io.raw.fastmri import read_fastmri

            volumes.append(read_fastmri(item))
    if dicom_paths:
        from napari_scndb.io.dicom.series import read_dicom

        volumes += read_dicom(dicom_paths, on_skip)
    return volumes


def open_sample() -> Volume:
    """The packaged brain scan (pyradiomics, Harvard Medical School, BSD-3-Clause)."""
    return open_volumes(SAMPLE_PATH)[0]


def check_destination(path: Path, volume: Volume, inputs: Sequence[Path], overwrite: bool) -> None:
    """Raise whatever :func:`save` would about ``path``, before any work is spent."""
    kind = format_of(path)
    if kind == "dicom":
        from napari_scndb.io.dicom.write import check_series_destination

        check_series_destination(path, volume)
    elif path.is_dir():
        raise InputError(f"{path} is a folder")
    elif kind == "nifti" and not volume.geometry.is_regular:
        raise InputError(
            f"{volume.label}: NIfTI cannot hold unevenly spaced slices; save a DICOM series instead"
        )
    check_output(path, inputs, overwrite)


def save(result: "Result", path: PathLike, *, overwrite: bool = False) -> Path:
    """Write ``result`` as ``.h5``, ``.nii.gz``, ``.nii`` or, for a folder, a DICOM series.

    The output appears whole or not at all. An input is never replaced, and an existing result
    only with ``overwrite``.
    """
    path = Path(path)
    if not result.finished.all():
        raise InputError(
            f"only {result.finished.sum()} of {len(result.finished)} slices are reconstructed; "
            "finish the rest before saving"
        )
    check_destination(path, result.volume, result.input_files, overwrite)
    if format_of(path) == "nifti":
        from napari_scndb.io.nifti import write_nifti as write
    elif format_of(path) == "h5":
        from napari_scndb.io.raw.fastmri import write_submission as write
    else:
        from napari_scndb.io.dicom.write import write_series as write
    remove_drafts(path)
    with write_atomically(path) as draft:
        write(result, draft)
    return path
