"""Which phase-encoding lines a scan has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_scndb.physics.masks import Lines, Mask, PhaseAxis, calibration_lines, true_acceleration


@dataclass(frozen=True, eq=False)
class Sampling:
    """Both arrays are ``[slice, line]`` over centred k-space.

    Attributes
    ----------
    measured
        The lines that a method is given.
    full_lines
        The lines that a full scan would have. The others are padding, which stays empty.
    rule
        What picked the measured lines; None if they came from the user or from the file.
    """

    measured: Lines
    full_lines: Lines
    phase_axis: PhaseAxis
    rule: Mask | None = None

    @classmethod
    def of(
        cls,
        measured: Lines,
        full_lines: Lines,
        n_slices: int,
        axis: PhaseAxis,
        rule: Mask | None = None,
    ) -> "Sampling":
        """From arrays that are ``[slice, line]``, or ``[line]`` for all slices."""
        shape = (n_slices, measured.shape[-1])
        measured, full_lines = np.broadcast_to(measured, shape), np.broadcast_to(full_lines, shape)
        # An empty slice says nothing about the sampling, and is as empty under any mask.
        fullest = measured[measured.sum(axis=1).argmax()]
        measured = np.where(measured.any(axis=1, keepdims=True), measured, fullest)
        return cls(measured, full_lines | measured, axis, rule)

    @cached_property
    def lines(self) -> Lines:
        """The measured lines, as ``[line]`` if all slices have the same."""
        return self.measured[0] if (self.measured == self.measured[0]).all() else self.measured

    @property
    def width(self) -> int:
        return self.measured.shape[1]

    @cached_property
    def true_acceleration(self) -> float:
        """A full scan's lines over the measured ones. Padding counts as neither."""
        return true_acceleration(self.measured[self.full_lines])

    @cached_property
    def n_calibration_lines(self) -> int:
        """The length of the unbroken run at the centre, in the slice where it is shortest."""
        return min(int(calibration_lines(lines).sum()) for lines in self.measured)
