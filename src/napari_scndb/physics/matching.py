"""Lines a reference up with an undersampled image of the same anatomy, by their pixels."""

from itertools import chain, combinations

import numpy as np
from numpy.typing import NDArray

Axes = tuple[int, ...]

_FLIPS: list[Axes] = list(chain.from_iterable(combinations(range(3), n) for n in (1, 2, 3)))
# Of two candidates, the right one leads by the share of their difference that was sampled.
_CLEAR_LEAD = 0.15
_SMALLEST_COSINE_TO_RESCALE = 0.9
_THUMBNAIL_SIDE = 32


class Mismatch(ValueError):
    """The reference cannot be lined up. The message says why."""


def match_reference(image: NDArray, reference: NDArray) -> tuple[Axes, float]:
    """The axes of ``[slice, row, column]`` to reverse in ``reference``, and a factor for it.

    Skipping lines projects the image, so the share of its norm that is left would equal its
    cosine with the reference. For magnitudes it lies between the cosine and its third power.
    A factor of 1 is kept wherever that allows it.
    """
    if not (image.any() and reference.any()):
        return (), 1.0
    (ours, our_norm), (theirs, their_norm) = _unit(image), _unit(reference)
    cosine = _dot(ours, theirs)
    flips: Axes = ()
    best = max(_FLIPS, key=lambda axes: round(_dot(ours, np.flip(theirs, axes)), 5))
    flipped = np.flip(theirs, best)
    if _is_clearly_better(_dot(ours, flipped), cosine, _dot(theirs, flipped)):
        theirs, cosine, flips = flipped, _dot(ours, flipped), best
    if _is_out_of_order(ours, theirs):
        raise Mismatch("the reference's slices are shifted or in another order")
    left = our_norm / their_norm
    if cosine > 0 and 0.98 * cosine**3.25 <= left <= 1.02 / cosine**0.25:
        return flips, 1.0
    if cosine < _SMALLEST_COSINE_TO_RESCALE:
        raise Mismatch(
            f"the reference is on another scale (about {1 / left:.2g} times the scan's), and too "
            "unlike the scan to be matched; scale it yourself"
        )
    return flips, left / cosine**1.4


def _is_clearly_better(
    other: NDArray | float, own: NDArray | float, between: NDArray | float
) -> NDArray:
    """From an image's cosines with two candidates, and theirs with each other."""
    return np.greater(other - own, _CLEAR_LEAD * (1 - between) + 1e-4)


def _is_out_of_order(ours: NDArray, theirs: NDArray) -> bool:
    """Whether most slices clearly resemble another slice more than their own."""
    ours, theirs = _thumbnails(ours), _thumbnails(theirs)
    cosines = ours @ theirs.T
    between = np.einsum("ij,ij->i", theirs, theirs[cosines.argmax(axis=1)])
    return bool(_is_clearly_better(cosines.max(axis=1), cosines.diagonal(), between).mean() > 0.5)


def _thumbnails(stack: NDArray) -> NDArray:
    """``[slice, pixel]``: what sets each slice apart in its coarse detail, which masks keep."""
    for axis in (1, 2):
        starts = np.arange(0, stack.shape[axis], max(1, stack.shape[axis] // _THUMBNAIL_SIDE))
        stack = np.add.reduceat(stack, starts, axis)
    rows = stack.reshape(len(stack), -1)
    rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30)
    rows -= rows.mean(axis=0)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-3)


def _unit(stack: NDArray) -> tuple[NDArray, float]:
    peak = np.abs(stack).max()  # first, because squares of float32 overflow or vanish
    stack = stack / peak
    norm = np.sqrt(_dot(stack, stack))
    return stack / np.float32(norm), float(peak) * float(norm)


def _dot(one: NDArray, other: NDArray) -> float:
    return float(np.einsum("ijk,ijk->ij", one, other).sum(dtype=np.float64))
