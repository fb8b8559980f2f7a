"""The frames of a classic, enhanced or tiled image file, from its tags."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from pydicom import Dataset

from napari_scndb.errors import InputError
from napari_scndb.io.dicom.files import ImageFile
from napari_scndb.io.dicom.frames import Frame
from napari_scndb.io.dicom.mosaics import siemens_tiles, uih_tiles
from napari_scndb.io.dicom.sampling import stated_sampling
from napari_scndb.io.dicom.tags import functional_group, number, numbers, tag_of, text, unsigned

_KINDS = {
    **dict.fromkeys(("P", "PHASE", "PHASE MAP", "VELOCITY MAP"), "phase"),
    **dict.fromkeys(("R", "REAL"), "real"),
    **dict.fromkeys(("I", "IMAGINARY"), "imaginary"),
}
_GE_KINDS = {1: "phase", 2: "real", 3: "imaginary"}
_PROJECTIONS = {"PROJECTION IMAGE", "MIP", "MAX_IP", "MIN_IP", "COLLAPSE"}


def frames_of(file: ImageFile, header: Dataset) -> list[Frame]:
    n_frames = file.n_frames
    if tag_of("PerFrameFunctionalGroupsSequence") in header:
        groups = header.PerFrameFunctionalGroupsSequence
        if len(groups) != n_frames:
            raise InputError(f"{file.path}: it describes {len(groups)} of its {n_frames} frames")
        return [_enhanced_frame(file, header, index, own) for index, own in enumerate(groups)]
    frame = _frame(file, header, 0, lambda _: header)
    if n_frames > 1:
        # Without functional groups only the first frame's place is known.
        unplaced = replace(frame, position=(), orientation=())
        return [replace(unplaced, index=i, rank=(*frame.rank, i)) for i in range(n_frames)]
    image_type = _image_type(header)
    if "MOSAIC" in image_type:
        return siemens_tiles(frame, header)
    return uih_tiles(frame, header) if "VFRAME" in image_type else [frame]


def _frame(file: ImageFile, header: Dataset, index: int, group: Callable[[str], Dataset]) -> Frame:
    """``group`` gives a functional group's dataset; in a classic file, always the header."""
    measures, rescale = group("PixelMeasuresSequence"), group("PixelValueTransformationSequence")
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
        derivation=_derivation(
            text(group("MRImageFrameTypeSequence"), "FrameType") or text(header, "ImageType")
        ),
        slope=1.0 if slope is None else slope,
        intercept=number(rescale, "RescaleIntercept") or 0.0,
        sampling=stated_sampling(header, group),
        time=(
            number(header, "TemporalPositionIdentifier") or 0,
            number(header, "AcquisitionNumber") or 0,
        ),
        rank=(number(header, "InstanceNumber") or 0,),
    )


def _enhanced_frame(file: ImageFile, header: Dataset, index: int, own: Dataset) -> Frame:
    group = cache(functional_group(header, own))
    frame = _frame(file, header, index, group)
    content = group("FrameContentSequence")
    frame.echo_time = group("MREchoSequence").get("EffectiveEchoTime", frame.echo_time)
    frame.slice_gap = frame.slice_gap or number(header, "SpacingBetweenSlices")
    if component := text(group("MRImageFrameTypeSequence"), "ComplexImageComponent"):
        frame.kind = _KINDS.get(component, "magnitude")
    frame.time = (unsigned(content, "TemporalPositionIndex") or frame.time[0], frame.time[1])
    dimensions = np.atleast_1d(content.get("DimensionIndexValues") or 0).tolist()
    frame.rank = (*frame.rank, *dimensions, index)
    return frame


def _image_type(header: Dataset) -> list[str]:
    return [part.strip().upper() for part in text(header, "ImageType").split("\\")[2:]]


def _derivation(image_type: str) -> str:
    origin, *others = (part.strip().upper() for part in image_type.split("\\"))
    if _PROJECTIONS.intersection(others):
        return "projection"
    return f"derived {' '.join(others[1:2]).lower()}".strip() if origin == "DERIVED" else ""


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
