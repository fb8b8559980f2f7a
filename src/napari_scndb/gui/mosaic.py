"""A slice's contourlet subbands laid out as one picture."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_scndb.acquisition.acquire import Scan
from napari_scndb.gui.view import View
from napari_scndb.subbands import N_DIRECTIONS, contourlet, direction_vectors


@dataclass(frozen=True)
class Mosaic:
    """Levels run down and directions across. Gaps hold NaN."""

    pixels: NDArray[np.float32]
    corners: NDArray
    """Each tile's top left ``(row, column)``."""
    tile_shape: tuple[int, int]
    labels: list[str]


def displayed_bands(image: NDArray, scan: Scan, view: View) -> list[NDArray]:
    """The subbands as the network computes them, turned like the panes."""
    return [view(scan.turned(band.numpy())) for band in contourlet(scan.turned(image)).bands]


def build_mosaic(image: NDArray, gauge: NDArray, scan: Scan, view: View) -> Mosaic:
    """Each level is divided by ``gauge``'s amplitude there, so that sources can be compared."""
    levels = displayed_bands(image, scan, view)
    height, width = levels[0].shape[-2:]
    gap, headroom = max(1, width // 32), max(2, height // 5)
    shape = (len(levels) * (height + headroom), N_DIRECTIONS * (width + gap) - gap)
    pixels = np.full(shape, np.nan, np.float32)
    corners, labels = [], []
    for level, (bands, scale) in enumerate(
        zip(levels, displayed_bands(gauge, scan, view), strict=True)
    ):
        amplitude = np.percentile(np.abs(scale), 99.5) or 1
        enlarged = bands.repeat(2**level, axis=1).repeat(2**level, axis=2)[:, :height, :width]
        for direction, angle in enumerate(edge_angles(scan, view)):
            top, left = level * (height + headroom) + headroom, direction * (width + gap)
            pixels[top : top + height, left : left + width] = enlarged[direction] / amplitude
            corners.append((top, left))
            labels.append(f"L{level} D{direction} {angle:.0f}°")
    return Mosaic(pixels, np.array(corners), (height, width), labels)


def edge_angles(scan: Scan, view: View) -> NDArray:
    """The angle of each direction's edges, anticlockwise from the screen's horizontal."""
    down, across = direction_vectors().T
    if (scan.phase_axis == "first") != view.transposed:
        down, across = across, down
    return (np.degrees(np.arctan2(-down * view.down_sign, across * view.right_sign)) + 90) % 180
