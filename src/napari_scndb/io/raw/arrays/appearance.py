"""What a stack of planes looks like: k-space or images, and coils, slices or partitions."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_scndb.io.raw.center import Placing
from napari_scndb.io.raw.lines import EMPTY_SAMPLE, measured_lines, span
from napari_scndb.io.raw.samples import skips_both_ways
from napari_scndb.io.raw.spikes import without_spikes
from napari_scndb.physics.fourier import to_image
from napari_scndb.physics.masks import calibration_lines

# In lines of k-space, from its centre.
_REACH, _BLUR = 24, 8
_FEWEST_LINES = 7
# The corpus's coil arrays share 0.89 to 0.99 of their detail, and its distant slices under 0.6.
_COILS_COMMON, _SLICES_COMMON = 0.85, 0.6


def domain_of(planes: NDArray) -> str | None:
    """K-space is the side of the Fourier transform on which a few samples hold the power."""
    if not planes.any():
        return None
    planes = planes / np.abs(planes).max()
    ratio = _concentration(planes) / _concentration(fft.fft2(planes))
    return "kspace" if ratio > 4 else "image" if ratio < 1 / 4 else None


def _concentration(planes: NDArray) -> float:
    power = np.square(np.abs(planes)).sum(axis=0)
    return float(np.square(power / power.sum()).sum())


def partition_contrast(power: NDArray) -> float:
    """The strongest plane's power over the others' mean; 0 unless it lies near the middle."""
    strongest, others = int(power.argmax()), np.sort(power)[:-1]
    is_filled = power > 0
    has_gaps = (span(is_filled) & ~is_filled).any() and is_filled.sum() >= _FEWEST_LINES
    if not others.all() and not others[len(others) // 2] and not has_gaps:
        return 0  # mostly empty slices
    is_central = abs(strongest - len(power) // 2) <= max(1, len(power) // 4)
    return float(power[strongest] / others.mean()) if is_central else 0


def coils_or_slices(kspace: NDArray) -> str | None:
    """``coil`` or ``slice`` for the first axis of ``[plane, row, column]``, if that is clear.

    Coils see one object under smooth weights. At each pixel, its detail is then shared out among
    them as its blurred image is. Slices have other detail. Planes that differ in neither way, such
    as echoes or close slices, could be either.
    """
    kspace = kspace[kspace.any(axis=(1, 2))].astype(np.complex128)
    if len(kspace) < 2 or not np.isfinite(kspace).all():
        return None
    power = np.square(np.abs(kspace)).mean(axis=0)
    if skips_both_ways(power):
        by_row, by_column = _through_the_center(power), _through_the_center(power.T)
    else:
        power, _ = without_spikes(power)
        by_row, by_column = power.sum(axis=1), power.sum(axis=0)
    kspace, rows, row_window = _central_lines(kspace, by_row, -2)
    kspace, columns, column_window = _central_lines(kspace, by_column, -1)
    if min(np.count_nonzero(row_window), np.count_nonzero(column_window)) < _FEWEST_LINES:
        return None
    window = np.outer(row_window, column_window)
    smooth = np.exp(-((np.hypot(rows[:, None], columns) / _BLUR) ** 2))
    low, high = window * smooth, window * (1 - smooth) ** 3
    blurred, detail = to_image(kspace * low), to_image(kspace * high)
    brightness = np.linalg.norm(blurred, axis=0)
    body = brightness > 0.25 * brightness.max()
    blurred, detail = blurred[:, body], detail[:, body]

    along = np.abs((blurred.conj() * detail).sum(axis=0)) / brightness[body]
    chance, detail_power = 1 / len(kspace), np.square(np.abs(detail))
    common = (np.square(along).sum() / detail_power.sum() - chance) / (1 - chance)
    patterns = np.linalg.svd(np.abs(blurred), compute_uv=False) ** 2
    if common > _COILS_COMMON and patterns[0] < 0.98 * patterns.sum():
        return "coil"
    # Noise is not shared either.
    noise = np.quantile(power[power > EMPTY_SAMPLE * power.max()], 0.1) * np.square(high).mean()
    return "slice" if common < _SLICES_COMMON and detail_power.mean() > 10 * noise else None


def _through_the_center(power: NDArray) -> NDArray:
    """Under a 2-D mask: the power of the rows that have all the central columns, and else 0."""
    central = power.max(axis=0).argmax() + np.arange(_FEWEST_LINES) - _FEWEST_LINES // 2
    band = np.take(power, central, axis=1, mode="wrap")
    return np.where((band > EMPTY_SAMPLE * power.max()).all(axis=1), band.sum(axis=1), 0)


def _central_lines(kspace: NDArray, power: NDArray, axis: int) -> tuple[NDArray, NDArray, NDArray]:
    """K-space near its centre, the frequencies, and a window that ends before any skipped line."""
    placing = Placing.of(power, 0, None)
    frequencies = np.arange(len(power)) - len(power) // 2
    skipped = ~calibration_lines(placing.place(measured_lines(power)))
    reach = np.abs(frequencies[skipped]).min(initial=min(len(power) // 2, _REACH))
    kept = np.abs(frequencies) <= _REACH
    window = np.cos(np.pi / 2 * frequencies / max(reach, 1)) * (np.abs(frequencies) < reach)
    return np.compress(kept, placing.place(kspace, axis), axis), frequencies[kept], window[kept]
