"""A slice's contourlet subbands as pictures, named in words.

Subbands are taken in the network's frame: uncropped, with the mask along the columns.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.signal import resample

from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import Volume
from napari_scndb.display.view import View
from napari_scndb.physics.subbands import (
    N_DIRECTIONS,
    contourlet,
    direction_vectors,
    frequency_response,
)

SCALES = ("fine", "medium", "coarse")
SLANTS = (
    *("near-horizontal", "shallow rising", "steep rising", "near-vertical"),
    *("near-vertical", "steep falling", "shallow falling", "near-horizontal"),
)
_ORANGE, _BLUE = np.array([255, 160, 30]), np.array([40, 150, 255])
_response = lru_cache(maxsize=1)(frequency_response)


@dataclass(frozen=True)
class Subband:
    """``slant`` counts the directions of edges anticlockwise from the screen's horizontal."""

    level: int
    slant: int

    @property
    def degrees(self) -> str:
        return f"{180 * (self.slant + 0.5) / N_DIRECTIONS:.0f}°"

    @property
    def name(self) -> str:
        return f"{SCALES[self.level]}, {SLANTS[self.slant]} edges"


SUBBANDS = [Subband(level, slant) for level in range(len(SCALES)) for slant in range(N_DIRECTIONS)]


class SubbandViews:
    """The subbands of a scan's images. Their contrast is that of the same slice of ``gauge``."""

    def __init__(self, scan: Scan, gauge: Volume) -> None:
        self.scan, self._gauge, self.view = scan, gauge, View.of(scan.volume.geometry)
        self._directions = np.argsort(self._edge_angles()).tolist()
        """The transform's direction for each slant."""
        self._amplitudes: dict[int, list[float]] = {}

    def slant_of(self, direction: int) -> int:
        return self._directions.index(direction)

    def tiles(self, image: NDArray, index: int, wanted: list[Subband]) -> list[NDArray]:
        """From −1 to 1, lined up with the volume's slices.

        A level keeps the gauge's contrast, so that images compare, unless it is stronger.
        """
        if index not in self._amplitudes:
            self._amplitudes[index] = list(map(_amplitude, _levels(self._gauge.image[index])))
        levels = _levels(image)
        limits = np.maximum(self._amplitudes[index], list(map(_amplitude, levels)))
        bands = (
            levels[one.level][self._directions[one.slant]] / limits[one.level] for one in wanted
        )
        return [self._lined_up(band, image.shape) for band in bands]

    def lowpass(self, image: NDArray) -> NDArray:
        return self._lined_up(contourlet(image).lowpass.numpy(), image.shape)

    def as_tile(self, pixels: NDArray, index: int, is_signed: bool = False) -> NDArray:
        """A whole image on the tiles' scale: zero is black, or grey at ten times the gain."""
        fraction = pixels / _amplitude(self._gauge.image[index])
        return 10 * fraction if is_signed else 2 * fraction - 1

    def errors(self, reference: NDArray, image: NDArray) -> NDArray:
        """The RMS error of each of ``SUBBANDS``, in percent of the reference's RMS there."""

        def powers(pixels: NDArray) -> NDArray:
            levels = (level[self._directions] for level in _levels(self.scan.turned(pixels)))
            return np.square(np.ravel([np.linalg.norm(level, axis=(1, 2)) for level in levels]))

        error, signal = powers(image - reference), powers(reference)
        return 100 * np.sqrt(np.divide(error, signal, out=np.zeros_like(error), where=signal > 0))

    def frequency_plane(self, index: int, subband: Subband) -> tuple[NDArray, float | None]:
        """A subband's wedge in orange over the sampled lines, and its sampled fraction.

        The picture is ``[3, row, column]``, as the screen shows it.
        """
        rows, columns = self.scan.turned(self._gauge.image[index]).shape
        sampling = None if self.scan.planes else self.scan.sampling  # no mask lies on a slice
        lines = sampling.measured[index] if sampling else np.ones(columns)
        gain = _response((rows, *lines.shape)[-2:], subband.level, self._directions[subband.slant])
        colours = _ORANGE[:, None, None] * gain * (0.3 + 0.7 * lines) + 110 * lines * (1 - gain)
        picture = self._on_screen(colours.clip(0, 255).astype(np.uint8))
        if sampling is None or not gain.any():
            return picture, None
        return picture, float((gain**2 * lines).sum() / (gain**2).sum())

    def _on_screen(self, images: NDArray) -> NDArray:
        return self.view(self.scan.turned(images))

    def _lined_up(self, band: NDArray, shape: tuple[int, ...]) -> NDArray:
        """Levels are halved in k-space, so that is where they are enlarged without a shift."""
        if band.shape != shape:
            band = resample(resample(band, shape[0], axis=0), shape[1], axis=1)
        return self.scan.to_volume_frame(band)

    def _edge_angles(self) -> list[float]:
        """Of each direction's edges, anticlockwise from the screen's horizontal."""
        angles = []
        for down, across in direction_vectors():
            ramp = self._on_screen(np.array([[0, across], [down, down + across]]))
            up, right = ramp[0, 0] - ramp[1, 0], ramp[0, 1] - ramp[0, 0]
            angles.append(float(np.degrees(np.arctan2(up, right)) + 90) % 180)
        return angles


def overlay_colours(tile: NDArray) -> NDArray[np.uint8]:
    """``[row, column, RGBA]``: orange above zero, blue below, and clear where it is weakest."""
    tile = np.nan_to_num(tile)[..., None]
    opacity = np.interp(np.abs(tile) / _amplitude(tile), (0.15, 1), (0, 200))
    return np.dstack([np.where(tile > 0, _ORANGE, _BLUE), opacity]).astype(np.uint8)


def subband_arrays(image: NDArray) -> dict[str, NDArray]:
    subbands = contourlet(image)
    levels = {f"level_{level}": band.numpy() for level, band in enumerate(subbands.bands)}
    return {"image": image, **levels, "lowpass": subbands.lowpass.numpy()}


def _levels(image: NDArray) -> list[NDArray]:
    return [band.numpy() for band in contourlet(image).bands]


def _amplitude(values: NDArray) -> float:
    sample = values.ravel()[:: max(1, values.size // 2**15) | 1]
    return float(np.percentile(np.abs(sample), 99)) or 1
