"""Images of one size, laid out as one picture."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tiling:
    """Where equal tiles lie in a picture, each with a caption above it."""

    places: list[tuple[int, int]]
    """Each tile's row and column among the tiles."""
    tile_shape: tuple[int, ...]
    captions: list[str]
    has_captions_inside: bool = False
    """At the tiles' feet, which needs no room between the rows."""

    @property
    def corners(self) -> NDArray:
        """Each tile's top left pixel."""
        height, width = self.tile_shape
        gap = max(1, width // 32)
        if self.has_captions_inside:
            return np.array(self.places) * np.add(gap, self.tile_shape)
        margin = np.array([max(2, height // 4), gap])
        return np.array(self.places) * (margin + self.tile_shape) + margin * (1, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.corners.max(axis=0) + self.tile_shape).tolist())

    @property
    def caption_places(self) -> list[tuple[float, float, str]]:
        """The point above which each caption is centred, with the caption."""
        height, width = self.tile_shape
        offset = np.array([height if self.has_captions_inside else 0, width / 2])
        middles = (self.corners + offset - 0.5).tolist()
        return [
            (row, column, text) for (row, column), text in zip(middles, self.captions, strict=True)
        ]

    def tile_at(self, pixel: NDArray) -> int:
        size = np.array(self.tile_shape)
        return int(np.argmin(np.abs((self.corners + size / 2 - pixel) / size).max(axis=1)))

    def picture(self, tiles: Iterable[NDArray], ground: float) -> NDArray[np.float32]:
        pixels, (height, width) = np.full(self.shape, ground, np.float32), self.tile_shape
        for (top, left), tile in zip(self.corners, tiles, strict=True):
            pixels[top : top + height, left : left + width] = tile
        return pixels
