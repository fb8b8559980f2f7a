"""The tags that file a derived series under its source's patient and study."""

import warnings

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import generate_uid
from pydicom.valuerep import validate_value

_COPIED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
    *("StudyID", "AccessionNumber", "ReferringPhysicianName", "PatientPosition"),
    "PositionReferenceIndicator",
)
_COPIED_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")


def copy_patient_and_study(source: Dataset, dataset: Dataset) -> None:
    """Invalid values are left blank, and missing UIDs are made."""
    for keyword in _COPIED:
        setattr(dataset, keyword, _valid_value(source, keyword))
    for keyword in _COPIED_IF_PRESENT:
        if value := _valid_value(source, keyword):
            setattr(dataset, keyword, value)
    if dataset.PatientSex not in ("M", "F", "O"):
        dataset.PatientSex = ""
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        setattr(dataset, keyword, _valid_value(source, keyword) or generate_uid(prefix=None))


def _valid_value(source: Dataset, keyword: str) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        value = str(source.get(keyword) or "")
    try:
        validate_value(dictionary_VR(keyword), value, config.RAISE)
    except ValueError:
        return ""
    return value
