"""Puts single readouts into the matrix of k-space, a slice at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.scanner.averages import aligned
from napari_scndb.io.raw.slab.partitions import Slab, slab_is_split

_NEAR_LINES = 3


def lengths(readouts: NDArray) -> tuple[NDArray, NDArray]:
    """The samples of each readout before its centre, and from it on, once it is cut and turned."""
    length = readouts["samples"] - readouts["cut_first"] - readouts["cut_last"]
    before = readouts["center_sample"] - readouts["cut_first"]
    before = np.where((before > 0) & (before < length), before, length // 2)
    before = np.where(readouts["is_reversed"], length - before, before)
    return before, length - before


@dataclass(frozen=True, eq=False)
class Grid:
    """Readouts in a matrix of ``(coils, rows, lines)``, with their centres on one row."""

    fetch: Callable[[NDArray], Iterable[NDArray]]
    readouts: NDArray
    shape: tuple[int, int, int]
    center_row: int
    gains: NDArray | None = None
    """For each coil, the factor on gain-switched readouts."""

    def plane(self, counter: str, value: int) -> NDArray[np.complex64]:
        chosen = self.readouts[self.readouts[counter] == value]
        return self._gather(chosen, "line", self.shape[2]).transpose(1, 2, 0)

    def partitions(self, line: int) -> NDArray[np.complex64]:
        chosen = self.readouts[self.readouts["line"] == line]
        return self._gather(chosen, "partition", self.readouts["partition"].max() + 1)

    def lines(self, slices: NDArray) -> NDArray[np.bool_]:
        listed = np.zeros((len(slices), self.shape[2]), bool)
        for lines, counter in zip(listed, slices, strict=True):
            lines[self.readouts["line"][self.readouts["slice"] == counter]] = True
        return listed

    def has_split_slab(self, size: int) -> bool:
        """Whether the partitions alternate in sign."""
        return slab_is_split(self.partitions(self._central_line), size)

    def partition_power(self) -> NDArray:
        """Of each partition's strongest line near the centre. Any one line may skip it."""
        near = range(self.shape[2])[max(self._central_line - _NEAR_LINES, 0) :]
        lines = map(self.partitions, near[: 2 * _NEAR_LINES + 1])
        return np.max([np.square(np.abs(line), dtype=float).sum(axis=(1, 2)) for line in lines], 0)

    @cached_property
    def _central_line(self) -> int:
        central = np.abs(self.plane("partition", self.fullest_partition())).sum(axis=(0, 1))
        return int(central.argmax())

    def fullest_partition(self) -> int:
        counts = np.bincount(self.readouts["partition"])
        fullest = np.flatnonzero(counts == counts.max())
        return int(fullest[len(fullest) // 2])

    def _gather(self, chosen: NDArray, counter: str, size: int) -> NDArray[np.complex64]:
        """``[counter, coil, row]``, with the mean of what was measured more than once."""
        first, *others = np.unique(chosen["average"]).tolist() or [0]
        values = self._sum(chosen[chosen["average"] == first], counter, size)
        for number in others:
            values += aligned(self._sum(chosen[chosen["average"] == number], counter, size), values)
        counts = np.bincount(chosen[counter], minlength=size)
        values[counts > 1] /= counts[counts > 1, None, None]
        return values

    def _sum(self, chosen: NDArray, counter: str, size: int) -> NDArray[np.complex64]:
        coils, rows, _ = self.shape
        values = np.zeros((size, coils, rows), np.complex64)
        names = (counter, "cut_first", "is_reversed", "is_gain_switched")
        columns = (part.tolist() for part in (*(chosen[name] for name in names), *lengths(chosen)))
        for samples, place, first, is_reversed, is_switched, before, after in zip(
            self.fetch(chosen), *columns, strict=True
        ):
            kept = samples[:, first : first + before + after][:, :: -1 if is_reversed else 1]
            if is_switched and self.gains is not None:
                kept = kept * self.gains[:, None]
            start = self.center_row - before
            kept = kept[:, max(-start, 0) : rows - start]
            values[place, :, max(start, 0) :][:, : kept.shape[1]] += kept
        return values


@dataclass(frozen=True, eq=False)
class GridSlices:
    """A grid's slices: by their counters or, for a 3-D scan, by their places in the slab."""

    grid: Grid
    slices: NDArray
    slab: Slab | None = None

    @classmethod
    def of(cls, grid: Grid, slices: NDArray, slab_size: int, is_split: bool) -> "GridSlices":
        """``slab_size`` is 0 for a 2-D scan."""
        coils, rows, lines = grid.shape
        slab = Slab(grid.partitions, (lines, coils, rows), slab_size, is_split)
        return cls(grid, slices, slab if slab_size else None)

    def read(self, index: int) -> NDArray[np.complex64]:
        if self.slab:
            return self.slab(self.slices[index]).transpose(1, 2, 0)
        return self.grid.plane("slice", self.slices[index])

    def glimpse(self, index: int) -> NDArray[np.complex64]:
        if not self.slab:
            return self.read(index)
        return self.grid.plane("partition", self.grid.fullest_partition())

    def lines(self) -> NDArray[np.bool_]:
        if not self.slab:
            return self.grid.lines(self.slices)
        return np.tile(self.grid.lines(self.grid.readouts["slice"][:1]), (len(self.slices), 1))
