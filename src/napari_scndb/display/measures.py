"""A reader's rulers and ROIs, and what they measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.result import Region

Shape = Literal["ruler", "rectangle", "ellipse"]
TISSUE, BACKGROUND, NOISE = ROLES = ("tissue", "background", "noise")
_ROI_COLOURS = {TISSUE: "yellow", BACKGROUND: "#8fc7ff", NOISE: "#ff9cf0"}


@dataclass(frozen=True)
class Measure:
    """A ruler or an ROI on one slice.

    Attributes
    ----------
    number
        What panes and tables call it. Each reader counts their own on each scan, from 1.
    ends
        Two ``(row, column)`` of the volume: a ruler's ends, or opposite corners of an ROI.
    role
        What an ROI stands for in its slice's SNR and CNR.
    """

    number: int
    shape: Shape
    slice: int
    ends: tuple[tuple[int, int], tuple[int, int]]
    role: str = TISSUE

    @property
    def is_roi(self) -> bool:
        return self.shape != "ruler"

    @property
    def colour(self) -> str:
        return _ROI_COLOURS[self.role] if self.is_roi else "#7dff7d"

    @property
    def region(self) -> Region:
        (top, left), (bottom, right) = np.sort(self.ends, axis=0).tolist()
        return slice(top, bottom + 1), slice(left, right + 1)

    def pixels(self, plane: NDArray) -> NDArray:
        """Those whose centres lie in the ROI."""
        box = plane[self.region]
        if self.shape == "rectangle":
            return box.ravel()
        down, across = ((2 * np.arange(size) + 1) / size - 1 for size in box.shape)
        return box[np.hypot(down[:, None], across) <= 1]

    def outline(self) -> NDArray:
        """``[point, 2]``: a ruler's ends, or a polygon along an ROI's outer edge."""
        if not self.is_roi:
            return np.array(self.ends, float)
        if self.shape == "rectangle":
            directions = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
        else:
            angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
            directions = np.column_stack([np.sin(angles), np.cos(angles)])
        return np.mean(self.ends, axis=0) + directions * (np.ptp(self.ends, axis=0) + 1) / 2

    def length(self, spacing: tuple[float, float, float] | None) -> float:
        """In millimetres, or in pixels if the spacing is unknown."""
        return float(np.linalg.norm(np.subtract(*self.ends) * (spacing[1:] if spacing else 1)))

    def length_text(self, spacing: tuple[float, float, float] | None) -> str:
        return f"{self.length(spacing):.1f} {'mm' if spacing else 'pixels'}"


@dataclass(frozen=True)
class RoiValues:
    """What an ROI measures in one image. ``noise_roi`` and ``background_roi`` are numbers."""

    pixels: int
    mean: float
    sd: float
    snr: float | None
    cnr: float | None
    noise_roi: int
    background_roi: int | None

    def text(self) -> str:
        return f"{number_text(self.mean)} ± {number_text(self.sd)}"

    def ratios_text(self) -> str:
        ratios = {"SNR": self.snr, "CNR": self.cnr}
        return ", ".join(f"{name} {x:.1f}" for name, x in ratios.items() if x is not None)


def roi_values(measures: Sequence[Measure], plane: NDArray) -> dict[int, RoiValues]:
    """By number, for the ROIs of one slice. Empty while the slice is unfinished.

    SNR is the mean over the noise's standard deviation. CNR is the mean less the background's,
    over the same. The background is the slice's first tissue ROI, unless another has that role.
    Without a noise ROI, SNR takes the ROI's own standard deviation, and CNR the background's.
    """
    rois = {roi.number: roi for roi in measures if roi.is_roi}
    pixels = {number: roi.pixels(plane).astype(float) for number, roi in rois.items()}
    if any(np.isnan(own).any() for own in pixels.values()):
        return {}

    def having(role: str) -> list[int]:
        return sorted(number for number, roi in rois.items() if roi.role == role)

    def over_sd(value: float, number: int) -> float | None:
        return float(value / pixels[number].std()) if np.ptp(pixels[number]) else None

    noise = max(having(NOISE), default=None)
    background = max(having(BACKGROUND), default=min(having(TISSUE), default=None))
    values = {}
    for number, own in pixels.items():
        snr = cnr = other = None
        if rois[number].role != NOISE:
            snr = over_sd(own.mean(), noise or number)
            if background and background != number:
                other = background
                cnr = over_sd(own.mean() - pixels[other].mean(), noise or other)
        mean, sd = float(own.mean()), float(own.std())
        values[number] = RoiValues(own.size, mean, sd, snr, cnr, noise or number, other)
    return values


def number_text(value: float) -> str:
    """Three digits, for raw data's 1e-6 as for DICOM's thousands."""
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
