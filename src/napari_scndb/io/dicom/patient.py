"""The tags that a derived series takes from its source: patient, study, anatomy and contrast."""

import math
from typing import Any

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue
from pydicom.uid import generate_uid
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, validate_value

from napari_scndb.io.archives import StoredFile
from napari_scndb.io.dicom.files import opened
from napari_scndb.io.dicom.tags import functional_group, number, tag_of, text

Tags = dict[str, Any]
"""By keyword: a value as text, or a sequence as a list of these."""

# An MR image must have these, if only empty.
_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
    *("StudyID", "AccessionNumber", "ReferringPhysicianName", "PatientPosition"),
    *("PositionReferenceIndicator", "RepetitionTime", "EchoTime"),
)
_CONTRAST = tuple(
    f"ContrastBolus{name}"
    for name in (
        *("Agent", "AgentSequence", "Route", "Volume", "StartTime", "StopTime", "TotalDose"),
        *("Ingredient", "IngredientConcentration"),
    )
)
_COPIED = (
    *_REQUIRED,
    *_CONTRAST,
    *("StudyInstanceUID", "FrameOfReferenceUID", "StudyDescription", "SeriesNumber"),
    *("IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight"),
    *("BodyPartExamined", "AnatomicRegionSequence", "Laterality", "ImageLaterality"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("LongitudinalTemporalInformationModified", "BurnedInAnnotation"),
    *("RecognizableVisualFeatures", "LossyImageCompression"),
)
_CODE = ("CodeValue", "CodingSchemeDesignator", "CodingSchemeVersion", "CodeMeaning")
_SEPARATORS = {"DA": ".-", "TM": ":", "AS": ""}


def read_copied_tags(file: StoredFile, lossy: bool) -> Tags:
    """Names and IDs stay as they are even if invalid, because an archive files by them."""
    with opened(file) as (header, _):
        tags = tag_values(header, _COPIED)
        own = (header.get("PerFrameFunctionalGroupsSequence") or [Dataset()])[0]
        anatomy = functional_group(header, own)("FrameAnatomySequence")
        tags |= tag_values(anatomy, ("AnatomicRegionSequence",))
        side = text(anatomy, "FrameLaterality")
    if side and not tags.keys() & {"Laterality", "ImageLaterality"}:
        tags["Laterality" if side in ("L", "R") else "ImageLaterality"] = side
    if tags.get("PatientSex") not in ("M", "F", "O"):
        tags.pop("PatientSex", None)
    if agents := tags.get("ContrastBolusAgentSequence"):
        # An enhanced file has only the code, and viewers show only the name.
        tags.setdefault("ContrastBolusAgent", agents[0].get("CodeMeaning", ""))
    return tags | ({"LossyImageCompression": "01"} if lossy else {})


def add_copied_tags(dataset: Dataset, tags: Tags) -> None:
    """Add ``tags``, and whatever the standard then asks for. Missing UIDs are made."""
    defaults = dict.fromkeys(_REQUIRED, "")
    defaults |= {key: generate_uid(None) for key in ("StudyInstanceUID", "FrameOfReferenceUID")}
    if tags.keys() & set(_CONTRAST):
        defaults["ContrastBolusAgent"] = ""
    if not tags.keys() & {"Laterality", "ImageLaterality"}:
        # Laterality is required of a paired part and forbidden of others. This suits both.
        defaults["ImageLaterality"] = ""
    dataset.update(dataset_of(defaults | tags))


def dataset_of(tags: Tags) -> Dataset:
    dataset = Dataset()
    for keyword, value in tags.items():
        items = list(map(dataset_of, value)) if isinstance(value, list) else value
        vr = dictionary_VR(keyword)
        dataset.add(DataElement(keyword, vr, items, validation_mode=config.IGNORE))
    return dataset


def tag_values(source: Dataset, keywords: tuple[str, ...]) -> Tags:
    present = (keyword for keyword in keywords if tag_of(keyword) in source)
    return {keyword: value for keyword in present if (value := _value(source, keyword))}


def _value(source: Dataset, keyword: str) -> str | list[Tags]:
    """Empty for a date, time or number that is none."""
    vr = dictionary_VR(keyword)
    if vr == "SQ":
        return [code for item in source.get(keyword) or () if (code := tag_values(item, _CODE))]
    if vr in CUSTOMIZABLE_CHARSET_VR:
        value = source.get(keyword) or ""
        return "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
    value = text(source, keyword)
    try:
        if vr in ("DS", "IS"):
            amount = number(source, keyword)
            return f"{amount:.10g}" if amount is not None and math.isfinite(amount) else ""
        if vr in _SEPARATORS:
            value = "".join(sign for sign in value if sign not in _SEPARATORS[vr])
            validate_value(vr, value, config.RAISE)
    except ValueError:
        return ""
    return value
