"""A reader's measurements, in words."""

import numpy as np
from numpy.typing import NDArray


def number_text(value: float) -> str:
    """Three digits, for raw data's 1e-6 as for DICOM's thousands."""
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def region_text(pixels: NDArray) -> str:
    """The mean and the standard deviation."""
    if np.isnan(pixels).any():
        return "–"
    return f"{number_text(pixels.mean(dtype=float))} ± {number_text(pixels.std(dtype=float))}"


def length_text(ends: NDArray, spacing: tuple[float, float, float] | None) -> str:
    """The distance between two ``(row, column)`` pixels; in pixels if the spacing is unknown."""
    length = np.linalg.norm((ends[1] - ends[0]) * (spacing[1:] if spacing else 1))
    return f"{length:.1f} {'mm' if spacing else 'pixels'}"
