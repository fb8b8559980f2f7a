"""Rows of air above and below the body. A mask mixes pixels only along a row, so they stay air."""

import numpy as np
from numpy.typing import NDArray

# Air is about as dark as the darkest rows, and far below the slice's scale.
_AIR_SPREAD, _BRIGHTEST_AIR, _ROUND_OFF = 1.3, 0.05, 1e-3
_MARGIN = 8
# Each new height costs the convolution library a start-up of its own.
_HEIGHT_STEP = 32


def busy_rows(zero_filled: NDArray, scale: float) -> slice:
    """The run of rows that hold more than noise, with a margin of air."""
    height, level = len(zero_filled), np.square(zero_filled / (scale or 1))
    levels = np.sqrt(level.mean(axis=1))
    air = min(_AIR_SPREAD * np.percentile(levels, 5) + _ROUND_OFF, _BRIGHTEST_AIR)
    # A small marker hardly raises its row's mean.
    busy = np.flatnonzero((levels > air) | (level.max(axis=1) > (4 * air) ** 2))
    if not len(busy):
        return slice(0, height)
    first, last = max(busy[0] - _MARGIN, 0), min(busy[-1] + 1 + _MARGIN, height)
    count = min(last - first + (first - last) % _HEIGHT_STEP, height)
    top = int(np.clip((first + last - count) // 2, 0, height - count))
    return slice(top, top + int(count))


def with_air(part: NDArray, whole: NDArray, rows: slice) -> NDArray:
    """``part`` in these ``rows`` of ``whole``, whose other rows take the level of its margins."""
    if part.shape == whole.shape:
        return part
    joined = whole.copy()
    joined[:, rows] = part
    for air, margin in (
        (joined[:, : rows.start], slice(None, _MARGIN // 2)),
        (joined[:, rows.stop :], slice(-_MARGIN // 2, None)),
    ):
        change = part[:, margin] - whole[:, rows][:, margin]
        np.maximum(air + change.mean(axis=(1, 2), keepdims=True), 0, out=air)
    return joined
