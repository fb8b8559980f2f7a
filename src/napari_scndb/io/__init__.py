"""Reading volumes and writing results, with one module per format."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from napari_scndb.data.echoes import as_echoes
from napari_scndb.data.reference import geometry_mismatch
from napari_scndb.data.result import Result
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output, write_atomically
from napari_scndb.io.formats import HDF5_SUFFIXES as HDF5_SUFFIXES
from napari_scndb.io.formats import NIFTI_SUFFIXES as NIFTI_SUFFIXES
from napari_scndb.io.formats import Companion, Format, Opening, data_file, reader_of, writer_of

PathLike = str | os.PathLike[str]

SAMPLE_PATH = Path(__file__).parent.parent / "assets" / "sample_brain.nii.gz"
RAW_SAMPLE_PATH = SAMPLE_PATH.with_name("sample_raw_brain.h5")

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
            volumes += as_echoes(reader.read(item, opening))
    for reader, items in gathered.items():
        volumes += reader.read(items, opening)
    return volumes


def open_sample(*, raw: bool = False) -> Volume:
    """A packaged brain scan that no packaged model was trained on.

    Parameters
    ----------
    raw
        False gives 25 magnitude slices (pyradiomics, Harvard Medical School, BSD-3-Clause). True
        gives one slice of k-space from 7 coils (Cruz and Kuestner, midas.lab, MIT).
    """
    return open_volumes(RAW_SAMPLE_PATH if raw else SAMPLE_PATH)[0]


def check_destination(path: Path, results: Sequence[Result], overwrite: bool) -> None:
    """Raise whatever :func:`save` would about ``path``, before any work is spent."""
    writer, first = writer_of(path), results[0]
    if writer.written_suffixes and path.is_dir():
        raise InputError(f"{path} is a folder")
    if len({result.settings.complex_output for result in results}) > 1:
        raise InputError("only some of these results have complex output; save them apart")
    if writer.needs_complex and not first.settings.complex_output:
        raise InputError(f"{path} would hold k-space, which needs complex output (--complex)")
    for number, result in enumerate(results):
        if writer.written_suffixes and (mismatch := geometry_mismatch(first.volume, result.volume)):
            raise InputError(
                f"{path} cannot hold all {len(results)} volumes, since the one at {number} differs "
                f"from the first: {mismatch}; save them apart, or as DICOM"
            )
        if writer.check_destination:
            writer.check_destination(path, result.volume)
    inputs = [file for result in results for file in result.input_files]
    check_output(path, inputs, overwrite, is_folder=not writer.written_suffixes)
    if writer.companion and first.settings.complex_output:
        beside = writer.companion.path_for(path)
        check_output(beside, inputs, overwrite)
        # The user never named this file, and only a header belongs to whatever lies beside it.
        if beside.exists() and beside.suffix != writer.sidecar and not _is_our_phase(beside):
            raise InputError(f"{beside} is in the way of the phase; choose another output")


def save(result: Result | Sequence[Result], path: PathLike, *, overwrite: bool = False) -> Path:
    """Write ``result`` as ``.h5``, ``.nii.gz``, ``.nii``, ``.cfl`` or, for a folder, DICOM.

    A list of echoes or frames gives one file with a further axis, or a DICOM series each. The
    output appears whole or not at all. An input is never replaced, and an existing result only
    with ``overwrite``.
    """
    path, results = Path(path), list(result) if isinstance(result, Sequence) else [result]
    if not results:
        raise InputError("there is no result to save")
    for each in results:
        if not isinstance(each, Result):
            raise InputError(f"save takes what reconstruct gives, not {type(each).__name__}")
        if not each.finished.all():
            raise InputError(
                f"only {each.finished.sum()} of {len(each.finished)} slices are reconstructed; "
                "finish the rest before saving"
            )
    check_destination(path, results, overwrite)
    (first, *others), writer = results, writer_of(path)
    assert writer.write
    with write_atomically(path, overwrite=overwrite) as draft:
        writer.write(first, draft, *others)
        if writer.companion:
            _update_companion(writer.companion, path, results, overwrite)
    return path


def _update_companion(
    companion: Companion, path: Path, results: list[Result], overwrite: bool
) -> None:
    (first, *others), beside = results, companion.path_for(path)
    if first.settings.complex_output:
        with write_atomically(beside, overwrite=overwrite) as draft:
            companion.write(first, draft, *others)
    elif overwrite and path.exists() and _is_our_phase(beside):
        beside.unlink()  # it would pass for the new magnitude's phase


def _is_our_phase(path: Path) -> bool:
    try:
        volume = open_volumes(path)[0]
    except InputError:
        return False
    return bool(volume.provenance) and volume.labelled_kind == "phase"
