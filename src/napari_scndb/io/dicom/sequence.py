"""The tags that say which sequence made an image, for a derived series to keep."""

import numpy as np
from pydicom import Dataset

from napari_scndb.io.dicom.files import opened
from napari_scndb.io.dicom.frames import Frame
from napari_scndb.io.dicom.patient import Tags, tag_values
from napari_scndb.io.dicom.tags import functional_group

_COPIED = (
    *("SeriesDescription", "ProtocolName", "SequenceName", "ScanningSequence", "InversionTime"),
    *("MagneticFieldStrength", "MRAcquisitionType"),
)
_TIMING = ("RepetitionTime", "FlipAngle", "EchoTrainLength")
_KINDS = ("SE", "IR", "GR", "EP", "RM")
_NAME_LENGTHS = {"ProtocolName": 64, "SequenceName": 16}


def read_sequence_tags(frame: Frame) -> Tags:
    """As a classic image has them, also from an enhanced one's functional groups."""
    with opened(frame.file.stored) as (header, _):
        groups = header.get("PerFrameFunctionalGroupsSequence")
        group = functional_group(header, groups[frame.index] if groups else Dataset())
        tags = tag_values(header, (*_COPIED, "PulseSequenceName"))
        tags |= tag_values(group("MRTimingAndRelatedParametersSequence"), _TIMING)
        if times := group("MRModifierSequence").get("InversionTimes"):
            tags["InversionTime"] = f"{np.ravel(times)[0]:.10g}"
    if name := tags.pop("PulseSequenceName", None):
        tags.setdefault("SequenceName", name)
    if frame.echo_time is not None:
        tags["EchoTime"] = f"{frame.echo_time:.10g}"
    tags |= {key: tags[key][:most] for key, most in _NAME_LENGTHS.items() if key in tags}
    if tags.get("MRAcquisitionType") not in ("2D", "3D"):
        tags.pop("MRAcquisitionType", None)
    # The standard wants an inversion time with IR, and only with it.
    kinds = set(tags.pop("ScanningSequence", "").split("\\"))
    if float(tags.get("InversionTime", 0)) > 0 or "IR" in kinds:
        kinds.add("IR")
        tags.setdefault("InversionTime", "")
    else:
        tags.pop("InversionTime", None)
    return tags | {"ScanningSequence": "\\".join(k for k in _KINDS if k in kinds) or "RM"}
