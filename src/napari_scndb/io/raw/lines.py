"""Which lines of k-space were measured, told from their power."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError
from napari_scndb.physics.masks import Lines, PhaseAxis

ByAxis = dict[PhaseAxis, NDArray[np.bool_]]
"""``[slice, line]`` for the columns (``last``) and the rows (``first``)."""

# Of the strongest line's power. The weakest measured line of a real scan has about 1e-5.
_ROUND_OFF = 1e-6
_ROUND_OFF_JUMP = 100
EMPTY_SAMPLE = 1e-11
# Fewer empty lines than this are spikes that somebody removed, not an acceleration.
_FEW_GAPS = 0.02


def span(lines: NDArray[np.bool_], axis: int = -1) -> NDArray[np.bool_]:
    """True from the first true entry to the last."""
    backwards = np.logical_or.accumulate(np.flip(lines, axis), axis)
    return np.logical_or.accumulate(lines, axis) & np.flip(backwards, axis)


def measured_lines(power: NDArray) -> Lines:
    """The lines that hold more than zeros or round-off, which lies far below all that is real."""
    levels = np.sort(power[power > 0])
    if not levels.size:
        return power > 0
    below_jump = levels[:-1][levels[1:] > _ROUND_OFF_JUMP * levels[:-1]]
    return power > below_jump[below_jump < _ROUND_OFF * levels[-1]].max(initial=0)


def stored_planes(mask: NDArray, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
    """A mask that has rows and columns, as ``[slice, row, column]`` or with one for all slices."""
    n_slices, _, rows, columns = shape
    mask = np.squeeze(mask != 0)
    if mask.shape[-2:] != (rows, columns):
        return None
    stack = n_slices if mask.ndim > 2 and len(mask) == n_slices else 1
    return mask.reshape(stack, -1, rows, columns)[:, 0]


def stored_masks(mask: NDArray, shape: tuple[int, ...], path: Path) -> ByAxis:
    """Each way to read a mask of any shape as whole lines, the likeliest first."""
    n_slices, _, rows, columns = shape
    sizes: dict[PhaseAxis, int] = {"last": columns, "first": rows}
    if mask.ndim == 2 and mask.shape[1] == 1:
        sizes = dict(reversed(sizes.items()))
    if not mask.any():
        raise InputError(f"{path}: the mask samples nothing")
    mask = np.atleast_1d(np.squeeze(mask != 0))
    found: ByAxis = {}
    if (planes := stored_planes(mask, shape)) is not None:
        if (planes == planes[:, :1]).all():
            found["last"] = planes[:, 0]
        elif (planes == planes[:, :, :1]).all():
            found["first"] = planes[:, :, 0]
    found = found or {
        axis: mask for axis, size in sizes.items() if mask.shape in ((size,), (n_slices, size))
    }
    if not found:
        entries = " × ".join(map(str, mask.shape))
        raise InputError(f"{path}: the mask has {entries} entries for {rows} × {columns} samples")
    return {axis: np.broadcast_to(lines, (n_slices, sizes[axis])) for axis, lines in found.items()}


@dataclass(frozen=True, eq=False)
class Found:
    """The phase axis, the lines of a full scan and, if it is undersampled, each slice's mask."""

    phase_axis: PhaseAxis
    full_lines: Lines
    mask: NDArray[np.bool_] | None = None
    notes: tuple[str, ...] = ()


def find_measured_lines(
    path: Path, measured: ByAxis, inside: ByAxis, stored: ByAxis, limits: Lines | None
) -> Found:
    """``inside`` is all but the padding. The data outrank the ``stored`` mask and the limits."""
    gaps = {axis: (inside[axis] & ~lines).mean(axis=1).max() for axis, lines in measured.items()}
    axis: PhaseAxis = "first" if gaps["first"] > gaps["last"] else "last"
    lines, notes = measured[axis], []
    if gaps[axis] > _FEW_GAPS:
        if stored and not (axis in stored and np.array_equal(stored[axis] & inside[axis], lines)):
            notes.append("the stored mask does not agree with k-space, whose own lines are used")
    elif stored and not all(mask.all() for mask in stored.values()):
        axis = next(iter(stored))
        lines = stored[axis] & measured[axis]
        if not lines.any():
            raise InputError(f"{path}: the mask samples none of the lines that k-space has")
        if not np.array_equal(lines, measured[axis]):
            notes.append("k-space has lines that the stored mask skips; the mask is applied")
    else:
        if gaps[axis]:
            notes.append("a few lines of k-space are empty; it is taken as fully sampled")
        full_lines = np.asarray(inside["last"].any(axis=0))
        is_padded = full_lines.mean() >= 0.5 or (limits is not None and full_lines.any())
        return Found(
            "last", full_lines if is_padded else np.ones_like(full_lines), None, tuple(notes)
        )

    if limits is None or axis == "first" or (lines & ~limits).any():
        limits = np.ones(lines.shape[1], bool)
    # An empty slice shows no lines, so it takes those of the slice before it.
    filled = np.flatnonzero(lines.any(axis=1))
    lines = lines[filled[(np.searchsorted(filled, range(len(lines)), "right") - 1).clip(0)]]
    return Found(axis, limits, None if lines[:, limits].all() else lines, tuple(notes))
