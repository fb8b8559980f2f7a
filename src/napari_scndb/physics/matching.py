"""Lines a reference up with an undersampled image of the same anatomy, by their pixels."""

from itertools import chain, combinations

import numpy as np
from numpy.typing import NDArray

from napari_scndb.physics.line_power import interpolated_power
from napari_scndb.physics.masks import Lines, calibration_lines

Axes = tuple[int, ...]

_FLIPS: list[Axes] = list(chain.from_iterable(combinations(range(3), n) for n in (1, 2, 3)))
# Of two candidates, the right one leads by the sampled fraction of their difference.
_CLEAR_LEAD = 0.15
_SMALLEST_COSINE_TO_RESCALE = 0.9
_THUMBNAIL_SIDE, _BLURRED_SIDE = 32, 8
_FEWEST_CALIBRATION_LINES = 8


class Mismatch(ValueError):
    """The reference cannot be lined up. The message says why."""


def match_reference(
    image: NDArray, reference: NDArray, kept: float | None = None
) -> tuple[Axes, float]:
    """The axes of ``[slice, row, column]`` to reverse in ``reference``, and a factor for it.

    Skipping lines projects the image, so the fraction of its norm that is left would equal its
    cosine with the reference. For magnitudes it lies between the cosine and its third power.
    Within those bounds a second estimate must show the factor: ``kept``, which is that fraction
    by :func:`kept_fraction`, or else the blurred images' brightness.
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
    is_possible = cosine > 0 and 0.98 * cosine**3.25 <= left <= 1.02 / cosine**0.25
    if cosine < _SMALLEST_COSINE_TO_RESCALE:
        if is_possible:
            return flips, 1.0
        raise Mismatch(
            f"the reference is on another scale (about {1 / left:.2g} times the scan's), and too "
            "unlike the scan to be matched; scale it yourself"
        )
    if kept is not None:
        return flips, left / kept if abs(left / kept - 1) > _uncertainty(kept) else 1.0
    gain = left / cosine**1.4
    if not is_possible:
        return flips, gain
    blurred, doubt = left * _brightness_ratio(ours, theirs), _uncertainty(cosine)
    is_darker = min(gain, blurred) > 1 + doubt
    # Where the phase varies fast, skipping lines dims the body, and the blurred image most.
    is_brighter = max(gain, blurred) < 1 - doubt and blurred > gain - 0.02
    return flips, gain if is_darker or is_brighter else 1.0


def gain_despite_noise(image: NDArray, reference: NDArray) -> float:
    """The factor for ``reference`` if ``image`` lacks no lines, but either has more noise.

    Noise brightens a magnitude most where it is dark, but adds the same to every square.
    """
    (ours, our_norm), (theirs, their_norm) = _unit(image), _unit(reference)
    x, y = (_blocks(np.square(own, dtype=float), _THUMBNAIL_SIDE).ravel() for own in (theirs, ours))
    area = _blocks(np.ones_like(ours, float), _THUMBNAIL_SIDE).ravel()
    slope = np.linalg.lstsq(np.column_stack([x / x.max(), area]), y / x.max())[0][0]
    gain = float(np.sqrt(max(slope, 0))) * our_norm / their_norm
    return gain if gain and abs(gain - 1) > _uncertainty(1) else 1.0


def kept_fraction(power: NDArray, lines: Lines, full_lines: Lines) -> float | None:
    """The fraction of a full scan's norm that ``lines`` hold, from their power.

    None without enough calibration lines, which hold most of it.
    """
    if calibration_lines(lines).sum() < _FEWEST_CALIBRATION_LINES or not power[lines].any():
        return None
    return float(np.sqrt(power[lines].sum() / interpolated_power(power, lines)[full_lines].sum()))


def _uncertainty(kept: float) -> float:
    """Of a factor. It grows with what the skipped lines took away."""
    return 0.02 + 0.4 * (1 - kept)


def _brightness_ratio(ours: NDArray, theirs: NDArray) -> float:
    """In the bright part of the blurred images, where neither noise nor fine ghosts count."""
    ours, theirs = (_blocks(stack, _BLURRED_SIDE) for stack in (ours, theirs))
    is_bright = theirs >= np.quantile(theirs[theirs > 0.1 * theirs.max()], 0.5)
    return float(np.median(ours[is_bright] / theirs[is_bright]))


def _blocks(stack: NDArray, side: int) -> NDArray:
    """Each slice summed in blocks, about ``side`` along each axis."""
    for axis in (1, 2):
        starts = np.arange(0, stack.shape[axis], max(1, stack.shape[axis] // side))
        stack = np.add.reduceat(stack, starts, axis)
    return stack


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
    rows = _blocks(stack, _THUMBNAIL_SIDE).reshape(len(stack), -1)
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
