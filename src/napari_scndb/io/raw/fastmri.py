"""fastMRI's HDF5 layout: raw data in, the submission form in and out."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.record import decode_record
from napari_scndb.data.volume import RawData, Volume, check_size
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening
from napari_scndb.io.mask_file import to_lines
from napari_scndb.io.raw.ismrmrd_header import Header, parse_header
from napari_scndb.io.reading import reading
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image
from napari_scndb.physics.masks import Lines, PhaseAxis

if TYPE_CHECKING:
    from napari_scndb.data.result import Result

MAX_SLICE_SAMPLES = 2**26
_IMAGES = ("reconstruction", "reconstruction_rss", "reconstruction_esc")
_WHAT = "a fastMRI file"


def recognises(path: Path) -> bool:
    with h5py.File(path) as file:
        return any(name in file for name in ("kspace", *_IMAGES))


def read(path: Path, opening: Opening) -> list[Volume]:
    with reading(path, _WHAT), h5py.File(path) as file:
        _refuse_other_layouts(path, file)
        if "kspace" in file:
            return [_raw_volume(path, file)]
        for name in _IMAGES:
            if name in file:
                return [_image_volume(path, file, name)]
    raise InputError(f"{path}: not a fastMRI file; it has no 'kspace' or 'reconstruction'")


def _refuse_other_layouts(path: Path, file: h5py.File) -> None:
    if isinstance(file.get("dataset"), h5py.Group):
        raise InputError(f"{path}: an ISMRMRD file; convert it to the fastMRI layout first")
    if "kspace" not in file:
        return
    kspace = file["kspace"]
    if kspace.ndim == 5 and kspace.dtype.kind != "c":
        raise InputError(f"{path}: fastMRI breast data is radial; only Cartesian data can be read")
    if kspace.ndim == 5 or "calibration_data" in file:
        raise InputError(f"{path}: fastMRI prostate data needs GRAPPA and averaging; not supported")
    if kspace.ndim not in (3, 4) or kspace.dtype.kind != "c":
        raise InputError(
            f"{path}: 'kspace' must be complex [slices, rows, columns] or [slices, coils, rows, "
            f"columns], not {kspace.dtype} {kspace.shape}"
        )


def _check_dataset(path: Path, dataset: h5py.Dataset) -> None:
    check_size(path, (dataset.shape[0], *dataset.shape[-2:]))
    if not 0 < dataset.size // len(dataset) <= MAX_SLICE_SAMPLES:
        raise InputError(
            f"{path}: a slice of {dataset.shape[1:]} is empty or too large; the limit is "
            f"{MAX_SLICE_SAMPLES:,} samples"
        )
    if not dataset.is_virtual and dataset.id.get_storage_size() == 0:
        raise InputError(f"{path}: '{dataset.name[1:]}' was never written")


def _image_volume(path: Path, file: h5py.File, name: str) -> Volume:
    dataset = file[name]
    if dataset.ndim != 3 or dataset.dtype.kind not in "uif":
        raise InputError(f"{path}: '{name}' must be real [slices, rows, columns]")
    _check_dataset(path, dataset)
    spacing = file.attrs.get("spacing_mm")
    return Volume(
        name=path.name,
        shape=dataset.shape,
        load=partial(_read, path, name, ()),
        geometry=Geometry(None if spacing is None else tuple(spacing.tolist())),
        files=(path,),
        provenance=decode_record(file.attrs.get("scndb", ""), path),
    )


def _raw_volume(path: Path, file: h5py.File) -> Volume:
    kspace = file["kspace"]
    _check_dataset(path, kspace)
    n_slices, encoded = len(kspace), kspace.shape[-2:]
    has_header = "ismrmrd_header" in file
    header = parse_header(file["ismrmrd_header"][()]) if has_header else Header()
    if header.trajectory not in (None, "cartesian"):
        raise InputError(f"{path}: a {header.trajectory} scan; only Cartesian data can be read")

    # A single-coil file's reconstruction_rss comes from other data and gives the crop alone.
    names = [name for name in ("reconstruction_esc", "reconstruction_rss") if name in file]
    own_name = "reconstruction_esc" if kspace.ndim == 3 else "reconstruction_rss"
    target = own_name if own_name in names else None
    if names:
        target_shape = file[target or names[0]].shape
        crop = target_shape[1:]
        if len(crop) != 2 or target_shape[0] != n_slices or np.greater(crop, encoded).any():
            raise InputError(f"{path}: the target {target_shape} does not fit {kspace.shape}")
    else:
        crop = header.crop or encoded
        if encoded[1] < crop[1]:
            crop = (encoded[1], encoded[1])  # the narrow FLAIR files
        crop = (min(crop[0], encoded[0]), crop[1])

    read = partial(_read_kspace, path)
    phase_axis, acquired, mask = _sampling(path, file, header, read(n_slices // 2))
    raw = RawData(read, encoded, acquired, mask, square_metrics=has_header)
    compute = partial(_images_from_kspace, raw, n_slices, crop, phase_axis)
    inferred = mask is not None and "mask" not in file
    return Volume(
        name=path.name,
        shape=(n_slices, crop[0], crop[1]),
        load=partial(_read, path, target, ()) if target and mask is None else compute,
        source="kspace" if mask is None else "undersampled",
        geometry=Geometry(header.spacing, thickness=header.thickness),
        phase_axis=phase_axis,
        signed=False,
        files=(path,),
        subject=str(file.attrs.get("patient_id", "")) or None,
        notes=("k-space has empty lines, so it is taken as undersampled",) if inferred else (),
        raw=raw,
    )


def _sampling(
    path: Path, file: h5py.File, header: Header, kspace: NDArray
) -> tuple[PhaseAxis, Lines, Lines | None]:
    """The phase axis, the lines of a full scan and, if it is undersampled, those that it has."""
    shape = kspace.shape[-2:]
    measured = (kspace != 0).any(axis=0)
    if "mask" in file:
        if file["mask"].size > measured.size * len(file["kspace"]):
            raise InputError(f"{path}: the mask {file['mask'].shape} does not fit k-space {shape}")
        lines, axis = to_lines(file["mask"][()], path)
    else:
        lines, axis = _gaps(measured, path)
    phase_axis = axis or "last"
    width = shape[-1 if phase_axis == "last" else 0]
    if len(lines) != width:
        raise InputError(f"{path}: the mask has {len(lines)} entries for {width} k-space lines")

    acquired = np.ones(width, bool)
    recorded = measured.any(axis=0 if phase_axis == "last" else 1)
    if header.acquired_columns and phase_axis == "last":
        left, right = header.acquired_columns
        acquired[:left] = acquired[right:] = False
    elif lines.all() and _span(recorded).sum() >= width / 2:
        acquired = _span(recorded)
    if not acquired[width // 2]:
        raise InputError(f"{path}: the header's encoding limits leave out the centre of k-space")
    return phase_axis, acquired, None if lines[acquired].all() else lines & acquired


def _span(recorded: Lines) -> Lines:
    """True from the first recorded line to the last."""
    return np.maximum.accumulate(recorded) & np.maximum.accumulate(recorded[::-1])[::-1]


def _gaps(measured: Any, path: Path) -> tuple[Lines, PhaseAxis | None]:
    """The mask of a file that stores none, from the exact zeros that undersampling leaves."""
    rows, columns = measured.any(axis=1), measured.any(axis=0)
    row_gaps, column_gaps = ((_span(lines) & ~lines).mean() > 0.1 for lines in (rows, columns))
    # An elliptical shutter empties the corners only, a fifth of the whole.
    scattered = measured.any() and measured[np.ix_(rows, columns)].mean() < 0.6
    if scattered or (row_gaps and column_gaps):
        raise InputError(f"{path}: k-space is undersampled in 2-D; only whole lines are supported")
    if row_gaps:
        return rows, "first"
    return (columns if column_gaps else np.ones_like(columns)), None


def _read(path: Path, name: str, selection: int | tuple[()]) -> NDArray:
    with reading(path, _WHAT), h5py.File(path) as file:
        return file[name][selection]


def _read_kspace(path: Path, index: int) -> NDArray[np.complex64]:
    kspace = _read(path, "kspace", index).astype(np.complex64, copy=False)
    if not np.isfinite(kspace).all():
        raise InputError(f"{path}: slice {index} of k-space has NaN or infinite values")
    return kspace.reshape(-1, *kspace.shape[-2:])


def _images_from_kspace(
    raw: RawData, n_slices: int, crop: tuple[int, int], phase_axis: PhaseAxis
) -> NDArray[np.float32]:
    lines = raw.acquired if raw.mask is None else raw.mask
    keep = lines if phase_axis == "last" else lines[:, None]
    images = np.empty((n_slices, *crop), np.float32)
    for index in range(n_slices):
        images[index] = root_sum_of_squares(center_crop(to_image(raw.read(index) * keep), crop))
    return images


def write_submission(result: "Result", path: Path) -> None:
    with h5py.File(path, "w") as file:
        file["reconstruction"] = result.image
        file.attrs["scndb"] = result.record_text()
        if spacing := result.volume.geometry.spacing:
            file.attrs["spacing_mm"] = spacing
