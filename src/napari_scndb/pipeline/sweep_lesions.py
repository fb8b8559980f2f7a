"""Lesions in ever new places, slices and masks, until it is clear what fraction of them passes."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import cycle, islice
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.lesion_scores import ghost_shifts, score_lesions
from napari_scndb.data.lesions import Organ, insert_lesions, lesion_kinds, lesion_unit
from napari_scndb.data.noise import NoiseSample
from napari_scndb.data.options import Options
from napari_scndb.data.record import Settings
from napari_scndb.data.replica import SliceNoise, why_no_replicas
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.physics.intervals import PassRate
from napari_scndb.physics.lesion import Lesion
from napari_scndb.physics.masks import MAX_SEED
from napari_scndb.pipeline.pooling import PassRule
from napari_scndb.pipeline.replicas import Replicas
from napari_scndb.pipeline.rows import Row
from napari_scndb.pipeline.run import Run
from napari_scndb.pipeline.settings import scan_for

MAX_PLACEMENTS = 1000
_MASKS, _SEEDS_TRIED = 3, 12
_MOST_SLICES_NEEDED, _MOST_IN_A_SLICE = 8, 100
# Looking after every placement gives chance many tries, so stopping takes more than 95%.
_STOPPING_CONFIDENCE = 0.995
# Of the largest organ's area. Slices with less are mostly scalp or skin.
_SMALLEST_ORGAN = 0.25
_WEAKEST_AVOIDED_GHOST = 0.25


@dataclass(frozen=True)
class Scattering:
    """Which lesions a sweep scatters, and in how many placements at most for each setting."""

    diameters: Sequence[float] = (4.0,)
    contrasts: Sequence[float] = (0.5, -0.5, 0.2, -0.2)
    placements: int = 10
    is_required: bool = True
    """If False, a scan that has no room for them is swept without."""

    def __post_init__(self) -> None:
        lesion_kinds(self.diameters, self.contrasts)  # each checks itself
        if not (isinstance(self.placements, Integral) and 1 <= self.placements <= MAX_PLACEMENTS):
            raise InputError(
                f"placements must be from 1 to {MAX_PLACEMENTS}, not {self.placements}"
            )

    @property
    def kinds(self) -> list[list[float]]:
        kinds = lesion_kinds(self.diameters, self.contrasts)
        return sorted([kind.diameter, kind.contrast] for kind in kinds)


class Placements:
    """They follow from the seed alone, so that all methods and masks get the same lesions.

    Attributes
    ----------
    slices
        Those of the given ones that have enough of the organ, the most central first.
    """

    def __init__(
        self,
        volume: Volume,
        scattering: Scattering,
        slices: Sequence[int],
        settings: Sequence[Settings],
    ) -> None:
        self.volume, self.scattering = volume, scattering
        self._organ = Organ(volume, {own.phase_axis for own in settings})
        planes = [] if volume.planes else {own.sampled_plane: own for own in settings}.values()
        self._ghosts = {at for own in planes for at in ghost_shifts(own, _WEAKEST_AVOIDED_GHOST)}
        areas = {index: self._organ.region(index).sum() for index in slices}
        roomy = [index for index in slices if areas[index] >= _SMALLEST_ORGAN * max(areas.values())]
        self.slices = sorted(roomy, key=lambda index: abs(index - volume.shape[0] // 2))
        first = self.lesions(0, 0)
        if missing := set(scattering.diameters) - {lesion.diameter for lesion in first}:
            size = f"{max(missing):g} {lesion_unit(volume)}"
            raise InputError(f"{volume.label} has no room for a lesion of {size} beside the others")
        insert_lesions(volume, first)  # it checks them

    def lesions(self, seed: int, number: int) -> list[Lesion]:
        """As many as fit into one slice. Every slice has a turn before any has a second."""
        first, *others = self.slices
        order = [first, *np.random.default_rng([seed, 0, 0, 3]).permutation(others).tolist()]
        rng, scattering = np.random.default_rng([seed, number, 0, 4]), self.scattering
        # Each size comes first with any contrast, so that few lesions favour none.
        contrasts = rng.permutation(scattering.contrasts).tolist()
        kinds = [kind for one in contrasts for kind in lesion_kinds(scattering.diameters, [one])]
        wanted = islice(cycle(kinds), max(_MOST_IN_A_SLICE, len(kinds)))
        return self._organ.scatter(order[number % len(order)], wanted, rng, (), [*self._ghosts])


class LesionTrial:
    """One setting under the same scan with and without lesions. Its generators yield each step.

    Attributes
    ----------
    clean
        The run without lesions.
    picture
        The slice with the first placement's lesions, once that is restored.
    """

    def __init__(self, volume: Volume, options: Options, reference: Volume | None) -> None:
        self._volume, self._options, self._reference = volume, options, reference
        self.clean = Run(volume, options, reference)
        self.picture: NDArray[np.float32] | None = None
        self._noise: dict[int, tuple[NoiseSample, SliceNoise]] = {}

    def noise(self, index: int) -> Generator[None, None, tuple[NoiseSample, SliceNoise] | None]:
        """One replica's noise, and what it was drawn from. None if the scan can have none."""
        if why_no_replicas(self.clean.scan):
            return None
        if index not in self._noise:
            yield from _restored(self.clean, index)
            replicas = Replicas(Run(self._volume, self._options), index)
            sample = yield from replicas.sample(self.clean.result.image[index])
            self._noise[index] = sample, replicas.noise
        return self._noise[index]

    def scores(self, sick: Run, clean: Run, index: int) -> Generator[None, None, list[Row]]:
        """Of one slice's lesions. A mask of another seed has about the noise of our own."""
        for run in (clean, sick):
            yield from _restored(run, index)
        noise = yield from self.noise(index)
        found = score_lesions(sick.result, clean.result, index, noise[0] if noise else None)
        return [asdict(score) for score in found]

    def scatter(self, row: Row, placements: Placements, rule: PassRule) -> Iterator[None]:
        """Add placements to the row's ``each_lesion`` while :func:`needs_placements` says so."""
        masks = self._masks()
        row["n_masks"] = len(masks)
        while needs_placements(row, placements, rule):
            number = row.get("placements", 0)
            options, clean = masks[number % len(masks)]
            lesions = placements.lesions(self._options.seed, number)
            row["placements"] = number + 1
            if not lesions:
                continue
            sick = Run(insert_lesions(self._volume, lesions), options, self._reference)
            scores = yield from self.scores(sick, clean, lesions[0].slice)
            mask, n_slices = mask_checksum(clean.scan), int(clean.result.finished.sum())
            origin = {"seed": row["seed"], "placement": number, "mask": mask}
            row["each_lesion"] = [*row.get("each_lesion", []), *(own | origin for own in scores)]
            n_counted = row["other_masks"].get(mask, {}).get("slices", 0)
            if clean is not self.clean and n_slices > n_counted:
                row["other_masks"][mask] = clean.result.difference_counts() | {"slices": n_slices}
            if number == 0:
                self.picture = sick.result.image[lesions[0].slice]

    def _masks(self) -> list[tuple[Options, Run]]:
        """The row's own, and the distinct ones that further seeds give under its rule."""
        masks = {mask_checksum(self.clean.scan): (self._options, self.clean)}
        has_rule = bool((sampling := self.clean.scan.sampling) and sampling.rule)
        rng = np.random.default_rng([self._options.seed, 0, 0, 5])
        for seed in rng.integers(MAX_SEED, size=_SEEDS_TRIED if has_rule else 0).tolist():
            options = replace(self._options, seed=seed)
            key = mask_checksum(scan_for(self._volume, self.clean.method, options))
            if key not in masks:
                masks[key] = options, Run(self._volume, options, self._reference)
            if len(masks) == _MASKS:
                break
        return list(masks.values())


def needs_placements(row: Row, placements: Placements, rule: PassRule) -> bool:
    """Until the fraction that passes lies clearly on one side of the rule's, or the limit.

    It also stops once it would fall short at the limit even if all further lesions passed. Before a
    setting may pass, every mask and several slices must have had a turn.
    """
    count, rate = row.get("placements", 0), rule.rate(row)
    if count >= (most := placements.scattering.placements):
        return False
    if rate is None:
        return True
    low, high = rate.interval(_STOPPING_CONFIDENCE)
    n_at_limit = rate.count * most / count
    at_best = PassRate(1 - (1 - rate.fraction) * count / most, rate.count, n_at_limit)
    if high < rule.fraction or at_best.interval()[0] <= rule.fraction:
        return count < 2
    fewest = max(row["n_masks"], min(len(placements.slices), _MOST_SLICES_NEEDED))
    return low <= rule.fraction or count < fewest


def mask_checksum(scan: Scan) -> str:
    lines = np.packbits(False if scan.lines is None else scan.lines)
    return "m" + hashlib.sha256(lines.tobytes()).hexdigest()[:8]


def _restored(run: Run, index: int) -> Iterator[None]:
    if not run.result.finished[index]:
        for _ in run.restore(index):
            yield None
