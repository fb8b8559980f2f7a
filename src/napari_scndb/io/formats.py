"""The table of formats. A new format is one module and one row; modules load when first used."""

import pkgutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError

if TYPE_CHECKING:
    from napari_scndb.io.raw.arrays.stored_array import Array


@dataclass(frozen=True)
class Opening:
    """What the caller of :func:`napari_scndb.open_volumes` tells a reader."""

    on_skip: Callable[[str], object]
    axes: str | None = None
    variable: str | None = None
    domain: str | None = None


class UnclearArray(InputError):
    """The user has to say what a bare array holds. ``guess`` is a likely order of its axes."""

    def __init__(self, path: Path, question: str, guess: str = "") -> None:
        super().__init__(f"{path}: {question}")
        self.path, self.guess = path, guess


@dataclass(frozen=True)
class Companion:
    """A second file, which complex output puts beside the first. ``path_for`` names it."""

    path_for: Callable[[Path], Path]
    write: Callable[..., None]


@dataclass(frozen=True)
class Format:
    """One kind of file.

    Attributes
    ----------
    suffixes
        How its files' names end, in lower case. Formats may share a suffix.
    recognises
        Tells cheaply, by content, whether a path is of this format.
    read
        Takes a path and an :class:`Opening`, and gives the volumes.
    write, written_suffixes
        Saves a result to a path with one of these suffixes. Any further echoes or frames follow
        as further arguments.
    companion, needs_complex
        What complex output adds, and whether that is all that the format can hold.
    check_destination
        Raises what ``write`` would about a path and a volume, before any work is spent.
    gathers
        ``read`` takes the list of all its files and folders, since a volume may span them.
    sidecar
        The suffix of a header that lies beside the data file, and stands for it.
    arrays
        For a format of bare arrays, which take ``axes``, ``variable`` and ``domain``: gives
        those in a file that could be a scan, by name.
    """

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[Path], bool]
    read: Callable[[Any, Opening], list[Volume]]
    write: Callable[..., None] | None = None
    written_suffixes: tuple[str, ...] = ()
    check_destination: Callable[[Path, Volume], None] | None = None
    gathers: bool = False
    sidecar: str | None = None
    arrays: Callable[[Path], dict[str, "Array"]] | None = None
    companion: Companion | None = None
    needs_complex: bool = False


def late(name: str) -> Callable[..., Any]:
    """The function ``module:name`` of this package, imported when it is called."""
    return lambda *arguments: pkgutil.resolve_name(f"napari_scndb.io.{name}")(*arguments)


def _raw(name: str, module: str, suffixes: tuple[str, ...], **more: Any) -> Format:
    recognises, read = (late(f"raw.{module}:{function}") for function in ("recognises", "read"))
    return Format(name, suffixes, recognises, read, **more)


NIFTI_SUFFIXES = (".nii.gz", ".nii")
HDF5_SUFFIXES = (".h5", ".hdf5")


def _phase_file(path: Path) -> Path:
    suffix = next(ending for ending in NIFTI_SUFFIXES if path.name.lower().endswith(ending))
    return path.with_name(f"{path.name[: -len(suffix)]}_phase{suffix}")


DICOM = Format(
    "dicom",
    (".dcm", ".ima", ".dcm.gz", ".ima.gz", ".zip", ".tar", ".tar.gz", ".tgz"),
    late("dicom.recognise:holds_dicom"),
    late("dicom.series:read_dicom"),
    write=late("dicom.write:write_series"),
    check_destination=late("dicom.write:check_series_destination"),
    gathers=True,
)
FORMATS = [
    Format(
        "h5",
        HDF5_SUFFIXES,
        late("raw.arrays.fastmri:recognises"),
        late("raw.arrays.fastmri:read"),
        write=late("raw.arrays.saved_results:write_hdf5"),
        written_suffixes=HDF5_SUFFIXES,
        arrays=late("raw.arrays.fastmri:arrays"),
    ),
    _raw("ismrmrd", "scanner.mrd", (*HDF5_SUFFIXES, ".mrd")),
    _raw("twix", "scanner.twix", (".dat",)),
    _raw(
        "bart",
        "arrays.cfl",
        (".cfl",),
        sidecar=".hdr",
        arrays=late("raw.arrays.cfl:arrays"),
        write=late("raw.arrays.saved_results:write_cfl"),
        written_suffixes=(".cfl",),
        companion=Companion(
            lambda path: path.with_suffix(".hdr"), late("raw.arrays.saved_results:write_cfl_header")
        ),
        needs_complex=True,
    ),
    _raw("matlab", "arrays.matlab", (".mat",), arrays=late("raw.arrays.matlab:arrays")),
    _raw(
        "numpy",
        "arrays.numpy_files",
        (".npy", ".npz"),
        arrays=late("raw.arrays.numpy_files:arrays"),
    ),
    Format(
        "nifti",
        NIFTI_SUFFIXES,
        Path.is_file,
        late("nifti:read_nifti"),
        write=late("nifti:write_nifti"),
        written_suffixes=NIFTI_SUFFIXES,
        check_destination=late("nifti:require_even_slices"),
        companion=Companion(_phase_file, late("nifti:write_phase")),
    ),
    Format(
        "nifti",
        (".img", ".img.gz"),
        late("nifti_pairs:is_nifti_pair"),
        late("nifti:read_nifti"),
        sidecar=".hdr",
    ),
    DICOM,
]


def suffixes() -> list[str]:
    """Every suffix that can be opened."""
    endings = (ending for row in FORMATS for ending in (*row.suffixes, row.sidecar) if ending)
    return list(dict.fromkeys(endings))


def data_file(path: Path) -> Path:
    """The file that a header beside it stands for; any other path itself."""
    header = path.with_suffix("") if path.suffix == ".gz" else path
    rows = [row for row in FORMATS if row.sidecar == header.suffix.lower()]
    siblings = (header.with_suffix(suffix) for row in rows for suffix in row.suffixes)
    return next((file for file in siblings if file.is_file() and _claims(file, rows)), path)


def recognises(path: Path) -> bool:
    """Whether ``path`` holds something that can be opened. It is cheap, and reads no pixels."""
    path = data_file(path)
    return _claims(path, [*_named(path), DICOM]) is not None


def reader_of(path: Path) -> Format:
    """The format by suffix and content. DICOM takes folders and other names: it needs no suffix."""
    named = _named(path)
    if named in ([], [DICOM]):
        return DICOM
    # Where none knows the content, the format that the name promises says what is wrong.
    return _claims(path, [*named, DICOM]) or named[0]


def is_bare(path: Path) -> bool:
    """Whether the name is that of a format which holds nothing but bare arrays."""
    return any(row.arrays and (row.needs_complex or not row.write) for row in _named(path))


def is_stray(path: Path) -> bool:
    """Whether a search of a folder passes over it: an array may be labels, a .dat anything."""
    path = data_file(path)
    return is_bare(path) or not (reader_of(path).write or recognises(path))


def writer_of(path: Path) -> Format:
    name = path.name.lower()
    return next((row for row in FORMATS if name.endswith(row.written_suffixes)), DICOM)


def _named(path: Path) -> list[Format]:
    rows = [row for row in FORMATS if path.name.lower().endswith(row.suffixes)]
    return [] if rows and path.is_dir() else rows


def _claims(path: Path, rows: list[Format]) -> Format | None:
    for row in rows:
        with suppress(OSError, InputError):
            if row.recognises(path):
                return row
    return None
