"""What a step receives and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.physics.encoding import Encoding, encoding_of
from napari_scndb.physics.masks import Lines, calibration_lines
from napari_scndb.physics.tensors import on_device

N_CONDITIONS = 22


@dataclass(frozen=True)
class MeasuredBatch:
    """A batch of slices under one mask, scaled to about one.

    Attributes
    ----------
    zero_filled
        ``[batch, 1, row, column]``.
    lines, full_lines
        The lines that were measured and those that a full scan has; None if they are unknown.
        A 2-D mask is ``[row, column]``, and needs coil images.
    coil_images
        ``[batch, coil, row, column]``, for the guide ``raw``.
    """

    zero_filled: Tensor
    lines: Lines | None = None
    full_lines: Lines | None = None
    coil_images: Tensor | None = None

    @property
    def is_plane(self) -> bool:
        return self.lines is not None and self.lines.ndim == 2

    @cached_property
    def encoding(self) -> Encoding:
        assert self.lines is not None
        return encoding_of(self.lines, self.full_lines)

    def conditions(self, m: float, is_later: bool, filled_fraction: float = 0.0) -> Tensor:
        """``[1, N_CONDITIONS]``: the time, the kind of step and a description of the mask."""
        angles = m * np.pi * np.array([0.5, 1, 2, 4])
        is_known = self.lines is not None
        lacks_lines = self.is_plane or not is_known
        values = [*np.sin(angles), *np.cos(angles), lacks_lines, is_known, is_later]
        if self.lines is not None and self.full_lines is not None:
            n_coils = 1 if self.coil_images is None else self.coil_images.shape[1]
            values += [
                *(
                    _describe_plane(self.encoding)
                    if self.is_plane
                    else _describe(self.lines, self.full_lines)
                ),
                np.log(n_coils) / 2,
                filled_fraction,
            ]
        padded = np.pad(np.array(values, np.float32), (0, N_CONDITIONS - len(values)))
        return on_device(padded[None], self.zero_filled.device)


Kept = TypeVar("Kept")
"""What one step hands to the next."""


@dataclass(frozen=True)
class Prediction(Generic[Kept]):
    """One pass of θ1. Both images are ``[batch, 1, row, column]``."""

    image: Tensor
    find_log_bound: Callable[[], Tensor]
    """Called only on demand, since a run needs the bound of one step alone."""
    memory: Kept

    @cached_property
    def log_bound(self) -> Tensor:
        return self.find_log_bound()


def _describe(lines: Lines, full_lines: Lines) -> list[float]:
    width = len(lines)
    measured, full_indices = np.flatnonzero(lines), np.flatnonzero(full_lines)
    center = calibration_lines(lines)
    gaps = np.diff(measured)
    gap = float(gaps[gaps > 1].mean()) if (gaps > 1).any() else 1.0
    cut = np.maximum(
        np.array([measured[0] - full_indices[0], full_indices[-1] - measured[-1]]) - gap + 1, 0
    )
    return [
        np.log(4 * lines.mean()),
        2 * lines[7 * width // 16 : 9 * width // 16 + 1].mean() - 1,
        np.log(gap) - 1,
        np.log(8 * max(center.sum(), 1) / width) / 1.5,
        4 * cut.min() / len(full_indices),
        4 * np.ptp(cut) / len(full_indices),
        2 * (1 - len(full_indices) / width),
        _strongest_ghost(lines & ~center),
        np.log(width / 160),
    ]


def _describe_plane(encoding: Encoding) -> list[float]:
    """The same numbers, for the whole lines that would be about as hard."""
    measured, full_lines = encoding.measured, encoding.full_lines
    side, outer = measured.size**0.5, measured & ~encoding.calibration
    middle = tuple(slice(6 * size // 16, 10 * size // 16 + 1) for size in measured.shape)
    cuts = np.zeros(2)
    for axis in (0, 1):
        own, full = (np.flatnonzero(mask.any(axis=axis)) for mask in (measured, full_lines))
        cuts += np.array([own[0] - full[0], full[-1] - own[-1]]) / len(full)
    spread = np.abs(np.fft.fft2(outer))
    spread[np.ix_(*(np.abs(np.fft.fftfreq(size)) <= 1 / 24 for size in measured.shape))] = 0
    return [
        np.log(4 * measured.mean()),
        2 * measured[middle].mean() - 1,
        np.log(full_lines.sum() / measured.sum()) - 1,
        np.log(8 * max(encoding.n_calibration_lines, 1) / side) / 1.5,
        4 * cuts.min(),
        4 * np.ptp(cuts),
        2 * (1 - full_lines.mean()),
        spread.max() / max(outer.sum(), 1),
        np.log(side / 160),
    ]


def _strongest_ghost(outer: NDArray) -> float:
    """One for evenly spaced lines, and near zero for random lines."""
    spread = np.abs(np.fft.rfft(outer))
    return float(spread[len(outer) // 24 + 1 :].max(initial=0) / max(spread[0], 1))
