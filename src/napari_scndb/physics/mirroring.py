"""Mirror images of a slice that lie under the same mask."""

import numpy as np
from numpy.typing import NDArray

Axes = tuple[int, ...]
MIRRORS: tuple[Axes, ...] = ((), (-2, -1), (-2,), (-1,))


def mirror_axes(turn: int, mirrors: tuple[Axes, ...] = MIRRORS) -> Axes:
    """Steps and samples take the mirrors in turn, so that their errors differ and partly cancel."""
    return mirrors[turn % len(mirrors)]


def conjugates(axes: Axes) -> bool:
    """Mirroring columns mirrors k-space too; the conjugate puts it back under the same mask."""
    return -1 in axes


def mirrored(images: NDArray, axes: Axes) -> NDArray:
    """Real or complex ``[..., row, column]``. A second call undoes the first."""
    return np.flip(images.conj() if conjugates(axes) else images, axes)
