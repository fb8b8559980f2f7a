"""A slice's contourlet subbands, or the bridge's steps, laid out as one picture.

Images here are in the network's frame, with the mask along the columns. ``turn`` shows them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from napari_scndb.physics.subbands import (
    N_DIRECTIONS,
    N_LEVELS,
    contourlet,
    direction_vectors,
    frequency_response,
)

Turn = Callable[[NDArray], NDArray]

N_SUBBANDS = N_LEVELS * N_DIRECTIONS
_response = lru_cache(maxsize=1)(frequency_response)


@dataclass(frozen=True)
class Tiling:
    """Where equal tiles lie in a picture, each with room for a caption above it."""

    places: list[tuple[int, int]]
    """Each tile's row and column among the tiles."""
    tile_shape: tuple[int, ...]
    captions: list[str]

    @property
    def corners(self) -> NDArray:
        """Each tile's top left pixel."""
        height, width = self.tile_shape
        margin = np.array([max(2, height // 4), max(1, width // 32)])
        return np.array(self.places) * (margin + self.tile_shape) + margin * (1, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.corners.max(axis=0) + self.tile_shape).tolist())

    @property
    def caption_places(self) -> list[tuple[float, float, str]]:
        """The middle of each tile's top edge, with its caption."""
        middles = (self.corners + np.array([0, self.tile_shape[1] / 2]) - 0.5).tolist()
        return [
            (row, column, text) for (row, column), text in zip(middles, self.captions, strict=True)
        ]

    def tile_at(self, pixel: NDArray) -> int:
        size = np.array(self.tile_shape)
        return int(np.argmin(np.abs((self.corners + size / 2 - pixel) / size).max(axis=1)))

    def picture(self, tiles: Sequence[NDArray | float], ground: float) -> NDArray[np.float32]:
        pixels, (height, width) = np.full(self.shape, ground, np.float32), self.tile_shape
        for (top, left), tile in zip(self.corners, tiles, strict=True):
            pixels[top : top + height, left : left + width] = tile
        return pixels


def subband_tiling(tile_shape: tuple[int, ...], turn: Turn) -> Tiling:
    """Levels run down and directions across. The low-pass tile and the image stand beside them."""
    places = [divmod(tile, N_DIRECTIONS) for tile in range(N_SUBBANDS)]
    angles = edge_angles(turn)
    captions = [f"L{level} {angles[direction]:.0f}°" for level, direction in places]
    places += [(N_LEVELS - 1, N_DIRECTIONS), (0, N_DIRECTIONS)]
    return Tiling(places, tile_shape, [*captions, "Low-pass", "Image"])


def bridge_tiling(tile_shape: tuple[int, ...], n_steps: int) -> Tiling:
    """The input, then each step's estimate, in reading order."""
    captions = ["Input", *(f"Step {number}" for number in range(1, n_steps + 1))]
    columns = int(np.ceil(np.sqrt(1.5 * len(captions))))
    rows = -(-len(captions) // columns)
    columns = -(-len(captions) // rows)
    return Tiling([divmod(tile, columns) for tile in range(len(captions))], tile_shape, captions)


def bands_of(image: NDArray) -> list[NDArray]:
    return [band.numpy() for band in contourlet(image).bands]


def subband_tiles(image: NDArray, gauge: NDArray, turn: Turn, is_signed: bool) -> list[NDArray]:
    """From -1 to 1. Each level is divided by ``gauge``'s amplitude, so that sources compare.

    The last two show zero as black, or as grey at ten times the gain if the image ``is_signed``.
    """
    subbands, (rows, columns) = contourlet(image), image.shape
    levels = [band.numpy() for band in subbands.bands]

    def enlarged(tiles: NDArray, level: int) -> NDArray:
        return turn(tiles.repeat(2**level, axis=-2).repeat(2**level, axis=-1)[..., :rows, :columns])

    tiles: list[NDArray] = []
    for level, scale in enumerate(levels if gauge is image else bands_of(gauge)):
        tiles.extend(enlarged(levels[level] / _amplitude(scale), level))
    peak = _amplitude(gauge)
    for whole in (enlarged(subbands.lowpass.numpy(), N_LEVELS), turn(image)):
        tiles.append(10 * whole / peak if is_signed else 2 * whole / peak - 1)
    return tiles


def _amplitude(values: NDArray) -> float:
    return (
        float(np.percentile(np.abs(values.ravel()[:: max(1, values.size // 2**15) | 1]), 99)) or 1
    )


def edge_angles(turn: Turn) -> list[float]:
    """The angle of each direction's edges, anticlockwise from the screen's horizontal."""
    angles = []
    for down, across in direction_vectors():
        ramp = turn(np.array([[0, across], [down, down + across]]))
        up, right = ramp[0, 0] - ramp[1, 0], ramp[0, 1] - ramp[0, 0]
        angles.append(float(np.degrees(np.arctan2(up, right)) + 90) % 180)
    return angles


def subband_errors(reference: NDArray, image: NDArray) -> NDArray:
    """Each subband's RMS error in percent of the reference's RMS there, level by level."""
    error, signal = (
        np.concatenate(
            [np.square(band, dtype=float).mean(axis=(1, 2)) for band in bands_of(pixels)]
        )
        for pixels in (image - reference, reference)
    )
    return 100 * np.sqrt(np.divide(error, signal, out=np.zeros_like(error), where=signal > 0))


def frequency_plane(
    shape: tuple[int, int], lines: NDArray | None, tile: int
) -> tuple[NDArray, float | None]:
    """A subband's wedge in orange over the sampled lines, and its sampled fraction."""
    gain = _response(shape, *divmod(tile, N_DIRECTIONS))
    sampled = np.broadcast_to(np.ones(shape[1]) if lines is None else lines, shape)
    brightness = 0.3 + 0.7 * sampled
    colours = np.array([255, 160, 30])[:, None, None] * gain * brightness + 110 * sampled * (
        1 - gain
    )
    fraction = (
        None
        if lines is None or not gain.any()
        else float((gain**2 * sampled).sum() / (gain**2).sum())
    )
    return colours.clip(0, 255).astype(np.uint8), fraction
