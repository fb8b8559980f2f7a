"""Departure 5: vary smooth magnitude images until they resemble raw scans."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.physics.fourier import to_image, to_kspace
from napari_scndb.physics.simulate import smooth_field, unit_axis


def vary_contrast(image: NDArray, rng: Generator) -> NDArray:
    """Random tone curve, small lesions, sharpness and shading, for an image scaled to about one."""
    if rng.random() < 0.25:
        image = _dim_the_rim(image, rng)
    if rng.random() < 0.3:
        # A curve that may fall as well as rise stands in for weightings the corpus lacks.
        levels = np.array([0, 0.06, 0.25, 0.45, 0.7, 1.0, 4.0])
        tones = [0, 0.05, *rng.uniform(0.35, 1, 2), *rng.uniform(0.2, 1, 2), 1.2]
        image = np.interp(image, levels, tones)
    elif rng.random() < 0.5:
        image = image ** rng.uniform(0.65, 1.3)
    if rng.random() < 0.3:
        image = _add_lesions(image, rng)
    if rng.random() < 0.3:
        image = np.abs(image + rng.uniform(0.3, 1.5) * (image - ndimage.gaussian_filter(image, 1)))
    if rng.random() < 0.5:
        rows, columns = unit_axis(image.shape[0]), unit_axis(image.shape[1])
        image = image * np.exp(rng.uniform(0, 0.3) * smooth_field(rows, columns, rng))
    return image.astype(np.float32)


def _dim_the_rim(image: NDArray, rng: Generator) -> NDArray:
    """Darken the fat under the skin, or the network takes every arc-shaped ghost for a scalp."""
    body = image > 0.12
    filled = np.maximum.accumulate(body, axis=1) & np.maximum.accumulate(body[:, ::-1], 1)[:, ::-1]
    depth = ndimage.uniform_filter(filled.astype(np.float32), image.shape[1] // 7)
    rim = np.clip((1 - depth) / 0.15, 0, 1)
    dimmed = image * (1 - rng.uniform(0.4, 0.85) * rim)
    return dimmed / (np.percentile(dimmed, 99.5) or 1)


def _add_lesions(image: NDArray, rng: Generator) -> NDArray:
    """Spots that no anatomy predicts, so that the network learns to keep what the data shows."""
    image = image.copy()
    y, x = np.ogrid[-8:9, -8:9]
    for _ in range(rng.integers(5, 40)):
        top, left = (rng.integers(0, max(size - 17, 1)) for size in image.shape)
        patch = image[top : top + 17, left : left + 17]
        radius = rng.uniform(1, 5)
        inside = np.clip(radius + 0.5 - np.hypot(y * rng.uniform(0.7, 1.4), x), 0, 1)
        patch *= 1 + rng.uniform(-0.8, 1.0) * inside[: patch.shape[0], : patch.shape[1]]
    return image


def add_tissue_phase(image: NDArray, rng: Generator) -> NDArray:
    """A phase that follows intensity, as fat's does against water's. No coil map explains it."""
    edge = rng.uniform(0.4, 0.9)
    return image * np.exp(1j * rng.uniform(-1.5, 1.5) * np.tanh(6 * (np.abs(image) - edge)) / 2)


def add_shim_error(image: NDArray, rows: NDArray, columns: NDArray, rng: Generator) -> NDArray:
    """Second-order phase. Where it is steep, signal leaves the centre of k-space and drops out."""
    y, x = rows[:, None] - rng.uniform(-0.3, 0.3), columns - rng.uniform(-0.4, 0.4)
    yy, xy, xx = rng.uniform(3, 12) * rng.normal(size=3)
    return image * np.exp(1j * (yy * y * y + xy * x * y + xx * x * x))


def add_off_resonance(image: NDArray, rng: Generator) -> NDArray:
    """A local swirl of phase, as gradient echoes show next to air."""
    height, width = image.shape
    y, x = np.ogrid[:height, :width]
    distance = np.hypot(y - rng.uniform(0, height), x - rng.uniform(0.1, 0.9) * width)
    radius = rng.uniform(0.08, 0.3)
    return image * np.exp(
        40j * rng.uniform(-radius, radius) / (1 + (distance / width / radius) ** 2)
    )


def resample(images: NDArray, width: int, rng: Generator) -> NDArray:
    """Narrow the field of view a little, then crop k-space until ``width`` columns remain."""
    full_width = images.shape[-1]
    kept = full_width
    if rng.random() < 0.5:
        kept = int(rng.integers(max(width, round(0.7 * full_width)), full_width + 1))
    left = (full_width - kept) // 2
    images = images[..., left : left + kept]
    if kept == width:
        return images
    height = max(1, round(images.shape[-2] * width / kept))
    top, left = images.shape[-2] // 2 - height // 2, kept // 2 - width // 2
    return to_image(to_kspace(images)[..., top : top + height, left : left + width]) * (
        width / kept
    )
