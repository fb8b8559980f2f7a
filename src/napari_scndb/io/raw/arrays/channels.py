"""Real k-space whose last axis holds both parts of every coil, as Calgary-Campinas stores it."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.arrays.layout import kspace_planes, sample_planes
from napari_scndb.io.raw.arrays.stored_array import Array, Selection, as_complex
from napari_scndb.physics.fourier import to_image

_MOST_CHANNELS = 256


def with_complex_channels(array: Array, domain: str | None = None) -> Array:
    """With complex coils on its last axis if it is such an array, and else as it is."""
    *others, channels = array.shape
    is_candidate = len(others) >= 2 and channels % 2 == 0 and 2 < channels <= _MOST_CHANNELS
    if domain == "image" or not is_candidate or array.is_complex():
        return array
    coils = channels // 2
    by_turns = slice(0, None, 2), slice(1, None, 2)
    in_halves = slice(coils), slice(coils, None)
    readings = [
        replace(array, shape=(*others, coils), take=partial(_take, array, *parts))
        for parts in (by_turns, in_halves)
    ]
    if len(planes := kspace_planes(array)) == 0 or len(others) in planes[0]:
        return array
    values = sample_planes(array, planes[0]).real
    if (values < 0).sum() < 0.25 * np.count_nonzero(values):
        return array
    # An axis of length 2 may hold the parts instead, which the layout sees to.
    pairs = [array.paired(axis) for axis, size in enumerate(others) if size == 2]
    best = max([*pairs, *readings], key=lambda reading: _sharpness(reading, planes[0]))
    return best if best in readings else array


def _take(array: Array, real: slice, imaginary: slice, at: Selection) -> NDArray:
    at = (*at, *[slice(None)] * (len(array.shape) - len(at)))
    channels = array.take((*at[:-1], slice(None)))
    return as_complex(channels[..., real][..., at[-1]], channels[..., imaginary][..., at[-1]])


def _sharpness(array: Array, plane: tuple[int, int]) -> float:
    """Parts that do not belong together spread each coil's image over its mirror image too."""
    power = np.square(np.abs(to_image(array.part([len(array.shape) - 1, *plane]))), dtype=float)
    power = power[power.any(axis=(1, 2))]
    fractions = power / power.sum(axis=(1, 2), keepdims=True)
    return float(np.square(fractions).sum() / max(len(power), 1))
