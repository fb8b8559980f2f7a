"""How a volume is described to people and to programs."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_scndb.data.captions import GUIDE_WORDS
from napari_scndb.data.geometry import Geometry
from napari_scndb.data.volume import Volume
from napari_scndb.display.view import View
from napari_scndb.errors import InputError

_SOURCES = {"kspace": "fully sampled k-space", "undersampled": "undersampled"}
_OPTION = re.compile(r" \(--[a-z][^()]*\)")
_AXIS = re.compile(r"(?:on|along) the (first|last) axis")
_GUIDE = re.compile(r"(?<=\bthe )guide '(none|mask|raw)'|(?<=, )guide (none|mask|raw)\b")


def one_line(volume: Volume) -> str:
    """Size, spacing and kind. Reads pixels only if their sign decides the kind."""
    n_slices, rows, columns = volume.shape
    slices = "1 slice" if n_slices == 1 else f"{n_slices} slices"
    parts = [f"{slices} of {rows} × {columns}"]
    if spacing := volume.geometry.spacing:
        parts.append(" × ".join(f"{step:.3g}" for step in spacing) + " mm")
    if not volume.is_undersampled_image:
        parts.append(_SOURCES.get(volume.source) or volume.kind)
    elif not volume.provenance:
        parts.append("as acquired")
    if volume.provenance:
        parts.append("a research reconstruction")
    parts += filter(None, [volume.lesion_notice])
    return ", ".join(parts)


def patient_of(volume: Volume) -> str:
    """The name and the ID; empty if the file has neither. It must reach no export unasked."""
    name = volume.dicom.patient_name if volume.dicom else ""
    return " · ".join(filter(None, (name, volume.subject)))


def exam_of(volume: Volume) -> str:
    """The patient and the date."""
    date = volume.dicom.date if volume.dicom else ""
    return " · ".join(filter(None, (patient_of(volume), date)))


def list_entries(volumes: Sequence[Volume], identify: bool) -> list[str]:
    """Names that tell patients and exams apart. Unless ``identify``, those are only numbered."""
    exams: dict[str, list[str]] = {}
    for patient, exam in dict.fromkeys((patient_of(v), exam_of(v)) for v in volumes):
        exams.setdefault(patient, []).append(exam)
    numbers = {patient: number for number, patient in enumerate(exams, 1)}
    entries = []
    for volume in volumes:
        patient, exam, parts = patient_of(volume), exam_of(volume), [volume.name]
        if identify and exam:
            parts.append(exam)
        if not identify and len(exams) > 1:
            parts.append(f"patient {numbers[patient]}")
        if not identify and len(exams[patient]) > 1:
            parts.append(f"exam {exams[patient].index(exam) + 1}")
        entries.append(" · ".join(parts))
    return entries


def plain_words(text: str, geometry: Geometry | None = None) -> str:
    """A message for a reader: without the commands' options, and with directions for axes."""
    view = View.of(geometry or Geometry())
    text = _AXIS.sub(lambda axis: f"in the {view.direction_name(axis[1])} direction", text)
    return _GUIDE.sub(_guide_words, _OPTION.sub("", text))


def _guide_words(guide: re.Match[str]) -> str:
    """In a sentence, or in the name that an earlier release gave a review."""
    return f"setting '{GUIDE_WORDS[guide[1]]}'" if guide[1] else GUIDE_WORDS[guide[2]]


def input_title(volume: Volume) -> str:
    """What a method's input is called. A scanner's own image need not be zero-filled."""
    return "Input" if volume.is_undersampled_image else "Zero-filled"


def facts(index: int, volume: Volume) -> dict[str, Any]:
    """One entry of ``scndb info --json``. ``error`` says why the pixels could not be read."""
    geometry = volume.geometry
    entry = {
        "index": index,
        "name": volume.name,
        "source": volume.source,
        "kind": volume.labelled_kind,
        "shape": volume.shape,
        "spacing": geometry.spacing,
        "origin": None if geometry.positions is None else geometry.positions[0].tolist(),
        "orientation": None if geometry.orientation is None else geometry.orientation.tolist(),
        "mean": None,
        "slice_means": None,
        "notes": volume.notes,
        "provenance": volume.provenance,
        "error": None,
    }
    try:
        means = volume.image.mean(axis=(1, 2), dtype=np.float64)
    except InputError as error:
        return {**entry, "error": str(error)}
    return {**entry, "kind": volume.kind, "mean": means.mean(), "slice_means": means.tolist()}
