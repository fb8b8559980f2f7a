"""The fraction of trials that pass, and how well it is known when the trials come in groups."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri


@dataclass(frozen=True)
class PassRate:
    """``effective_count`` is how many independent trials would say as much as these ``count``."""

    fraction: float
    count: int
    effective_count: float

    @classmethod
    def of(
        cls, passed: Sequence[bool], masks: Sequence[Hashable], batches: Sequence[Hashable]
    ) -> "PassRate":
        """Each distinct mask counts alike, however many trials it had.

        Trials of one mask or of one batch may fail together. Where the groups differ by more than
        chance, the trials count for less (Kish's design effect).
        """
        by_mask, outcomes = _groups(masks), np.array(passed, float)
        weights = np.zeros(len(outcomes))
        for members in by_mask:
            weights[members] = 1 / (len(members) * len(by_mask))
        fraction = float(np.mean([outcomes[members].mean() for members in by_mask]))
        counts = [1 / np.sum(weights**2)]
        for groups in (by_mask, _groups(batches)):
            residuals = [weights[own] @ (outcomes[own] - fraction) for own in groups]
            if len(groups) > 1 and (squares := np.sum(np.square(residuals))):
                counts.append(fraction * (1 - fraction) / squares * (1 - 1 / len(groups)))
        return cls(fraction, len(outcomes), float(min(counts)))

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """Wilson's, which stays honest when all pass."""
        spread, p = float(ndtri((1 + confidence) / 2)) ** 2 / self.effective_count, self.fraction
        middle, half = p + spread / 2, (spread * p * (1 - p) + spread**2 / 4) ** 0.5
        low, high = ((middle + side * half) / (1 + spread) for side in (-1, 1))
        # Round-off must not leave out a fraction of 0 or 1.
        return min(max(low, 0.0), p), max(min(high, 1.0), p)


def _groups(keys: Iterable[Hashable]) -> list[list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return list(places.values())
