"""The corpus's slices, as training draws them."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io import open_volumes
from napari_scndb.physics.fourier import center_crop, to_image
from scndb_training.data.batches import Batches
from scndb_training.data.corpus import Entry
from scndb_training.data.noisy_batches import NoisyBatches
from scndb_training.recipes.recipe import DenoiserRecipe, MaskRecipe, Recipe


@dataclass(frozen=True)
class VolumeSlice:
    """One slice, turned so that phase encoding runs along its columns."""

    volume: Volume
    index: int

    @property
    def shape(self) -> tuple[int, int]:
        _, rows, columns = self.volume.shape
        full_rows, full_columns = self.volume.raw.shape if self.volume.raw else (rows, columns)
        return (rows, full_columns) if self.volume.phase_axis == "last" else (columns, full_rows)

    @property
    def is_raw(self) -> bool:
        return self.volume.raw is not None

    def load(self) -> NDArray:
        raw = self.volume.raw
        pixels = to_image(raw.read(self.index)) if raw else self.volume.image[self.index].clip(0)
        turned = pixels if self.volume.phase_axis == "last" else pixels.swapaxes(-1, -2)
        return center_crop(turned, self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker cannot receive a volume's readers: it gets pixels, or a file's name."""
        volume = self.volume
        if volume.raw:
            return _reopened_slice, (volume.files, volume.name, self.index)
        alone = Volume.from_array(volume.image[self.index])
        return VolumeSlice, (replace(alone, phase_axis=volume.phase_axis), 0)


def batches_of(entries: list[Entry], recipe: Recipe) -> Batches | NoisyBatches:
    places = [
        (e, index) for e in entries for index in range(recipe.skipped_slices, e.volume.shape[0])
    ]
    if recipe.skipped_slices < 0 or not places:
        raise InputError(f"skipped_slices = {recipe.skipped_slices} leaves nothing to train on")
    groups = [(entry.anatomy, entry.credit, entry.volume.source) for entry, _ in places]
    counts = Counter(groups)
    weights = np.array([counts[group] ** -recipe.balance_share for group in groups])
    slices = [VolumeSlice(entry.volume, index) for entry, index in places]
    if isinstance(recipe, DenoiserRecipe):
        return NoisyBatches(slices, recipe, weights)
    assert isinstance(recipe, MaskRecipe)
    return Batches(slices, recipe, weights)


def _reopened_slice(files: tuple[Path, ...], name: str, index: int) -> VolumeSlice:
    return VolumeSlice(_volumes_by_name(files)[name], index)


@cache
def _volumes_by_name(files: tuple[Path, ...]) -> dict[str, Volume]:
    return {volume.name: volume for volume in open_volumes(files, lambda _: None)}
