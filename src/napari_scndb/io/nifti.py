"""NIfTI: slices lie on the axis that the header names, else on the third."""

import gzip
import math
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import nibabel
import numpy as np
from nibabel.analyze import AnalyzeHeader, AnalyzeImage
from nibabel.nifti1 import Nifti1Extension, Nifti1Header, Nifti1Image
from numpy.typing import NDArray

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.record import RESEARCH_NOTICE, decode_record
from napari_scndb.data.volume import MAX_VOLUMES, Volume, check_size
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening
from napari_scndb.io.nifti_pairs import halves_of
from napari_scndb.io.reading import reading

if TYPE_CHECKING:
    from napari_scndb.data.result import Result

_USUAL_AXES = (2, 0, 1)
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
# Deflate cannot shrink data by more than this.
_MAX_COMPRESSION = 1032
# The only fields that a result takes from its source: the others are free text.
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "dim_info", "qform_code", "sform_code"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("srow_x", "srow_y", "srow_z"),
)


def read_nifti(path: Path, _: Opening) -> list[Volume]:
    """One volume, or one per time point of a 4-D file. ``path`` may be either half of a pair."""
    with reading(path, "a NIfTI file"):
        file = _open(path)
        header = _nifti_header(file.header)
        paths = tuple(dict.fromkeys(Path(str(part.filename)) for part in file.file_map.values()))
        paths = tuple(filter(Path.exists, paths))  # Analyze's .mat is optional
        pixel_file = Path(str(file.file_map["image"].filename))
        axes = _axes(header)
        n_slices, rows, columns = ((*file.shape, 1, 1)[axis] for axis in axes)
        n_volumes = math.prod(file.shape[3:])
        check_size(path, (n_slices, rows, columns))
        if not 0 < n_volumes <= MAX_VOLUMES:
            raise InputError(f"{path}: {n_volumes} volumes; the limit is {MAX_VOLUMES:,}")
        dtype = header.get_data_dtype()
        if dtype.kind not in "uifc":
            raise InputError(f"{path}: a colour image; only greyscale MR images can be opened")
        ratio = _MAX_COMPRESSION if _is_compressed(pixel_file) else 1
        if math.prod(file.shape) * dtype.itemsize > pixel_file.stat().st_size * ratio:
            raise InputError(f"{pixel_file}: the file is cut short; its header claims more pixels")
        comments = [ext.content for ext in header.extensions if ext.get_code() == 6]
        records = [decode_record(comment.decode("latin-1"), path) for comment in comments]
        if len(records) != n_volumes:
            records = (records[:1] or [None]) * n_volumes
        geometry = _geometry(header, n_slices)
    load = _Pixels(path, pixel_file).load
    return [
        Volume(
            name=path.name if n_volumes == 1 else f"{path.name}, volume {index}",
            shape=(n_slices, rows, columns),
            load=partial(load, index, axes),
            geometry=geometry,
            phase_axis="first" if header.get_dim_info()[1] == axes[1] else "last",
            files=paths,
            notes=("complex values: their magnitude is used",) if dtype.kind == "c" else (),
            nifti_header=header,
            labelled_kind=(record or {}).get("part", "magnitude"),
            provenance=record,
            load_as_before=None if axes == _USUAL_AXES else partial(load, index, _USUAL_AXES),
        )
        for index, record in enumerate(records)
    ]


def _open(path: Path, keep_open: bool = False) -> AnalyzeImage:
    """NIfTI descends from Analyze, whose pairs have the same suffixes."""
    halves = halves_of(path)
    if missing := next((half for half in halves or () if not half.exists()), None):
        raise InputError(f"{path}: its other half, {missing.name}, is missing")
    file = nibabel.load(halves[0] if halves else path)
    if not isinstance(file, AnalyzeImage):
        raise InputError(f"{path}: not a NIfTI image")
    if halves:
        file.file_map["image"].filename = str(halves[1])  # only one half may be gzipped
    return type(file).from_file_map(file.file_map, mmap=False, keep_file_open=keep_open)


def _nifti_header(header: AnalyzeHeader) -> Nifti1Header:
    if isinstance(header, Nifti1Header):
        return header
    # Analyze does not say which side is left, so only its spacing is kept.
    plain = Nifti1Header()
    plain.set_data_dtype(header.get_data_dtype())
    plain.set_data_shape(header.get_data_shape())
    plain.set_zooms(np.abs(header.get_zooms()))
    return plain


def _axes(header: Nifti1Header) -> tuple[int, int, int]:
    """The file's axes of slices, rows and columns."""
    readout, phase, through = header.get_dim_info()
    if through is None:
        in_plane = {readout, phase} - {None}
        through = 3 - sum(in_plane) if len(in_plane) == 2 else 2
    if (*header.get_data_shape(), 1, 1)[2] == 1:
        through = 2  # one slice cut from a volume keeps the volume's header
    down, across = (axis for axis in range(3) if axis != through)
    return through, down, across


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@dataclass
class _Pixels:
    """Shared by a file's volumes. It pickles as its paths, for workers that are spawned."""

    path: Path
    pixel_file: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pixels, (self.path, self.pixel_file)

    @cached_property
    def _file(self) -> AnalyzeImage:
        if _is_compressed(self.pixel_file):
            # nibabel stops before gzip's checksum, and would return damaged pixels as they are.
            with gzip.open(self.pixel_file) as stream:
                while stream.read(2**24):
                    pass
        file = _open(self.path)
        # Or every time point would be unpacked from the file's start.
        return _open(self.path, keep_open=True) if math.prod(file.shape[3:]) > 1 else file

    def load(self, index: int, axes: tuple[int, ...]) -> NDArray:
        with reading(self.pixel_file, "a NIfTI file"):
            place = np.unravel_index(index, self._file.shape[3:], order="F")
            data = np.asarray(self._file.dataobj[(..., *place)])
        data = data.reshape((*data.shape, 1, 1)[:3]).transpose(axes)
        data = np.abs(data) if np.iscomplexobj(data) else data
        if data.dtype.kind == "f" and (outside := np.isnan(data)).any():
            if outside.all():
                raise InputError(f"{self.path}: every pixel is NaN")
            data = np.where(outside, 0, data)  # resampling and masking leave NaN around an image
        return data


def _geometry(header: Nifti1Header, n_slices: int) -> Geometry:
    through, down, across = _axes(header)
    affine = header.get_best_affine()
    affine[:3] *= _MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)
    if not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        return Geometry()
    geometry = Geometry.from_affine(affine[:, [down, across, through, 3]], n_slices)
    codes = (int(header["sform_code"]), int(header["qform_code"]))
    # Libraries write a bare diagonal when they know only the spacing; it is not really RAS.
    spacing_only = 1 not in codes and np.array_equal(affine, np.diag(np.abs(np.diag(affine))))
    return Geometry(geometry.spacing) if spacing_only or not any(codes) else geometry


def require_even_slices(_: Path, volume: Volume) -> None:
    if not volume.geometry.is_regular:
        raise InputError(
            f"{volume.label}: NIfTI cannot hold unevenly spaced slices; save a DICOM series instead"
        )


# The header's description holds 80 characters.
_SHORT_NOTICE = "Research only. Not for clinical use."


def write_nifti(first: "Result", path: Path, *others: "Result") -> None:
    """Further echoes or frames lie along the fourth axis, and each has its own record."""
    results = [first, *others]
    _write([result.image for result in results], results, path)


def write_phase(first: "Result", path: Path, *others: "Result") -> None:
    """In radians."""
    results = [first, *others]
    _write([r.phase for r in results if r.phase is not None], results, path, part="phase")


def _write(images: list[NDArray], results: list["Result"], path: Path, **more: str) -> None:
    result, source = results[0], results[0].volume.nifti_header
    volume, header = result.volume, cast(Any, Nifti1Header())
    planes = [
        image.transpose(np.argsort(_axes(source) if source else _USUAL_AXES)) for image in images
    ]
    data = np.stack(planes, axis=-1) if len(planes) > 1 else planes[0]
    if source:
        shape = source.get_data_shape()
        if len(planes) == 1:
            data = data.reshape(shape if math.prod(shape[3:]) == 1 else shape[:3])
        header.set_data_shape(data.shape)
        for name in _GEOMETRY_FIELDS:
            header[name] = source[name]
    else:
        header.set_data_shape(data.shape)
        affine = volume.geometry.affine()
        known = volume.geometry.orientation is not None
        # Code 1 is the scanner's frame. Code 2 on a bare diagonal says that only spacing is known.
        header.set_sform(affine, code=1 if known else 2)
        header.set_qform(affine, code=int(known))
        if not np.allclose(header.get_qform(), affine, atol=1e-3):
            header["qform_code"] = 0  # it cannot hold a tilted stack's shear
        header.set_xyzt_units("mm" if volume.geometry.spacing else "unknown")
        header.set_dim_info(*((0, 1) if result.settings.phase_axis == "last" else (1, 0)), 2)
    notices = list(dict.fromkeys(notice for each in results for notice in each.notices))
    header["descrip"] = " ".join([*notices, _SHORT_NOTICE if notices else RESEARCH_NOTICE])
    for each in results:
        header.extensions.append(Nifti1Extension("comment", each.record_text(**more).encode()))
    nibabel.save(Nifti1Image(data, None, header), path)
