"""Reading volumes and writing results, with one module per format."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output, write_atomically
from napari_scndb.io.formats import HDF5_SUFFIXES as HDF5_SUFFIXES
from napari_scndb.io.formats import NIFTI_SUFFIXES as NIFTI_SUFFIXES
from napari_scndb.io.formats import Format, Opening, data_file, reader_of, writer_of

if TYPE_CHECKING:
    from napari_scndb.data.result import Result

PathLike = str | os.PathLike[str]

SAMPLE_PATH = Path(__file__).parent.parent / "assets" / "sample_brain.nii.gz"

_log = logging.getLogger("napari_scndb")


def format_of(path: Path) -> str:
    """The name of the format that would read ``path``."""
    return reader_of(data_file(path)).name


def open_volumes(
    path: PathLike | Sequence[PathLike],
    on_skip: Callable[[str], object] = _log.warning,
    *,
    axes: str | None = None,
    variable: str | None = None,
    domain: str | None = None,
) -> list[Volume]:
    """The volumes in a file, a DICOM folder (searched recursively) or a list of these.

    Pixels are read when :attr:`Volume.image` is first used. Raises :class:`InputError` if there
    is no volume.

    Parameters
    ----------
    on_skip
        Receives one line for each kind of file that was left out.
    axes
        The order of a bare array's axes, such as ``"row,column,slice"``. Like the next two, it
        is inferred where the data make it clear.
    variable
        Which array to read, in a file with several.
    domain
        ``kspace`` or ``image``.
    """
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(item) for item in path]
    opening = Opening(on_skip, axes, variable, domain)
    volumes: list[Volume] = []
    gathered: dict[Format, list[Path]] = {}
    for item in dict.fromkeys(map(data_file, paths)):
        if not item.exists():
            raise InputError(f"{item}: no such file or folder")
        if item.is_file() and item.stat().st_size == 0:
            raise InputError(f"{item}: the file is empty")
        reader = reader_of(item)
        if (axes or variable or domain) and not reader.arrays:
            raise InputError(f"{item}: only a bare array takes axes, variable and domain")
        if reader.gathers:
            gathered.setdefault(reader, []).append(item)
        else:
            volumes += reader.read(item, opening)
    for reader, items in gathered.items():
        volumes += reader.read(items, opening)
    return volumes


def open_sample() -> Volume:
    """The packaged brain scan (pyradiomics, Harvard Medical School, BSD-3-Clause)."""
    return open_volumes(SAMPLE_PATH)[0]


def check_destination(path: Path, volume: Volume, inputs: Sequence[Path], overwrite: bool) -> None:
    """Raise whatever :func:`save` would about ``path``, before any work is spent."""
    writer = writer_of(path)
    if writer.written_suffixes and path.is_dir():
        raise InputError(f"{path} is a folder")
    if writer.check_destination:
        writer.check_destination(path, volume)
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
    write = writer_of(path).write
    assert write
    with write_atomically(path, overwrite=overwrite) as draft:
        write(result, draft)
    return path
