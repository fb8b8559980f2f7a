"""Puts single readouts into the matrix of k-space, a slice at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.partitions import Slab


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

    def _gather(self, chosen: NDArray, counter: str, size: int) -> NDArray[np.complex64]:
        """``[counter, coil, row]``, with the mean of what was measured more than once."""
        coils, rows, _ = self.shape
        values = np.zeros((size, coils, rows), np.complex64)
        counts = np.bincount(chosen[counter], minlength=size)
        columns = (chosen[name].tolist() for name in (counter, "cut_first", "is_reversed"))
        for samples, place, first, is_reversed, before, after in zip(
            self.fetch(chosen), *columns, *(part.tolist() for part in lengths(chosen)), strict=True
        ):
            kept = samples[:, first : first + before + after][:, :: -1 if is_reversed else 1]
            start = self.center_row - before
            kept = kept[:, max(-start, 0) : rows - start]
            values[place, :, max(start, 0) :][:, : kept.shape[1]] += kept
        values[counts > 1] /= counts[counts > 1, None, None]
        return values


@dataclass(frozen=True, eq=False)
class Planes:
    """A grid's slices: by their counters or, for a 3-D scan, by their places in the slab."""

    grid: Grid
    slices: NDArray
    slab: Slab | None = None

    def read(self, index: int) -> NDArray[np.complex64]:
        if self.slab:
            return self.slab(self.slices[index]).transpose(1, 2, 0)
        return self.grid.plane("slice", self.slices[index])

    def glimpse(self, index: int) -> NDArray[np.complex64]:
        if not self.slab:
            return self.read(index)
        counts = np.bincount(self.grid.readouts["partition"])
        fullest = np.flatnonzero(counts == counts.max())
        return self.grid.plane("partition", fullest[len(fullest) // 2])

    def lines(self) -> NDArray[np.bool_]:
        if not self.slab:
            return self.grid.lines(self.slices)
        return np.tile(self.grid.lines(self.grid.readouts["slice"][:1]), (len(self.slices), 1))
