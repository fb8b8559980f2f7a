"""Departure 5: vary smooth magnitude images until they resemble raw scans."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, ndimage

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


def clear_the_air(image: NDArray, rng: Generator) -> NDArray:
    """A stored image's noise floor would become signal in every coil, which real air is not."""
    floor = rng.uniform(0.02, 0.07)
    return image * np.clip(ndimage.uniform_filter(image, 3) / floor - 0.7, 0, 1)


def phantom(shape: tuple[int, int], rng: Generator) -> NDArray[np.float32]:
    """Flat shapes with sharp edges, as physicists scan them."""
    y, x = unit_axis(shape[0])[:, None], unit_axis(shape[1])
    image = np.zeros(shape, np.float32)
    for index in range(rng.integers(1, 25)):
        sizes = rng.uniform(0.45, 0.9, 2) if index == 0 else np.exp(rng.uniform(-4, -1, 2))
        top, left = rng.uniform(-1, 1, 2) * (0.1 if index == 0 else 0.55)
        turn, exponent = rng.normal(0, 0.4), int(rng.choice([2, 2, 8]))
        down, across = y - top + turn * (x - left), x - left - turn * (y - top)
        distance = (
            np.abs(down / sizes[0]) ** exponent + np.abs(across / sizes[1]) ** exponent
        ) ** (1 / exponent)
        inside = np.clip((1 - distance) * sizes.min() * shape[1] / 2, 0, 1).astype(np.float32)
        image += inside * ((1 if index == 0 else max(rng.uniform(-0.5, 1.2), 0)) - image)
    return image


def grid_phantom(shape: tuple[int, int], rng: Generator) -> NDArray[np.float32]:
    """A vessel with evenly spaced inserts, which recur as ghosts do."""
    pitch = round(min(shape) / rng.uniform(3, 14))
    insert = phantom((4 * pitch, 4 * pitch), rng)
    insert = np.pad(insert, rng.integers(3 * pitch))
    insert = ndimage.zoom(ndimage.uniform_filter(insert, 4), pitch / len(insert), order=1)
    inserts = insert[np.ix_(*(np.arange(size) % len(insert) for size in shape))]
    vessel = phantom(shape, rng)
    return vessel * np.abs(1 + rng.choice([-1, -1, 1]) * rng.uniform(0.5, 1.5) * inserts)


def object_phase(image: NDArray, rows: NDArray, columns: NDArray, rng: Generator) -> NDArray:
    """Phase in radians, for a body that spans -1 to 1. It ranges from a spin echo's to that of a
    badly shimmed gradient echo."""
    y, x = rows[:, None] - rng.uniform(-0.3, 0.3), columns - rng.uniform(-0.4, 0.4)
    ramp = rng.normal(0, 4.5 if rng.random() < 0.3 else 1, 2)
    phase = ramp[0] * y + ramp[1] * x + rng.uniform(0, 2) * smooth_field(rows, columns, rng)
    if rng.random() < 0.35:
        # Where a shim error is steep, signal leaves the centre of k-space.
        yy, xy, xx, xxx = rng.uniform(1, 7) * rng.normal(size=4)
        phase += yy * y * y + xy * x * y + (xx + xxx * x / 2) * x * x
    if rng.random() < 0.25:
        # A swirl, as next to a sinus.
        radius = rng.uniform(0.1, 0.6)
        squared = (y - y.mean() - rng.normal(0, 0.2)) ** 2 + (x - rng.uniform(-1, 1)) ** 2
        phase += 20 * rng.uniform(-radius, radius) / (1 + squared / radius**2)
    if rng.random() < 0.25:
        # Fat against water: no coil map explains it.
        phase += rng.uniform(-1.2, 1.2) * np.tanh(6 * (image - rng.uniform(0.4, 0.9)))
    if rng.random() < 0.25:
        # The field bends at the body's surface.
        body = (image > 0.12).astype(np.float32)
        phase += rng.normal(0, 3) * ndimage.gaussian_filter(body, rng.uniform(2, 7))
    if rng.random() < 0.5:
        # Veins, iron and flow.
        grain = rng.standard_normal(image.shape, np.float32)
        grain = ndimage.gaussian_filter(grain, rng.uniform(0.7, 3))
        edges = image - ndimage.gaussian_filter(image, 2)
        phase += rng.uniform(0, 0.15) / grain.std() * grain + rng.normal(0, 0.7) * edges
    return phase


def phase_of_parts(image: NDArray, rng: Generator) -> NDArray:
    """Scalp, marrow and brain lie apart, and a gradient echo gives each its own phase."""
    parts, n_parts = ndimage.label(image > rng.uniform(0.15, 0.45))
    offsets = rng.normal(0, rng.uniform(0.3, 1.6), n_parts + 1).astype(np.float32)
    return ndimage.gaussian_filter(offsets[ndimage.maximum_filter(parts, 3)], 0.7)


def softened(images: NDArray, rng: Generator) -> NDArray:
    """Thick slices and long echo trains blur the anatomy but not the noise. Such edges must not be
    sharpened."""
    across = rng.uniform(0.5, 1.2)
    return ndimage.gaussian_filter(images, (0, across * rng.uniform(0.5, 1), across))


def with_fine_texture(coils: NDArray, rng: Generator) -> NDArray:
    """Vessels and folds a pixel wide, which stored images have lost. Unlike noise, they are in
    patches, follow the tissue's brightness and are absent from the air."""
    grain, patches = (
        ndimage.gaussian_filter(rng.standard_normal(coils.shape[-2:], np.float32), blur)
        for blur in (rng.uniform(0.3, 0.8, 2), rng.uniform(1, 5))
    )
    texture = grain * np.exp(0.5 * patches / patches.std())
    return coils * (1 + rng.uniform(0.005, 0.035) / texture.std() * texture)


def with_slice_thickness(coils: NDArray, rng: Generator) -> NDArray:
    """Anatomy and maps both change through a slice, so no single map explains an edge."""
    edges = coils - np.roll(coils, (1, int(rng.integers(-1, 2))), axis=(-2, -1))
    slopes = rng.standard_normal((len(coils), 1, 2), np.float32).view(np.complex64)
    return coils + rng.uniform(0, 0.1) * slopes * edges


def with_unsteady_lines(coils: NDArray, rng: Generator) -> NDArray:
    """Slight motion and drift change each line's gain, which leaves faint ghosts in a full scan."""
    wobble = rng.standard_normal((coils.shape[-1], 2), np.float32).view(np.complex64)[:, 0]
    away = np.minimum(8 * np.abs(fft.fftfreq(len(wobble))) + 0.1, 1).astype(np.float32)
    return fft.ifft(fft.fft(coils) * (1 + rng.uniform(0, 0.05) * away * wobble))


def filtered(coils: NDArray, rng: Generator) -> NDArray:
    """The scanner's window against ringing, which colours the noise too."""
    down, across = (2 * fft.fftfreq(size).astype(np.float32) for size in coils.shape[-2:])
    radius = np.hypot(down[:, None] * rng.uniform(0.6, 1.4), across)
    window = 1 / (1 + (radius / rng.uniform(0.7, 1.1)) ** int(rng.choice([4, 8, 16])))
    return fft.ifft2(fft.fft2(coils) * window)
