"""What all of the benchmark's tables share: the scan, the model, the device and the clock."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_scndb.data.volume import Volume
from napari_scndb.io import open_sample
from napari_scndb.physics.simulate import NOISE_FRACTION
from scndb_training.data.simulated_raw import with_simulated_kspace

KNEE_COILS = 15
_KNEE_WIDTH = 368 / 320
_ROUNDS, _ENOUGH_SECONDS = 3, 3.0


@dataclass(frozen=True)
class Setup:
    side: int
    model_file: Path | None
    device: str

    @property
    def raw_shape(self) -> tuple[int, int]:
        """In the proportions of fastMRI's knees."""
        return self.side, round(self.side * _KNEE_WIDTH)

    def images(self, n_slices: int = 1) -> Volume:
        return _repeated_slice(n_slices, (self.side, self.side))

    def raw(self, n_slices: int = 1, n_coils: int = KNEE_COILS) -> Volume:
        """In memory, so that making it up is no part of any time."""
        one = with_simulated_kspace(_repeated_slice(1, self.raw_shape), 0, NOISE_FRACTION, n_coils)
        assert one.raw
        kspace, image = (np.stack([own] * n_slices) for own in (one.raw.read(0), one.image[0]))
        raw = replace(one.raw, read=kspace.__getitem__)
        return replace(one, shape=image.shape, load=lambda: image, raw=raw)


def best_seconds(works: Sequence[Callable[[], object]]) -> list[float]:
    """Each one's shortest time. They take turns, so that a busy spell slows them alike.

    One that is too slow for a warm-up to matter runs less often.
    """
    times: list[list[float]] = [[] for _ in works]
    for _ in range(_ROUNDS):
        for work, own in zip(works, times, strict=True):
            if len(own) * min(own, default=0) < _ENOUGH_SECONDS:
                started = time.perf_counter()
                work()
                own.append(time.perf_counter() - started)
    return [min(own) for own in times]


def _repeated_slice(n_slices: int, shape: tuple[int, int]) -> Volume:
    sample = open_sample().image
    middle = sample[len(sample) // 2]
    plane = ndimage.zoom(middle, np.divide(shape, middle.shape)).clip(0)
    return Volume.from_array(np.stack([plane] * n_slices))
