"""Finds the centre of k-space in the data, and moves it to the middle of the matrix."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.io.raw.lines import measured_lines

# The object's own phase moves the peak of well centred k-space this far.
TOLERANCE = 3
# Of a peak over the weak lines. Noise has about 1, and real scans have 200 and more.
_CLEAR_PEAK = 10


def contrast(power: NDArray) -> float:
    """How far the strongest measured line stands above the weak ones."""
    measured = power[measured_lines(power)]
    return float(measured.max() / np.quantile(measured, 0.25)) if measured.size else 1.0


def peak(power: NDArray) -> int | None:
    """The line at the centre of k-space, or None if no line stands out."""
    lines = np.flatnonzero(measured_lines(power))
    if len(lines) < 3:
        return int(power.argmax()) if lines.size else None
    # A spike can outshine the centre, but its neighbours stay dark.
    smooth = ndimage.median_filter(power[lines], 3, mode="wrap")
    near = lines[(smooth.argmax() + np.arange(-2, 3)) % len(lines)]
    strongest = int(near[power[near].argmax()])
    is_clear = power[strongest] > _CLEAR_PEAK * np.quantile(power[lines], 0.25)
    return strongest if is_clear and smooth.max() > 1.5 * smooth.min() else None


@dataclass(frozen=True)
class Placing:
    """How one stored axis goes into the centred matrix. No line is lost: they wrap around."""

    stored: int
    size: int
    center: int
    is_in_corner: bool = False

    @classmethod
    def of(cls, power: NDArray, size: int, claimed: int | None) -> "Placing":
        """From each line's power, and the full size and centre that a header claims."""
        stored, found = len(power), peak(power)
        center = stored // 2 if claimed is None else claimed
        in_corner = False
        if found is not None and _is_elsewhere(power, found, center):
            in_corner = min(found, stored - found) <= TOLERANCE
            center = 0 if in_corner else found
        # A short, symmetric axis was cropped as an image, as when oversampling is removed.
        is_symmetric = in_corner or abs(center - stored // 2) <= TOLERANCE
        is_whole = size <= stored or (claimed is None and is_symmetric)
        return cls(stored, stored if is_whole else size, center, in_corner)

    @property
    def shift(self) -> int:
        return self.size // 2 - self.center

    def offset_from(self, claimed: int | None) -> int:
        """Of the centre from the file's. One in the corner is only another convention."""
        if self.is_in_corner:
            return 0
        return self.center - (self.stored // 2 if claimed is None else claimed)

    def place(self, values: NDArray, axis: int = -1) -> NDArray:
        if self.size > self.stored:
            padding = [(0, 0)] * values.ndim
            padding[axis] = (0, self.size - self.stored)
            values = np.pad(values, padding)
        return np.roll(values, self.shift, axis) if self.shift else values

    def half_turn(self) -> NDArray[np.complex64]:
        """The factor on placed k-space that undoes an ``fftshift`` of the image."""
        frequencies = (np.arange(self.size) - self.size // 2) / self.size
        return np.exp(2j * np.pi * frequencies * (self.size // 2)).astype(np.complex64)


def _is_elsewhere(power: NDArray, found: int, center: int) -> bool:
    if abs(found - center) > TOLERANCE or not 0 <= center < len(power):
        return True
    # The methods look for calibration lines around the middle line.
    runs = ndimage.label(measured_lines(power))[0]
    lengths = np.bincount(runs, runs > 0)
    return bool(lengths[runs[found]] > max(lengths[runs[center]], 2))
