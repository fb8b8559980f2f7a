"""A frame: a single slice of an image file, with its own place, kind and scaling."""

from dataclasses import dataclass
from pathlib import Path

from napari_scndb.io.dicom.files import ImageFile
from napari_scndb.physics.detection.stated_sampling import StatedSampling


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
    derivation: str
    """Empty for an acquired slice; otherwise what was made of the slices."""
    slope: float
    intercept: float
    sampling: StatedSampling
    time: tuple[float, float]
    """Temporal index and acquisition number."""
    rank: tuple[float, ...]
    """Sorts frames of one position and time."""
    corner: tuple[int, int] = (0, 0)
    """Where this tile starts within a mosaic."""
    has_direction: bool = True
    """False if position and orientation are nominal, and only keep a mosaic's tiles in order."""

    @property
    def path(self) -> Path:
        return self.file.path
