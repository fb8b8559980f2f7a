"""Small whole planes for 2-D masks: a shrunken slice, or a part of one as a body of its own."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from scndb_training.data.strips import StripFormat, varied_strip

PLANE_COIL_COUNTS: tuple[int, ...] = (1, 1, 2, 4, 4, 6, 8, 8, 8, 8, 12, 16)
# Few distinct shapes keep the convolution library's caches warm.
_SHAPES = ((64, 64), (96, 80), (96, 96), (96, 128), (128, 96), (112, 112), (128, 128), (160, 112))


def draw_piece_shape(whole: list[int], rng: Generator) -> tuple[int, int]:
    """No wider than the slice ``whole``."""
    fitting = [shape for shape in _SHAPES if shape[1] <= whole[1]]
    return fitting[rng.integers(len(fitting))]


def varied_piece(source: NDArray, wanted: StripFormat, rng: Generator) -> NDArray:
    """As :func:`varied_strip`. Only a part of a slice keeps its resolution on so few pixels."""
    has_own_coils = source.ndim == 3 and len(source) > 1
    if not has_own_coils and rng.random() < 0.5:
        source = _part(source, wanted, rng)
    return varied_strip(source, wanted, rng)


def _part(source: NDArray, wanted: StripFormat, rng: Generator) -> NDArray:
    """An oval of it, with air around."""
    zoom, spans, offsets = rng.uniform(1, 1.3), [], []
    for size, side in zip(source.shape[-2:], (wanted.height, wanted.width), strict=True):
        count = min(round(zoom * side), size)
        start = int(rng.triangular(0, 0.5, 1) * (size - count))
        spans.append(slice(start, start + count))
        offsets.append(np.linspace(-1, 1, count, dtype=np.float32) / rng.uniform(0.7, 1.05))
    power = rng.uniform(2, 4)
    radius = np.add.outer(*(np.abs(own) ** power for own in offsets)) ** (1 / power)
    return source[..., spans[0], spans[1]] * ((1 - radius) / rng.uniform(0.02, 0.15)).clip(0, 1)
