"""A bare array in a file, read a part at a time, and the ways in which it can be complex."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError

Selection = tuple[int | slice, ...]

SMALLEST_SIDE = 8
MAX_LOADED_VALUES = 2**28
_PARTS = (("real", "imag"), ("real", "imaginary"), ("re", "im"), ("r", "i"))


@dataclass(frozen=True, eq=False)
class Array:
    """``take`` gives the real or complex values at an index for every axis."""

    path: Path
    shape: tuple[int, ...]
    take: Callable[[Selection], NDArray]

    def part(self, kept: Sequence[int], at: Mapping[int, int | slice] | None = None) -> NDArray:
        """These axes, in this order. The others are ``at`` an index, or else in the middle."""
        whole: dict[int, int | slice] = {axis: slice(None) for axis in kept}
        chosen = whole | dict(at or {})
        values = self.take(tuple(chosen.get(axis, n // 2) for axis, n in enumerate(self.shape)))
        return np.transpose(values, np.argsort(np.argsort(kept)))

    def is_complex(self) -> bool:
        return np.iscomplexobj(self.part([]))

    def paired(self, axis: int) -> "Array":
        """Complex, from the real and imaginary parts on an axis of length 2, which becomes 1."""
        shape = (*self.shape[:axis], 1, *self.shape[axis + 1 :])
        return replace(self, shape=shape, take=partial(_take_paired, self.take, axis))


def _take_paired(take: Callable[[Selection], NDArray], axis: int, at: Selection) -> NDArray:
    halves = (half if isinstance(at[axis], int) else slice(half, half + 1) for half in (0, 1))
    return as_complex(*(take((*at[:axis], half, *at[axis + 1 :])) for half in halves))


def _take_joined(real: Array, imaginary: Array, at: Selection) -> NDArray:
    return as_complex(real.take(at), imaginary.take(at))


def as_complex(real: NDArray, imaginary: NDArray) -> NDArray[np.complex64]:
    values = np.empty(np.shape(real), np.complex64)
    with np.errstate(over="ignore"):
        values.real, values.imag = real, imaginary
    return values


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "uifc" or tuple(map(str.lower, dtype.names or ())) in _PARTS


def as_numbers(values: NDArray) -> NDArray:
    """Complex, if the values are records of a real and an imaginary part."""
    names = values.dtype.names
    return as_complex(values[names[0]], values[names[1]]) if names else np.asarray(values)


def could_be_scan(shape: tuple[int, ...]) -> bool:
    return sum(size >= SMALLEST_SIDE for size in shape) >= 2


def scans_among(arrays: dict[str, Array]) -> dict[str, Array]:
    """Those that could be a scan. ``x_real`` with ``x_imag``, and the like, become one ``x``."""
    scans = {name: array for name, array in arrays.items() if could_be_scan(array.shape)}
    by_lower_name = {name.lower(): name for name in scans}
    for name in list(scans):
        for real, imaginary in _PARTS:
            match = re.search(rf"{real}$|^{real}", name, re.IGNORECASE)
            if not match or name not in scans:
                continue
            start, end = name[: match.start()], name[match.end() :]
            other = by_lower_name.get(f"{start}{imaginary}{end}".lower(), "")
            if other in scans and scans[other].shape == scans[name].shape:
                parts = scans.pop(name), scans.pop(other)
                if any(part.is_complex() for part in parts):
                    scans[name], scans[other] = parts
                    continue
                joined = (start + end).strip("_./ ")
                joined = joined if joined and joined not in scans else f"{name}+{other}"
                scans[joined] = replace(parts[0], take=partial(_take_joined, *parts))
    return scans


def check_loaded_size(path: Path, shape: tuple[int, ...]) -> None:
    """For formats that can only be read whole."""
    if np.prod(shape, dtype=float) > MAX_LOADED_VALUES:
        raise InputError(
            f"{path}: {shape} is too large for this format, whose limit is "
            f"{MAX_LOADED_VALUES:,} values; save it as .npy or MATLAB v7.3"
        )


@dataclass(eq=False)
class Loaded:
    """The ``take`` of an array that is read whole, when it is first needed."""

    load: Callable[[], NDArray]
    values: NDArray | None = None

    def __call__(self, at: Selection) -> NDArray:
        if self.values is None:
            self.values = self.load()
        return as_numbers(np.array(self.values[at]))
