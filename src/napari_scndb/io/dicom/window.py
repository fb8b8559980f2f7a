"""The window that the scanner or an archive stored with an image."""

import math
from contextlib import suppress

from pydicom import Dataset

from napari_scndb.errors import InputError
from napari_scndb.io.dicom.files import opened
from napari_scndb.io.dicom.frames import Frame
from napari_scndb.io.dicom.tags import functional_group, number


def read_window(frame: Frame) -> tuple[float, float] | None:
    """Black and white of the frame's first window, in rescaled units; None without a sound one."""
    with suppress(InputError, OSError, ValueError), opened(frame.file.stored) as (header, _):
        groups = header.get("PerFrameFunctionalGroupsSequence")
        tags = functional_group(header, groups[frame.index] if groups else Dataset())(
            "FrameVOILUTSequence"
        )
        center, width = number(tags, "WindowCenter"), number(tags, "WindowWidth")
        if center is not None and width and width > 0 and math.isfinite(center + width):
            return center - width / 2, center + width / 2
    return None
