"""Which parts of k-space a scan has."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_scndb.physics.encoding import Encoding, encoding_of
from napari_scndb.physics.masks import Lines, Mask, PhaseAxis, true_acceleration


@dataclass(frozen=True, eq=False)
class Sampling:
    """Both arrays are ``[slice, line]`` over centred k-space; ``sampling[index]`` is an encoding.

    Under a 2-D mask they are ``[slice, row, column]``, turned so that the phase axis is the last.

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

    @classmethod
    def of_plane(
        cls,
        measured: Lines,
        full_lines: Lines,
        n_slices: int,
        axis: PhaseAxis,
        rule: Mask | None = None,
    ) -> "Sampling":
        """From a turned 2-D mask, or one for each slice, and ``full_lines`` that broadcast."""
        shape = (n_slices, *measured.shape[-2:])
        if measured.ndim == 3 and all(np.array_equal(own, measured[0]) for own in measured):
            measured = measured[0]
        full_lines = np.broadcast_to(full_lines | measured, shape)
        return cls(np.broadcast_to(measured, shape), full_lines, axis, rule)

    def __getitem__(self, index: int) -> Encoding:
        if self.is_plane and len(self.lines) == 1:
            return self._plane
        return encoding_of(self.measured[index], self.full_lines[index])

    @property
    def is_plane(self) -> bool:
        return self.measured.ndim == 3

    @cached_property
    def _plane(self) -> Encoding:
        return encoding_of(self.measured[0], self.full_lines[0])

    @cached_property
    def lines(self) -> Lines:
        """If all slices have the same: as ``[line]``, or as ``[1, row, column]`` if 2-D."""
        if not all(np.array_equal(own, self.measured[0]) for own in self.measured):
            return self.measured
        return self.measured[:1] if self.is_plane else self.measured[0]

    @property
    def width(self) -> int:
        return self.measured.shape[-1]

    @cached_property
    def true_acceleration(self) -> float:
        """A full scan's lines over the measured ones. Padding counts as neither."""
        if self.is_plane and len(self.lines) == 1:
            return self._plane.true_acceleration
        return true_acceleration(self.measured[self.full_lines])

    @cached_property
    def n_calibration_lines(self) -> int:
        """The length of the unbroken run at the centre, in the slice where it is shortest."""
        return min(own.n_calibration_lines for own in self._distinct())

    @cached_property
    def furthest_skipped(self) -> float:
        """As :attr:`Encoding.furthest_skipped`, in the slice where it is furthest."""
        return max(own.furthest_skipped for own in self._distinct())

    def _distinct(self) -> Iterator[Encoding]:
        return map(self.__getitem__, range(len(self.lines) if self.lines.ndim > 1 else 1))
