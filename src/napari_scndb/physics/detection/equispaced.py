"""Which evenly spaced mask left these ghosts.

The ghosts' shifts give the spacing. The offset and the centre show in the image's spectrum, but
only up to a mirror: a mask and its mirror give the same magnitude, of objects of opposite phase.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from napari_scndb.physics.detection.ghosts import Ghosts, smallest_shift
from napari_scndb.physics.masks import (
    MAX_ACCELERATION,
    SCANNER_CENTER_LINES,
    Lines,
    Mask,
    center_block,
    fraction_spacing,
    fractional_lines,
)

_WHOLE_RATES = range(2, MAX_ACCELERATION + 1)
_RATES = (*_WHOLE_RATES, 2.5, 3.5)
# The object's phase moves the image's spectrum by so many lines, and the coils blur it.
_SHIFTS, _BLURS = (-1, -0.5, 0, 0.5, 1), (0.6, 1.2, 2.0)
# Patterns of one spacing fit almost alike, so the commoner one gets a lead.
_USUAL_CENTER_LEAD, _REGULAR_LEAD, _WHOLE_LEAD = 0.3, 0.25, 0.05


@dataclass(frozen=True)
class EquispacedPattern:
    """``spacing`` is ``rate`` itself on a scanner, and wider in ``equispaced_fraction``."""

    width: int
    rate: float
    spacing: float
    n_center: int
    offset: int = 0

    @property
    def kind(self) -> str:
        if self.spacing != self.rate:
            return "equispaced_fraction"
        return "regular" if self.offset == self.width // 2 % self.rate else "equispaced"

    @property
    def lines(self) -> Lines:
        if self.spacing == self.rate:
            outer = np.arange(self.width) % self.rate == self.offset
        else:
            outer = fractional_lines(self.width, self.spacing, self.offset)
        return outer | center_block(self.width, self.n_center)

    @property
    def has_usual_center(self) -> bool:
        if self.kind == "regular":
            return self.n_center == SCANNER_CENTER_LINES
        return self.n_center == _usual_center(self.width, self.rate)


def match_spacing(ghosts: Ghosts, levels: NDArray) -> tuple[EquispacedPattern, float, float]:
    """The best pattern, and how well it fits the ghosts and the spectrum's ripple.

    ``levels`` is the image's spectrum in decibels, from the centre line outwards.
    """
    spacings, masks = _spacings(len(ghosts.spectrum))
    fits = _ghost_fit(masks, ghosts)
    best = [spacings[i] for i in np.argsort(-fits)[:6] if fits[i] > fits.max() - 0.08]
    patterns = list(dict.fromkeys(variant for pattern in best for variant in _variants(pattern)))
    masks = np.array([pattern.lines for pattern in patterns])
    fits = _ghost_fit(masks, ghosts)
    leads = [
        _USUAL_CENTER_LEAD * pattern.has_usual_center
        + _REGULAR_LEAD * (pattern.kind == "regular")
        + _WHOLE_LEAD * (pattern.spacing == pattern.rate)
        for pattern in patterns
    ]
    ripples = _spectrum_score(masks, levels)
    chosen = int(np.argmax(ripples - np.log(1.02 - fits) + leads))
    return patterns[chosen], float(fits[chosen]), float(ripples[chosen])


@lru_cache(maxsize=8)
def _spacings(width: int) -> tuple[list[EquispacedPattern], NDArray[np.bool_]]:
    """A pattern for each spacing that a mask of this width may have, and their lines."""
    patterns = [
        EquispacedPattern(width, rate, rate, _usual_center(width, rate)) for rate in _WHOLE_RATES
    ]
    for rate in _RATES:
        widest = int(min(max(width / 5, 33), 0.7 * width / rate))
        centers = range(max(2, width // 64), widest + 1)
        patterns += [
            EquispacedPattern(width, rate, fraction_spacing(width, rate, n), n) for n in centers
        ]
    return patterns, np.array([pattern.lines for pattern in patterns])


def _usual_center(width: int, rate: float) -> int:
    return max(1, round(width * (Mask(acceleration=rate).center or 0)))


def _variants(pattern: EquispacedPattern) -> Iterator[EquispacedPattern]:
    """Every offset and, unless it sets the spacing, every likely centre."""
    centers = [pattern.n_center]
    if pattern.spacing == pattern.rate:
        centers += range(0, min(max(pattern.width // 4, 32), pattern.width // 2, 64) + 1, 4)
    for n_center in centers:
        for offset in range(round(pattern.spacing)):
            yield replace(pattern, n_center=n_center, offset=offset)


def _ghost_fit(masks: NDArray, ghosts: Ghosts) -> NDArray:
    """Each mask's point-spread function of the fine detail, against the ghosts."""
    width = masks.shape[1]
    gaussian = np.exp(-2 * (np.pi * np.arange(width // 2 + 1) / 32) ** 2)
    envelope = np.fft.irfft(np.fft.rfft(ghosts.spectrum) * gaussian, width)
    spread = np.abs(np.fft.rfft(np.fft.ifftshift(masks, -1) * envelope)) ** 2
    start = smallest_shift(width)
    return _unit(spread[:, start:]) @ _unit(np.maximum(ghosts.excess[start:], 0))


def _spectrum_score(masks: NDArray, levels: NDArray) -> NDArray:
    """How well each mask explains the ripple of the spectrum; further out it is mostly noise."""
    width = masks.shape[1]
    line, seen = np.arange(width) - width // 2, np.arange(2, int(0.6 * len(levels)))
    smooth = np.linalg.qr(np.polynomial.chebyshev.chebvander(2 * seen / seen[-1] - 1, 5))[0]

    def ripple(values: NDArray) -> NDArray:
        return _unit(values - values @ smooth @ smooth.T)

    # Where ghosts meet only ghosts, the magnitude shows the differences of the outer lines.
    outer = masks & (np.abs(line) > width / 8)
    differences = np.fft.irfft(np.abs(np.fft.rfft(outer)) ** 2, width)[:, seen]
    differences /= np.maximum(outer.sum(axis=1, keepdims=True), 1)
    weights, wanted, scores = masks.astype(float), ripple(levels[seen]), []
    for shift, blur in product(_SHIFTS, _BLURS):
        distances = line[:, None] - shift + np.array([seen, -seen])[:, None]
        kernel = np.exp(-0.5 * np.minimum((distances / blur) ** 2, 50)).sum(axis=0)
        mirrored = weights @ (kernel / kernel.sum(axis=0))
        for fraction in (0, 0.12):
            fits = ripple(np.log(mirrored + fraction * differences + 0.12)) @ wanted
            scores.append(-np.log(1.001 - fits) - 0.1 * shift**2)
    return np.max(scores, axis=0)


def _unit(values: NDArray) -> NDArray:
    return values / (np.linalg.norm(values, axis=-1, keepdims=True) + 1e-30)
