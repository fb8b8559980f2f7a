"""Every image file as frames: single slices, each with its own place, kind and scaling."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from napari_scndb.errors import InputError
from napari_scndb.io.dicom.files import ImageFile
from napari_scndb.io.dicom.tags import number, numbers, tag_of, text, unsigned

_KINDS = {
    **dict.fromkeys(("P", "PHASE", "PHASE MAP", "VELOCITY MAP"), "phase"),
    **dict.fromkeys(("R", "REAL"), "real"),
    **dict.fromkeys(("I", "IMAGINARY"), "imaginary"),
}
_GE_KINDS = {1: "phase", 2: "real", 3: "imaginary"}


@dataclass(slots=True)
class Frame:
    file: ImageFile
    index: int
    """Which of the file's frames holds this one."""
    shape: tuple[int, int]
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]
    thickness: float | None
    slice_gap: float | None
    echo_time: float | None
    kind: str
    slope: float
    intercept: float
    phase_along_rows: bool
    time: tuple[float, float]
    """Temporal index and acquisition number."""
    order: tuple[float, ...]
    """Ranks frames of one position and time."""
    corner: tuple[int, int] = (0, 0)
    """Where this tile starts within a mosaic."""

    @property
    def path(self) -> Path:
        return self.file.path


def frames_of(file: ImageFile, header: Dataset) -> list[Frame]:
    n_frames = file.n_frames
    if tag_of("PerFrameFunctionalGroupsSequence") in header:
        groups = header.PerFrameFunctionalGroupsSequence
        if len(groups) != n_frames:
            raise InputError(f"{file.path}: it describes {len(groups)} of its {n_frames} frames")
        shared = (header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
        return [
            _enhanced_frame(file, header, index, own, shared) for index, own in enumerate(groups)
        ]
    frame = _frame(file, header, 0, lambda _: header)
    if n_frames > 1:
        # Without functional groups only the first frame's place is known.
        unplaced = replace(frame, position=(), orientation=())
        return [replace(unplaced, index=i, order=(*frame.order, i)) for i in range(n_frames)]
    image_type = _image_type(header)
    if "MOSAIC" in image_type:
        return _siemens_tiles(frame, header)
    return _uih_tiles(frame, header) if "VFRAME" in image_type else [frame]


def _frame(file: ImageFile, header: Dataset, index: int, group: Callable[[str], Dataset]) -> Frame:
    """``group`` gives a functional group's dataset; in a classic file, always the header."""
    measures, rescale = group("PixelMeasuresSequence"), group("PixelValueTransformationSequence")
    encoding = group("MRFOVGeometrySequence")
    slope = number(rescale, "RescaleSlope")
    return Frame(
        file=file,
        index=index,
        shape=(unsigned(header, "Rows") or 0, unsigned(header, "Columns") or 0),
        position=numbers(group("PlanePositionSequence"), "ImagePositionPatient"),
        orientation=numbers(group("PlaneOrientationSequence"), "ImageOrientationPatient"),
        pixel_spacing=numbers(measures, "PixelSpacing"),
        thickness=number(measures, "SliceThickness"),
        slice_gap=number(measures, "SpacingBetweenSlices"),
        echo_time=number(header, "EchoTime"),
        kind=_kind(header),
        slope=1.0 if slope is None else slope,
        intercept=number(rescale, "RescaleIntercept") or 0.0,
        phase_along_rows=text(encoding, "InPlanePhaseEncodingDirection").startswith("COL"),
        time=(
            number(header, "TemporalPositionIdentifier") or 0,
            number(header, "AcquisitionNumber") or 0,
        ),
        order=(number(header, "InstanceNumber") or 0,),
    )


def _enhanced_frame(
    file: ImageFile, header: Dataset, index: int, own: Dataset, shared: Dataset
) -> Frame:
    def group(keyword: str) -> Dataset:
        return (own.get(keyword) or shared.get(keyword) or [header])[0]

    frame = _frame(file, header, index, group)
    content = group("FrameContentSequence")
    frame.echo_time = group("MREchoSequence").get("EffectiveEchoTime", frame.echo_time)
    frame.slice_gap = frame.slice_gap or number(header, "SpacingBetweenSlices")
    if component := text(group("MRImageFrameTypeSequence"), "ComplexImageComponent"):
        frame.kind = _KINDS.get(component, "magnitude")
    frame.time = (unsigned(content, "TemporalPositionIndex") or frame.time[0], frame.time[1])
    dimensions = np.atleast_1d(content.get("DimensionIndexValues") or 0).tolist()
    frame.order = (*frame.order, *dimensions, index)
    return frame


def _image_type(header: Dataset) -> list[str]:
    return [part.strip().upper() for part in text(header, "ImageType").split("\\")[2:]]


def _kind(header: Dataset) -> str:
    for label in (text(header, "ComplexImageComponent"), *_image_type(header)):
        if label in _KINDS:
            return _KINDS[label]
    # GE leaves ImageType alone and keeps the kind in a private tag.
    if 0x0043102F in header and 0x00430010 in header and "GEMS" in str(header[0x00430010].value):
        code = header[0x0043102F].value
        if kind := _GE_KINDS.get(code[0] if isinstance(code, bytes) else code):
            return kind
    inverted = text(header, "PhotometricInterpretation") == "MONOCHROME1"
    return "inverted (MONOCHROME1)" if inverted else "magnitude"


def _siemens_tiles(mosaic: Frame, header: Dataset) -> list[Frame]:
    from nibabel.nicom import csareader

    csa = csareader.get_csa_header(header, "image")
    count = csareader.get_n_mosaic(csa) if csa else None
    if not count and 0x0019100A in header:
        stored = header[0x0019100A].value
        count = int.from_bytes(stored, "little") if isinstance(stored, bytes) else stored
    step = mosaic.slice_gap or mosaic.thickness
    if not (count and step and mosaic.position and mosaic.orientation and mosaic.pixel_spacing):
        raise InputError(f"{mosaic.path}: a mosaic whose slice count or geometry was removed")
    n_across = math.ceil(math.sqrt(count))
    shape = _tile_shape(mosaic, n_across, n_across)
    across, down = np.reshape(mosaic.orientation, (2, 3))
    # The stored position is that of the whole mosaic, centred on the first tile.
    shift_down, shift_across = np.subtract(mosaic.shape, shape) * mosaic.pixel_spacing / 2
    first = mosaic.position + down * shift_down + across * shift_across
    normal = csareader.get_slice_normal(csa) if csa else None
    if normal is None:
        # The tiles may run either way, and a guess could mirror the patient.
        raise InputError(f"{mosaic.path}: a mosaic whose slice direction (CSA header) was removed")
    positions = [tuple(first + normal * step * tile) for tile in range(count)]
    return _tiles(mosaic, shape, n_across, positions)


def _uih_tiles(grid: Frame, header: Dataset) -> list[Frame]:
    if 0x00651051 not in header or header[0x00651051].VR != "SQ":
        raise InputError(f"{grid.path}: a UIH grid whose tile positions were removed")
    items = header[0x00651051].value
    n_across = math.ceil(math.sqrt(len(items)))
    shape = _tile_shape(grid, math.ceil(len(items) / n_across), n_across)
    grid.orientation = grid.orientation or numbers(items[0], "ImageOrientationPatient")
    return _tiles(grid, shape, n_across, [numbers(item, "ImagePositionPatient") for item in items])


def _tile_shape(grid: Frame, n_down: int, n_across: int) -> tuple[int, int]:
    rows, columns = grid.shape
    if rows % n_down or columns % n_across:
        raise InputError(f"{grid.path}: {n_down} × {n_across} tiles do not fit {rows} × {columns}")
    return rows // n_down, columns // n_across


def _tiles(
    grid: Frame, shape: tuple[int, int], n_across: int, positions: list[tuple[float, ...]]
) -> list[Frame]:
    corners = ((i // n_across * shape[0], i % n_across * shape[1]) for i in range(len(positions)))
    return [
        replace(grid, shape=shape, position=position, corner=corner)
        for position, corner in zip(positions, corners, strict=True)
    ]
