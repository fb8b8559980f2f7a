"""The lesions that a study inserts, and which of them a reader's marks have found."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_scndb.data.lesions import (
    DEFAULT_CONTRASTS,
    DEFAULT_DIAMETERS,
    insert_lesions,
    scatter_lesions,
)
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.physics.lesion import Lesion, Spacing
from napari_scndb.study.lesion_masks import DrawnLesion

MAX_LESIONS_PER_CASE = 20
_SLACK_PIXELS = 2


@dataclass(frozen=True)
class LesionPlan:
    """Cases get 0 to ``most`` lesions, so that readers cannot know how many to look for."""

    most: int = 0
    diameters: Sequence[float] = DEFAULT_DIAMETERS
    contrasts: Sequence[float] = DEFAULT_CONTRASTS

    def __post_init__(self) -> None:
        if not 0 <= self.most <= MAX_LESIONS_PER_CASE:
            raise InputError(f"a case takes 0 to {MAX_LESIONS_PER_CASE} lesions, not {self.most}")

    def counts(self, n_cases: int, seed: int) -> list[int]:
        """For each case. All counts are about as frequent, and the highest always occurs."""
        counts = self.most - np.arange(n_cases) % (self.most + 1)
        return np.random.default_rng(seed).permutation(counts).tolist()

    def insert(self, volume: Volume, count: int, shown: list[int], seed: int) -> Volume:
        """``volume`` with ``count`` lesions in the ``shown`` slices, or as many as find room."""
        if not count:
            return volume
        rng, lesions = np.random.default_rng([seed, 1]), list[Lesion]()
        per_slice = max(count, len(self.diameters) * len(self.contrasts))
        for place, index in enumerate(rng.permutation(shown).tolist()):
            if place >= 2 * count and len(lesions) >= count:
                break
            own_seed = int(rng.integers(2**31))
            lesions += scatter_lesions(
                volume,
                self.diameters,
                self.contrasts,
                count=per_slice,
                slices=[index],
                seed=own_seed,
            )
        return insert_lesions(volume, [lesions[i] for i in rng.permutation(len(lesions))[:count]])


def lesion_at(
    mark: Sequence[int], lesions: Sequence[Lesion | DrawnLesion], spacing: Spacing
) -> int | None:
    """Which lesion a ``(slice, row, column)`` of the volume lies in or just beside, if any."""
    gaps = [_gap(mark, lesion, spacing) for lesion in lesions]
    near = [place for place, gap in enumerate(gaps) if gap <= _SLACK_PIXELS * max(spacing)]
    return min(near, key=gaps.__getitem__, default=None)


def _gap(mark: Sequence[int], lesion: Lesion | DrawnLesion, spacing: Spacing) -> float:
    if isinstance(lesion, DrawnLesion):
        return lesion.gap(mark, spacing)
    distance = np.hypot(*np.subtract(mark[1:], (lesion.row, lesion.column)) * spacing)
    return float(distance - lesion.diameter / 2) if lesion.slice == mark[0] else np.inf
