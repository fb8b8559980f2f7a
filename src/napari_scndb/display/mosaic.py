"""A slice's contourlet subbands laid out as one picture.

Images here are in the network's frame, with the mask along the columns. ``turn`` shows them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_scndb.physics.subbands import (
    N_DIRECTIONS,
    contourlet,
    direction_vectors,
    frequency_response,
)

Turn = Callable[[NDArray], NDArray]


@dataclass(frozen=True)
class Mosaic:
    """Levels run down and directions across. Gaps hold NaN."""

    pixels: NDArray[np.float32]
    corners: NDArray
    """Each tile's top left ``(row, column)``."""
    tile_shape: tuple[int, int]


def bands_of(image: NDArray) -> list[NDArray]:
    return [band.numpy() for band in contourlet(image).bands]


def build_mosaic(image: NDArray, gauge: NDArray, turn: Turn) -> Mosaic:
    """Each level is divided by ``gauge``'s amplitude there, so that sources can be compared."""
    levels = bands_of(image)
    rows, columns = image.shape
    height, width = turn(image).shape
    gap, headroom = max(1, width // 32), max(2, height // 5)
    shape = (len(levels) * (height + headroom), N_DIRECTIONS * (width + gap) - gap)
    pixels, corners = np.full(shape, np.nan, np.float32), []
    for level, (bands, scale) in enumerate(zip(levels, bands_of(gauge), strict=True)):
        amplitude = np.percentile(np.abs(scale), 99) or 1
        enlarged = bands.repeat(2**level, axis=1).repeat(2**level, axis=2)[:, :rows, :columns]
        for direction, tile in enumerate(turn(enlarged)):
            top, left = level * (height + headroom) + headroom, direction * (width + gap)
            pixels[top : top + height, left : left + width] = tile / amplitude
            corners.append((top, left))
    return Mosaic(pixels, np.array(corners), (height, width))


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
    """A subband's wedge in orange over the sampled lines, and the share of it that is sampled."""
    gain = frequency_response(shape, *divmod(tile, N_DIRECTIONS))
    sampled = np.broadcast_to(np.ones(shape[1]) if lines is None else lines, shape)
    brightness = 0.3 + 0.7 * sampled
    colours = np.array([255, 160, 30])[:, None, None] * gain * brightness + 110 * sampled * (
        1 - gain
    )
    share = (
        None
        if lines is None or not gain.any()
        else float((gain**2 * sampled).sum() / (gain**2).sum())
    )
    return colours.clip(0, 255).astype(np.uint8), share
