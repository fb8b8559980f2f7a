"""Frozen: what only the reviews of earlier releases need."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.review.images import zero_filled_slices

# By their checksum's first digits: the release that packaged them, and its commit.
_WEIGHTS_IN_GIT = {"b21c94ae": ("0.3.0", "3632fda")}
_PACKAGED_AT = "src/napari_scndb/assets/scndb_default.safetensors"


@dataclass(frozen=True, eq=False)
class KeptScan(Volume):
    """Stands in for a review's scan, with nothing but the zero-filled slices that it kept."""

    review_folder: Path | None = None
    shown_lesions: tuple[dict[str, float], ...] = ()

    @property
    def recorded_lesions(self) -> list[dict[str, float]]:
        return [*self.shown_lesions, *super().recorded_lesions]

    @classmethod
    def of(cls, review_folder: Path, images_folder: Path, n_slices: int) -> "KeptScan":
        kept = dict(zero_filled_slices(images_folder))
        if not kept:
            raise InputError("that review kept no images")
        empty = np.zeros_like(kept[min(kept)])
        pixels = np.stack([kept.get(i, empty) for i in range(max(n_slices, max(kept) + 1))])
        return cls(
            "the images that a review kept",
            pixels.shape,
            pixels.view,
            source="undersampled",
            notes=("these are not from the file that was open, or not as it is read today",),
            review_folder=review_folder,
        )


def how_to_get_weights(sha256: str) -> str | None:
    """For weights that a release packaged, and that the package no longer holds."""
    if (name := sha256[:8]) not in _WEIGHTS_IN_GIT:
        return None
    release, commit = _WEIGHTS_IN_GIT[name]
    command = f"git show {commit}:{_PACKAGED_AT} > {name}.safetensors"
    return f"Release {release} packaged it; in a clone of napari-scndb, run: {command}"


def unlikeness(images_folder: Path, volume: Volume) -> float:
    """How far a review's first kept slice lies from the scan's; infinite if it cannot be its."""
    with suppress(InputError, StopIteration):
        index, kept = next(zero_filled_slices(images_folder))
        if index < volume.shape[0] and kept.shape == volume.shape[1:]:
            return float(np.linalg.norm(kept - volume.image[index]))
    return np.inf
