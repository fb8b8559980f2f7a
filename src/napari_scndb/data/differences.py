"""Structures that a result has and its reference lacks, or the reverse. PSNR hides both."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# Detail is the image under the first blur less the image under the second, in pixels.
DETAIL_BLURS = 0.7, 4.0
_LEAST_CONTRAST, _FEWEST_PIXELS, _SKIN_PIXELS = 0.05, 8, 4
# In deviations of white noise. Detail keeps 0.39 of them, so this is 2.3 deviations of its own.
_NOISE_FLOOR = 0.9
_MEDIAN_OF_GAUSSIAN = 0.6745

Kind = Literal["invented", "lost"]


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
    pixels
        ``[size, 2]``: the row and the column of each.
    """

    kind: Kind
    slice: int
    row: int
    column: int
    size: int
    contrast: float
    pixels: NDArray[np.int16] = field(repr=False, compare=False)

    @property
    def facts(self) -> dict[str, str | float]:
        """What a table or a record holds of it."""
        return {name: value for name, value in vars(self).items() if name != "pixels"}


def strongest_first(differences: Iterable[Difference]) -> list[Difference]:
    """The invented ones, and then the lost ones, each by falling contrast."""
    return sorted(differences, key=lambda own: (own.kind, -abs(own.contrast)))


def away_from_skin(body: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return ndimage.binary_erosion(body, iterations=_SKIN_PIXELS)


def find_differences(
    reference: NDArray, image: NDArray, body: NDArray[np.bool_], index: int
) -> list[Difference]:
    """In one slice, away from the skin, and beyond what the noise between the images explains."""
    tissue = float(np.median(reference[body])) if body.any() else 0.0
    inside = away_from_skin(body)
    if tissue <= 0 or not inside.any():
        return []
    truth, ours = (_detail(plane / tissue) for plane in (reference, image))
    least = max(_LEAST_CONTRAST, _NOISE_FLOOR * _white_noise((image - reference) / tissue, inside))
    invented = _regions("invented", _beyond(ours, truth) * inside, least, index)
    lost = _regions("lost", _beyond(truth, ours) * inside, least, index)
    return strongest_first([*invented, *lost])


def _white_noise(error: NDArray, inside: NDArray[np.bool_]) -> float:
    """Its deviation, from the finest diagonal detail, of which blurs and ghosts have little."""
    finest = np.diff(np.diff(error, axis=0), axis=1)[inside[1:, 1:]] / 2
    return float(np.median(np.abs(finest))) / _MEDIAN_OF_GAUSSIAN


def _detail(plane: NDArray) -> NDArray:
    fine, coarse = (ndimage.gaussian_filter(plane, blur) for blur in DETAIL_BLURS)
    return fine - coarse


def _beyond(detail: NDArray, other: NDArray) -> NDArray:
    """How far ``detail`` lies beyond both zero and the range of ``other`` within one pixel."""
    lowest, highest = ndimage.minimum_filter(other, 3), ndimage.maximum_filter(other, 3)
    return detail - detail.clip(np.minimum(lowest, 0), np.maximum(highest, 0))


def _regions(kind: Kind, excess: NDArray, least: float, index: int) -> list[Difference]:
    labels, _ = ndimage.label(np.abs(excess) > least)
    sizes, found = np.bincount(labels.ravel()), []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if sizes[label] >= _FEWEST_PIXELS:
            pixels = np.argwhere(labels[box] == label) + np.array([span.start for span in box])
            row, column = pixels[np.abs(excess[*pixels.T]).argmax()].tolist()
            facts = (row, column, len(pixels), float(excess[row, column]))
            found.append(Difference(kind, index, *facts, pixels.astype(np.int16)))
    return found
