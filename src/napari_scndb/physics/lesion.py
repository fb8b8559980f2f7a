"""A made-up lesion: a disc in which the tissue's signal is raised or lowered."""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError

Spacing = tuple[float, float]
"""Between rows and between columns, in the unit of a lesion's diameter."""

MAX_CONTRAST = 10
_SUBPIXELS = 8


@dataclass(frozen=True)
class Lesion:
    """A disc through the whole thickness of one slice.

    Attributes
    ----------
    slice
        With ``row`` and ``column``: its centre, as indices of ``Volume.image``.
    diameter
        In millimetres, or in pixels if the volume's spacing is unknown.
    contrast
        The signal's change, relative to the tissue's: 0.5 is half as bright again, -1 is black.
    """

    slice: int
    row: int
    column: int
    diameter: float = 4.0
    contrast: float = 0.5

    def __post_init__(self) -> None:
        for item in fields(self):  # as plain numbers, which a record can hold
            value = getattr(self, item.name)
            object.__setattr__(self, item.name, round(value) if item.type is int else float(value))
        if not 0 < self.diameter < math.inf:
            raise InputError(f"a lesion's diameter must be above 0, not {self.diameter:g}")
        if not -1 <= self.contrast <= MAX_CONTRAST or self.contrast == 0:
            raise InputError(
                f"a lesion's contrast must be from -1 to {MAX_CONTRAST} and not 0, "
                f"as 0.5 for 50% brighter; not {self.contrast:g}"
            )

    def coverage(self, shape: tuple[int, ...], spacing: Spacing) -> NDArray[np.float32]:
        """The fraction of each pixel of a ``[row, column]`` slice that lies in the disc."""
        radius, spans, squares = self.diameter / 2, [], []
        for center, size, step in zip((self.row, self.column), shape, spacing, strict=True):
            reach = math.ceil(radius / step)
            span = slice(max(center - reach, 0), min(center + reach + 1, size))
            points = np.arange(_SUBPIXELS * span.start, _SUBPIXELS * span.stop)
            offsets = (points + 0.5) / _SUBPIXELS - 0.5 - center
            spans.append(span)
            squares.append((step * offsets.reshape(-1, _SUBPIXELS)) ** 2)
        fractions = np.zeros(shape, np.float32)
        fractions[tuple(spans)] = (np.add.outer(*squares) <= radius**2).mean(axis=(1, 3))
        return fractions
