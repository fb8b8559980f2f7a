"""A result as a derived series of classic MR images."""

import io
import math
from collections.abc import Iterable
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from pydicom.valuerep import DSfloat

from napari_scndb import __version__
from napari_scndb.data.captions import caption_of
from napari_scndb.data.geometry import Geometry
from napari_scndb.data.record import RESEARCH_NOTICE, decode_record
from napari_scndb.data.reference import geometry_mismatch
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.archives import StoredFile
from napari_scndb.io.dicom.files import read_image_file
from napari_scndb.io.dicom.patient import Tags, add_copied_tags, dataset_of
from napari_scndb.io.dicom.tags import text
from napari_scndb.io.folders import is_clutter

if TYPE_CHECKING:
    from napari_scndb.data.result import Result

# Someone who types one of these expects a file, not a folder.
_FILE_SUFFIXES = (
    *(
        ".csv",
        ".dcm",
        ".gz",
        ".hdf",
        ".hdr",
        ".img",
        ".jpg",
        ".json",
        ".mat",
        ".mha",
        ".npy",
        ".npz",
    ),
    *(".nrrd", ".png", ".tar", ".tgz", ".tif", ".tiff", ".txt", ".xyz", ".zip"),
)
_UNKNOWN_SEQUENCE = {"ScanningSequence": "RM", "MRAcquisitionType": "", "EchoTrainLength": ""}
_LARGEST_STORED = 2**16 - 1
# Below this peak, rounding to whole numbers would leave fewer than 10 bits of grey.
_SMALLEST_ROUNDED = 1000


def check_series_destination(folder: Path, volume: Volume) -> None:
    if folder.is_file() or (folder.suffix.lower() in _FILE_SUFFIXES and not folder.is_dir()):
        raise InputError(f"{folder}: the output must be .h5, .nii.gz, .nii or a folder for DICOM")
    if folder.is_dir():
        if folder.samefile(Path.cwd()):
            raise InputError(f"{folder} is the current folder; name a new one for the series")
        if not all(is_clutter(file.name) or _is_ours(file) for file in folder.iterdir()):
            raise InputError(f"{folder} holds other files; a DICOM series needs its own folder")
    orientation = volume.geometry.orientation
    if orientation is not None and abs(orientation[:3] @ orientation[3:]) > 1e-3:
        raise InputError(
            f"{volume.label}: DICOM cannot hold its sheared slices; save NIfTI instead"
        )


def _is_ours(path: Path) -> bool:
    try:
        return bool(
            decode_record(text(read_image_file(StoredFile(path))[1], "ImageComments"), path)
        )
    except InputError:
        return False


def write_series(first: "Result", path: Path, *others: "Result") -> None:
    """A series for each result, and one for each phase.

    Every tag is built afresh: most source headers have errors of their own.
    """
    results = [first, *others]
    # One gain for all echoes, whose ratios are what a user measures.
    peak = max(float(result.image.max()) for result in results)
    # DICOM's window cannot be narrower than 1, and fastMRI's values lie around 1e-4.
    gain = 10.0 ** (3 - math.floor(math.log10(peak))) if 0 < peak < 10 else 1.0
    series = [(result, False) for result in results]
    series += [(result, True) for result in results if result.phase is not None]
    study, frames, numbers = generate_uid(prefix=None), dict[int, str](), set[int]()
    path.mkdir()
    for place, (result, is_phase) in enumerate(series):
        volume = result.volume
        source = {"StudyInstanceUID": study, **_UNKNOWN_SEQUENCE}
        if volume.dicom:
            source |= volume.dicom.read_sequence_tags() | volume.dicom.read_tags()
        first_free = 9000 + int(float(source.get("SeriesNumber", 0))) % 1_000_000
        number = next(n for n in count(first_free) if n not in numbers)
        numbers.add(number)
        source["SeriesNumber"] = str(number)
        if volume.geometry.orientation is None or "FrameOfReferenceUID" not in source:
            # A new one, so that viewers align it only with its own echoes and phase.
            like = next(n for n, r in enumerate(results) if not geometry_mismatch(volume, r.volume))
            source["FrameOfReferenceUID"] = frames.setdefault(like, generate_uid(prefix=None))
        dataset = _series_tags(result, source, gain, is_phase)
        if is_phase:
            planes = _phase_pixels(dataset, result)
        else:
            planes = _magnitude_pixels(dataset, result, peak, gain)
        prefix = f"{place + 1:03}-" if len(series) > 1 else ""
        _write_slices(dataset, volume, planes, path, prefix)
    # Named last, so that what a killed export leaves in its hidden draft looks unfinished.
    for part in sorted(path.iterdir()):
        part.rename(part.with_suffix(".dcm"))


def _write_slices(
    dataset: Dataset, volume: Volume, planes: Iterable[NDArray], folder: Path, prefix: str
) -> None:
    positions = _add_geometry(dataset, volume.geometry, volume.shape[0])
    for index, plane in enumerate(planes):
        dataset.SOPInstanceUID = generate_uid(prefix=None)
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = _decimals(positions[index])
        if volume.dicom:
            _name_source(dataset, *volume.dicom.images[index])
        stored = np.rint(plane).clip(0, _LARGEST_STORED)
        dataset.set_pixel_data(stored.astype("<u2"), "MONOCHROME2", 16, generate_instance_uid=False)
        # pydicom would put a whole traceback into the message of a full disk.
        encoded = io.BytesIO()
        dataset.save_as(encoded, enforce_file_format=True)
        (folder / f"{prefix}{index + 1:04}.part").write_bytes(encoded.getvalue())


def _magnitude_pixels(
    dataset: Dataset, result: "Result", peak: float, gain: float
) -> Iterable[NDArray]:
    origin = result.volume.dicom
    window = (origin and origin.read_window()) or (0, float(result.image.max()))
    slope = _add_scale(dataset, peak * gain, window[0] * gain, window[1] * gain)
    return (plane.astype(np.float64) * gain / slope for plane in result.image)


def _phase_pixels(dataset: Dataset, result: "Result") -> Iterable[NDArray]:
    """Rescaled, they are radians."""
    assert result.phase is not None
    slope, intercept = _decimals([2 * math.pi / _LARGEST_STORED, -math.pi])
    dataset.RescaleSlope, dataset.RescaleIntercept = slope, intercept
    return ((plane.astype(np.float64) - intercept) / slope for plane in result.phase)


def _add_scale(dataset: Dataset, peak: float, black: float, white: float) -> float:
    """Set and return the slope. Rescaling is no part of an MR image, so viewers may ignore it."""
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, 0
    if peak > 0 and not _SMALLEST_ROUNDED <= peak <= _LARGEST_STORED:
        # No window suits both kinds of viewer. Without one, each fits its own to the pixels.
        dataset.RescaleSlope = _decimal(peak / _LARGEST_STORED)
    else:
        width = max(white - black, 1.0)
        dataset.WindowCenter, dataset.WindowWidth = _decimals([black + width / 2, width])
    return float(dataset.RescaleSlope)


def _series_tags(result: "Result", source: Tags, gain: float, is_phase: bool) -> Dataset:
    geometry = result.volume.geometry
    placed = geometry.orientation is not None
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID, dataset.Modality = MRImageStorage, "MR"
    dataset.ImageType = ["DERIVED", "SECONDARY", *(["PHASE MAP", "P"] if is_phase else ["OTHER"])]
    add_copied_tags(dataset, {key: source[key] for key in source.keys() - {"SeriesDescription"}})
    dataset.SeriesInstanceUID = generate_uid(prefix=None)
    simulated = " simulated" if result.settings.simulation else ""
    rate = f" {result.true_acceleration:.1f}x" if result.true_acceleration else ""
    cautions = [*result.notices, "" if placed else "ORIENTATION UNKNOWN"]
    ending = "".join(f" {caution}" for caution in cautions if caution)
    title = f"RESEARCH {'PHASE ' if is_phase else ''}{result.method}{simulated}{rate}"
    title = " ".join([title, *source.get("SeriesDescription", "").replace("\\", " ").split()])
    room = max(64 - len(ending), 0)  # the tag's limit, which validators count in bytes
    dataset.SeriesDescription = title.encode()[:room].decode(errors="ignore") + ending
    dataset.DerivationDescription = f"{RESEARCH_NOTICE} {caption_of(result)}." + (
        "" if placed else " Orientation and position are nominal, not measured."
    )
    dataset.ImageComments = result.record_text(
        intensity_gain=1.0 if is_phase else gain,
        measured_geometry=placed,
        measured_spacing=bool(geometry.spacing),
    )
    now = datetime.now()
    dataset.ContentDate, dataset.ContentTime = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
    dataset.SoftwareVersions = f"napari-scndb {__version__}"
    dataset.SequenceVariant, dataset.Manufacturer, dataset.ScanOptions = "NONE", None, None
    dataset.InPlanePhaseEncodingDirection = "ROW" if result.settings.phase_axis == "last" else "COL"
    return dataset


def _add_geometry(dataset: Dataset, geometry: Geometry, n_slices: int) -> NDArray:
    """Set the tags that all slices share, and return each slice's position."""
    dz, dy, dx = geometry.spacing or (1.0, 1.0, 1.0)
    dataset.PixelSpacing = _decimals([dy, dx])
    dataset.SliceThickness, dataset.SpacingBetweenSlices = _decimals([geometry.thickness or dz, dz])
    if geometry.orientation is None or geometry.positions is None:
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        return np.outer(np.arange(n_slices), [0, 0, dz])
    dataset.ImageOrientationPatient = _decimals(geometry.orientation)
    return geometry.positions


def _name_source(dataset: Dataset, sop_class: str, instance: str, frame: int | None) -> None:
    dataset.pop("SourceImageSequence", None)
    if sop_class and instance:
        item = {"ReferencedSOPClassUID": sop_class, "ReferencedSOPInstanceUID": instance}
        if frame:
            item["ReferencedFrameNumber"] = str(frame)
        dataset.SourceImageSequence = [dataset_of(item)]


def _decimal(value: float) -> DSfloat:
    """Rounded as it will be stored, in at most 16 characters."""
    return DSfloat(f"{value:.9g}")


def _decimals(values: Iterable[float]) -> list[DSfloat]:
    return [_decimal(value) for value in values]
