"""Where a volume's voxels lie in the patient, as far as its file says."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError

POSITION_TOLERANCE_MM = 0.01
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def spacing_of(sizes: Any, thickness: float | None = None) -> tuple[float, float, float]:
    """From one size in mm, from those of rows and columns, or from all three.

    Slices that have no size are ``thickness`` apart, or as far as the rows.
    """
    try:
        values = np.asarray(sizes, float).ravel().tolist()
    except (TypeError, ValueError):
        values = []
    if not (1 <= len(values) <= 3 and all(0 < value < np.inf for value in values)):
        raise InputError(f"a spacing is one, two or three sizes in mm above 0, not {sizes}")
    dy, dx = values[-2:] if len(values) > 1 else values * 2
    return values[0] if len(values) == 3 else thickness or dy, dy, dx


@dataclass(frozen=True, eq=False)
class Geometry:
    """Each field is None where the file does not give it.

    Attributes
    ----------
    spacing
        Millimetres between slices, rows and columns.
    orientation
        DICOM's six LPS cosines: the directions in which the column and the row index grow.
    positions
        ``[slice, 3]``: each slice's first pixel in LPS millimetres.
    thickness
        Slice thickness in millimetres.
    """

    spacing: tuple[float, float, float] | None = None
    orientation: NDArray[np.float64] | None = None
    positions: NDArray[np.float64] | None = None
    thickness: float | None = None

    @classmethod
    def from_affine(cls, affine: NDArray, n_slices: int) -> "Geometry":
        """From a NIfTI affine whose voxel axes are row, column and slice."""
        down, across, through, origin = (_LPS_TO_RAS @ affine)[:3].T
        dz, dy, dx = (float(np.linalg.norm(step)) for step in (through, down, across))
        positions = origin + np.arange(n_slices)[:, None] * through
        return cls((dz, dy, dx), np.concatenate([across / dx, down / dy]), positions)

    def affine(self) -> NDArray[np.float64]:
        """The inverse of :meth:`from_affine`; spacing alone if there is no orientation."""
        dz, dy, dx = self.spacing or (1.0, 1.0, 1.0)
        if self.orientation is None or self.positions is None:
            return np.diag([dy, dx, dz, 1.0])
        across, down = self.orientation[:3], self.orientation[3:]
        through = self._mean_step() if len(self.positions) > 1 else np.cross(across, down) * dz
        affine = np.eye(4)
        affine[:3] = np.column_stack([down * dy, across * dx, through, self.positions[0]])
        return _LPS_TO_RAS @ affine

    def transposed(self, order: tuple[int, int, int], shape: tuple[int, ...]) -> "Geometry":
        """Of the same voxels, once the axes of a volume of ``shape`` are put in this order."""
        if self.spacing is None:
            return Geometry()
        dz, dy, dx = (self.spacing[axis] for axis in order)
        if self.orientation is None or self.positions is None:
            return Geometry((dz, dy, dx), thickness=dz)
        # An affine's columns are row, column and slice.
        columns = [(axis - 1) % 3 for axis in (*order[1:], order[0])]
        turned = Geometry.from_affine(self.affine()[:, [*columns, 3]], shape[order[0]])
        return replace(turned, thickness=dz)

    @property
    def is_regular(self) -> bool:
        """Whether the slices lie on one evenly spaced line, so that an affine describes them."""
        if self.positions is None or len(self.positions) < 3:
            return True
        step = self._mean_step()
        even = self.positions[0] + np.arange(len(self.positions))[:, None] * step
        # Scanners round the positions that they store.
        tolerance = max(2 * POSITION_TOLERANCE_MM, 0.01 * float(np.linalg.norm(step)))
        return bool(np.abs(self.positions - even).max() <= tolerance)

    def _mean_step(self) -> NDArray[np.float64]:
        assert self.positions is not None
        return (self.positions[-1] - self.positions[0]) / (len(self.positions) - 1)
