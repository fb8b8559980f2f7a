"""Tells from a magnitude image alone whether phase-encoding lines were skipped."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import fft

# On the train and val splits, fully sampled slices score below this and nearly all others above.
THRESHOLD = 0.9
_SMALLEST_SIDE = 48


def why_not_aliased(images: Iterable[NDArray]) -> str | None:
    """A network that is told nothing would remove ghosts that are really anatomy."""
    score = aliasing_score(images)
    if score is None or score > THRESHOLD:
        return None
    if score < -THRESHOLD:
        return "any skipped lines lie along the other phase axis, so the image is left as it is"
    return "the image shows no sign of skipped lines, so it is left as it is"


def aliasing_score(images: Iterable[NDArray]) -> float | None:
    """The median slice's score: above ``THRESHOLD`` if columns of k-space are missing, below its
    negative if rows are, and near zero for a clean scan. None if no slice can be judged.

    Anatomy has much the same spectrum in both directions. Skipped lines make one direction's
    jagged and weaker.
    """
    scores = [
        _jaggedness_and_loss(image) - _jaggedness_and_loss(image.T)
        for image in images
        if min(image.shape) >= _SMALLEST_SIDE and np.ptp(image) > 0
    ]
    return float(np.median(scores)) if scores else None


def _jaggedness_and_loss(image: NDArray) -> float:
    image = image / np.abs(image).max()
    # Differences between rows weigh edges, whose spectrum shows the lines best.
    jaggedness = np.abs(np.diff(_log_power(np.diff(image, axis=0), 0.1, 0.7))).mean()
    return float(np.log(jaggedness + 1e-6) - np.median(_log_power(image, 0.15, 0.5)) / 2)


def _log_power(image: NDArray, low: float, high: float) -> NDArray:
    """The rows' mean spectrum between these fractions of the highest frequency."""
    power = np.square(np.abs(fft.rfft(image, norm="ortho"))).mean(axis=0)
    highest = len(power) - 1
    return np.log(power[round(low * highest) : round(high * highest) + 1] + 1e-20)
