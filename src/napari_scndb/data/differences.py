"""Structures that a result has and its reference lacks, or the reverse. PSNR hides both."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# Detail is the image under the first blur less the image under the second, in pixels.
_BLURS = 0.7, 4.0
_LEAST_CONTRAST, _FEWEST_PIXELS, _SKIN_PIXELS = 0.05, 8, 4


@dataclass(frozen=True)
class Difference:
    """One connected region.

    Attributes
    ----------
    row, column
        Where it differs most.
    size
        In pixels.
    contrast
        There, as a fraction of the body's median brightness. It is negative for a dark structure.
    """

    kind: Literal["invented", "lost"]
    slice: int
    row: int
    column: int
    size: int
    contrast: float


def find_differences(
    reference: NDArray, image: NDArray, body: NDArray[np.bool_], index: int
) -> list[Difference]:
    """In one slice, away from the skin."""
    tissue = float(np.median(reference[body])) if body.any() else 0.0
    if tissue <= 0:
        return []
    inside = ndimage.binary_erosion(body, iterations=_SKIN_PIXELS)
    truth, ours = (_detail(plane / tissue) for plane in (reference, image))
    return [
        *_regions("invented", _beyond(ours, truth) * inside, index),
        *_regions("lost", _beyond(truth, ours) * inside, index),
    ]


def _detail(plane: NDArray) -> NDArray:
    fine, coarse = (ndimage.gaussian_filter(plane, blur) for blur in _BLURS)
    return fine - coarse


def _beyond(detail: NDArray, other: NDArray) -> NDArray:
    """How far ``detail`` lies beyond both zero and the range of ``other`` within one pixel."""
    lowest, highest = ndimage.minimum_filter(other, 3), ndimage.maximum_filter(other, 3)
    return detail - detail.clip(np.minimum(lowest, 0), np.maximum(highest, 0))


def _regions(kind: Literal["invented", "lost"], excess: NDArray, index: int) -> list[Difference]:
    labels, _ = ndimage.label(np.abs(excess) > _LEAST_CONTRAST)
    sizes, found = np.bincount(labels.ravel()), []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if sizes[label] >= _FEWEST_PIXELS:
            own = np.abs(excess[box]) * (labels[box] == label)
            down, across = np.unravel_index(own.argmax(), own.shape)
            row, column = int(box[0].start + down), int(box[1].start + across)
            contrast = float(excess[row, column])
            found.append(Difference(kind, index, row, column, int(sizes[label]), contrast))
    return found
