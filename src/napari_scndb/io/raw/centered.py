"""Stored k-space, read with its centre in the middle of the matrix."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.center import Placing
from napari_scndb.io.raw.field_of_view import Size
from napari_scndb.io.raw.kspace import Kspace
from napari_scndb.io.raw.lines import ByAxis
from napari_scndb.io.raw.survey import require_finite
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image
from napari_scndb.physics.masks import Lines, PhaseAxis


@dataclass(frozen=True, eq=False)
class CenteredKspace:
    """Reads a slice with its centre in the middle, times each of the ``factors``."""

    kspace: Kspace
    rows: Placing
    columns: Placing
    factors: tuple[NDArray | float, ...] = ()

    def __call__(self, index: int) -> NDArray[np.complex64]:
        values = self.kspace.read(index).astype(np.complex64, copy=False)
        require_finite(values, self.kspace, index)
        return self.placed(values)

    def placed(self, values: NDArray) -> NDArray[np.complex64]:
        values = self.columns.place(self.rows.place(values, -2))
        for factor in self.factors:
            values = values * factor
        return values

    @property
    def matrix(self) -> Size:
        return self.rows.size, self.columns.size

    @property
    def peak_offset(self) -> tuple[int, int]:
        down, across = self.kspace.header.center
        return self.rows.offset_from(down), self.columns.offset_from(across)

    @property
    def limits(self) -> Lines | None:
        """The centred columns of a full scan, if the header gives them."""
        if not (ends := self.kspace.header.limits):
            return None
        return np.roll(np.isin(range(self.columns.size), range(*ends)), self.columns.shift)

    def full_lines_around(self, samples: NDArray[np.bool_]) -> Lines:
        """Those limits if they hold all of a centred 2-D mask, and else every column."""
        limits = self.limits
        if limits is None or (samples & ~limits).any():
            return np.ones(self.columns.size, bool)
        return limits

    def times(self, *factors: NDArray | float) -> "CenteredKspace":
        return replace(self, factors=self.factors + factors)

    def place_lines(self, lines: ByAxis) -> ByAxis:
        placings: dict[PhaseAxis, Placing] = {"last": self.columns, "first": self.rows}
        return {axis: placings[axis].place(values) for axis, values in lines.items()}

    def image(self, index: int, crop: Size, keep: NDArray | None = None) -> NDArray[np.float32]:
        values = self(index) if keep is None else self(index) * keep
        return root_sum_of_squares(center_crop(to_image(values), crop))
