"""From one stored slice to the fully sampled coil images of a strip of rows."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from napari_scndb.physics.fourier import root_sum_of_squares
from napari_scndb.physics.scaling import intensity_scale
from napari_scndb.physics.simulate import sensitivities, unit_axis
from scndb_training.data import augment
from scndb_training.data.coil_arrays import coil_noise, loop_array, phasor

# Rows beyond a strip's ends, which take the ringing of its resampling.
_MARGIN = 3


@dataclass(frozen=True)
class StripFormat:
    """The size of a strip, and how it is to be recorded."""

    height: int
    width: int
    n_coils: int
    is_plain: bool
    is_noisy: bool = True
    part_phase_share: float = 0.0


def stored_strip(source: NDArray, wanted: StripFormat, rng: Generator) -> NDArray:
    """The slice as it is: raw data with its own coils, an image under one of the simulations."""
    source = pad(source / (intensity_scale(_magnitude(source)) or 1), wanted.height, axis=-2)
    rows = _draw_rows(_magnitude(source), wanted.height, rng)
    if source.ndim == 3:
        return source[:, rows]
    if wanted.is_plain:
        return source[None, rows]
    return source[rows] * sensitivities(unit_axis(len(source))[rows], unit_axis(wanted.width), rng)


def varied_strip(source: NDArray, wanted: StripFormat, rng: Generator) -> NDArray:
    """The slice as another scanner might have recorded it.

    ``source`` is a magnitude ``[row, column]`` or raw ``[coil, row, column]``, at least as wide as
    the strip. Raw data keeps its own coils, except that a single one may be replaced by several.
    """
    is_raw = source.ndim == 3
    source = source / (intensity_scale(_magnitude(source)[::2, ::2]) or 1)
    if not is_raw:
        source = _varied_image(source, wanted.width, rng)
    source = source[..., :: rng.choice([1, -1]), :: rng.choice([1, -1])]
    strip, rows, columns, wide = _cut(source, wanted, rng)
    if not is_raw:
        phase = 0 * strip if wanted.is_plain else augment.object_phase(strip, rows, columns, rng)
        if (
            wanted.part_phase_share
            and not wanted.is_plain
            and rng.random() < wanted.part_phase_share
        ):
            phase = phase + augment.phase_of_parts(strip, rng)
        strip = (strip * phasor(phase))[None]
    strip = _resampled(strip, wanted.height + 2 * _MARGIN, wide)[:, _MARGIN:-_MARGIN]
    if wanted.is_plain and not is_raw:
        return np.abs(_folded(strip, wanted.width))
    if not is_raw and rng.random() < 0.1:
        strip = augment.softened(strip, rng)
    if len(strip) > 1 or (is_raw and wanted.n_coils == 1):
        noise = _draw_noise_level(rng) * (rng.random() < 0.3)
    else:
        rows = np.linspace(rows[0], rows[-1], wanted.height + 2 * _MARGIN, dtype=np.float32)
        columns = np.linspace(columns[0], columns[-1], wide, dtype=np.float32)
        strip = _received(strip, rows[_MARGIN:-_MARGIN], columns, wanted.n_coils, rng)
        noise = _draw_noise_level(rng) * (1.5 if wanted.n_coils == 1 else 1)
    strip = _folded(strip, wanted.width)
    if rng.random() < 0.12:
        strip = augment.with_unsteady_lines(strip, rng)
    if not wanted.is_noisy:
        return strip
    # The target keeps this noise, as the reference of a real scan does.
    strip = strip + noise * coil_noise(strip, rng)
    return augment.filtered(strip, rng) if rng.random() < 0.12 else strip


def pad(array: NDArray, size: int, axis: int) -> NDArray:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, max(0, size - array.shape[axis]))
    return np.pad(array, widths)


def _varied_image(image: NDArray, width: int, rng: Generator) -> NDArray:
    if rng.random() < 0.03:
        image = augment.phantom((len(image), image.shape[1]), rng)
    if len(image) >= width and rng.random() < 0.4:
        image = image.T
    if rng.random() < 0.6:
        image = augment.clear_the_air(image, rng)
    image = augment.vary_contrast(image, rng)
    first, last = _extent(image, axis=0)
    if last - first < 1.1 * width and rng.random() < 0.4:
        # Stored images lack the finest detail. Two side by side can be shrunk to regain it.
        image = image[:, first:last]
        image = np.hstack([image, np.roll(image[::-1, ::-1], rng.integers(-30, 30), axis=0)])
    return image


def _cut(
    source: NDArray, wanted: StripFormat, rng: Generator
) -> tuple[NDArray, NDArray, NDArray, int]:
    """Rows of ``source`` in a random field of view, the positions of their rows and columns on a
    body that spans -1 to 1, and their width once resampled. What is wider will fold."""
    magnitude = _magnitude(source)
    (top, bottom), (left, right) = _extent(magnitude, axis=1), _extent(magnitude, axis=0)
    body, chance = right - left, rng.random()
    folds, is_tight = chance < 0.25, chance < 0.33
    view = body / (1.01 + 0.5 * rng.random() ** 2) if is_tight else body * rng.uniform(1, 1.5)
    middle = (left + right) / 2 + rng.normal(0, 0.03) * view
    if source.ndim == 3 and not is_tight:
        view, middle = source.shape[-1], source.shape[-1] / 2
    zoom = max(view / wanted.width, 1)
    beyond = max(body / zoom - wanted.width, 0) / 2
    wide = wanted.width + 2 * (int(beyond) + 4) * int(folds and beyond > 0)
    n_rows, n_columns = round((wanted.height + 2 * _MARGIN) * zoom), round(wide * zoom)
    rows = _draw_rows(pad(magnitude, n_rows, axis=0), n_rows, rng)
    columns = np.arange(n_columns) + round(middle - n_columns / 2)
    inside = (columns >= 0) & (columns < source.shape[-1])
    strip = pad(source[..., rows, :], n_rows, axis=-2).take(columns, axis=-1, mode="clip") * inside

    def position(indices: NDArray, first: int, last: int) -> NDArray:
        return ((2 * indices - first - last) / max(last - first, body / 2)).astype(np.float32)

    down = position(np.arange(rows.start, rows.stop), top, bottom)
    return strip, down, position(columns, left, right), wide


def _received(
    strip: NDArray, rows: NDArray, columns: NDArray, n_coils: int, rng: Generator
) -> NDArray:
    if rng.random() < 0.25:
        shrink = rng.uniform(0.6, 1)
        return strip * sensitivities(shrink * rows, shrink * columns, rng, n_coils, 0.0)
    maps = loop_array(rows, columns, n_coils, rng)
    if n_coils == 1:
        maps = maps / np.abs(maps) if rng.random() < 0.7 else maps
    gain = root_sum_of_squares(maps)
    # Tissue near a coil is brighter, as far as the scanner leaves it so.
    weight = np.abs(strip[0]) + 1e-3
    shading = (gain * (weight.sum() / (gain * weight).sum())) ** (0.8 * rng.random() ** 2)
    coils = maps * (strip * (shading.clip(max=3) / gain))
    return augment.with_slice_thickness(coils, rng) if rng.random() < 0.4 else coils


def _draw_noise_level(rng: Generator) -> float:
    """The RMS of all coils' noise together, as a fraction of bright tissue."""
    if rng.random() < 0.1:
        return 1e-3
    return float(np.exp(rng.triangular(np.log(0.002), np.log(0.025), np.log(0.12))))


def _resampled(images: NDArray, height: int, width: int) -> NDArray:
    """Fewer pixels over the same field, by cropping k-space."""
    for axis, size in ((-2, height), (-1, width)):
        if size != images.shape[axis]:
            kept = fft.fftfreq(size, 1 / size).round().astype(int)
            spectrum = fft.fft(images, axis=axis, norm="forward").take(kept, axis=axis)
            images = fft.ifft(spectrum, axis=axis, norm="forward")
    return images


def _folded(images: NDArray, width: int) -> NDArray:
    """What lies beyond one side of the field of view comes in at the other."""
    beyond = (images.shape[-1] - width) // 2
    folded = images[..., beyond : beyond + width].copy()
    if beyond:
        folded[..., -beyond:] += images[..., :beyond]
        folded[..., :beyond] += images[..., -beyond:]
    return folded


def _extent(magnitude: NDArray, axis: int) -> tuple[int, int]:
    inside = np.flatnonzero(magnitude.max(axis=axis) >= min(0.2, magnitude.max()))
    return int(inside[0]), int(inside[-1]) + 1


def _magnitude(source: NDArray) -> NDArray:
    return root_sum_of_squares(source) if source.ndim == 3 else source


def _draw_rows(magnitude: NDArray, height: int, rng: Generator) -> slice:
    """A strip's rows, more likely where there is anatomy."""
    signal = np.convolve(magnitude.mean(axis=1, dtype=np.float64), np.ones(height), "valid")
    weight = signal + 0.05 * signal.max() + 1e-12
    top = int(rng.choice(len(weight), p=weight / weight.sum()))
    return slice(top, top + height)
