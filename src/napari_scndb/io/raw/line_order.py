"""Signs that an array's lines are not those of one Cartesian k-space, in their order."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_scndb.io.raw.center import contrast, peak
from napari_scndb.io.raw.kspace import not_cartesian
from napari_scndb.io.raw.lines import measured_lines, span
from napari_scndb.physics.line_power import line_power

_FEWEST_LINES = 16
_LONGEST_CYCLE, _FEWEST_CYCLES = 16, 8
# A line this many times as strong as others is no mere ripple of the profile.
_CLEAR_STEP = 30


def require_cartesian(
    path: Path, kspace: NDArray, may_be_turned: bool = True, may_be_image: bool = False
) -> None:
    """Refuse a ``[coil, row, column]`` whose columns, or rows, are spokes, spirals or decays.

    A long, narrow body in an image has the same peak in every line too, but a broader one.
    """
    power = np.square(np.abs(kspace), dtype=np.float64).sum(axis=0)
    sharpness = 0.2 if may_be_image else 0
    readings = [power, power.T] if may_be_turned else [power]
    if any(_all_cross_the_center(lines, sharpness) for lines in readings):
        raise not_cartesian(path, "radial, spiral or spectroscopy, as every line has the same peak")


def disorder(kspace: NDArray, power: NDArray) -> str | None:
    """What shows that the columns, which have this power, are out of order, if anything does."""
    if _has_several_centers(power):
        return "pass the centre of k-space several times, like slices or echo trains in a row"
    if is_one_sided(power):
        return "lie on one side of the centre of k-space, like those of a centric order"
    lines, _ = _central_lines(kspace)
    correlations = np.abs(np.einsum("ijk,ijk->i", lines[:-1].conj(), lines[1:]))
    for length in _cycle_lengths(lines):
        if _repeats(correlations, length):
            return f"come in groups of {length}, like echoes, slices or averages by turns"
    return None


def suspected_disorder(kspace: NDArray) -> str | None:
    """Weaker signs, which a phantom that fills exactly half the field of view shows too."""
    lines, norms = _central_lines(kspace)
    profiles = np.abs(fft.fft(lines, norm="ortho"))
    for length in _cycle_lengths(lines):
        if _repeats(np.diff(np.log(norms)), length) or _differ(profiles, length):
            return f"repeat a pattern of {length}, like slices or EPI's two directions by turns"
    return None


def _all_cross_the_center(power: NDArray, sharpness: float) -> bool:
    """For ``[sample, line]``. Spokes and spirals all have the peak that one Cartesian line has."""
    power = power[measured_lines(power.sum(axis=1))][:, measured_lines(power.sum(axis=0))]
    if power.shape[1] < _FEWEST_LINES // 2 or contrast(power.sum(axis=0)) > _CLEAR_STEP:
        return False
    peaks = power.max(axis=0)
    weak, strong = np.quantile(peaks, (0.25, 0.95))
    has_peak = peaks > _CLEAR_STEP * np.median(power, axis=0)
    has_peak &= peaks > sharpness * power.sum(axis=0)
    return bool(has_peak.mean() > 0.75 and weak > 0.05 * strong)


def _from_peak(power: NDArray) -> NDArray | None:
    """The measured lines' power, around the circle from the strongest."""
    measured, center = measured_lines(power), peak(power)
    if center is None or measured.sum() < _FEWEST_LINES:
        return None
    return np.roll(power, -center)[np.roll(measured, -center)]


def _has_several_centers(power: NDArray) -> bool:
    """Whether strong lines lie beyond weak ones, as with several slices or an echo train."""
    if (lines := _from_peak(power)) is None:
        return False
    envelope = ndimage.maximum_filter1d(lines, 3, mode="wrap")
    backwards = np.minimum.accumulate(envelope[::-1])[::-1]
    valley = np.maximum(np.minimum.accumulate(envelope), backwards)
    return bool((lines > _CLEAR_STEP * valley).sum() >= 3)


def is_one_sided(power: NDArray) -> bool:
    """Whether the power falls on one side of its peak and is absent on the other.

    So it is with lines that are listed from the centre outwards, and with a free induction decay.
    """
    if (lines := _from_peak(power)) is None:
        return False
    weaker, stronger = sorted((lines[4:8].sum(), lines[-7:-3].sum()))
    return bool(stronger > _CLEAR_STEP * weaker)


def _central_lines(kspace: NDArray) -> tuple[NDArray, NDArray]:
    """The strong half as ``[line, coil, sample]`` of norm 1, and their norms; none across gaps."""
    power = line_power(kspace)
    measured = measured_lines(power)
    lines = np.flatnonzero(measured & (measured == span(measured)).all())
    start = max(int(np.searchsorted(lines, power.argmax())) - len(lines) // 4, 0)
    lines = lines[start : start + len(lines) // 2]
    norms = np.sqrt(power[lines])
    return np.moveaxis(kspace[..., lines] / norms, -1, 0).astype(np.complex64), norms


def _cycle_lengths(lines: NDArray) -> range:
    """In one k-space, nothing about a line depends on the remainder of its number."""
    return range(2, min(_LONGEST_CYCLE, len(lines) // _FEWEST_CYCLES) + 1)


def _cycles(values: NDArray, length: int) -> NDArray:
    return values[: len(values) // length * length].reshape(-1, length, *values.shape[1:])


def _repeats(values: NDArray, length: int) -> bool:
    """Whether the values vary with their place in the cycle, by much and far beyond chance."""
    cycles = _cycles(values, length)
    usual = np.median(cycles, axis=0)
    chance = np.median(np.abs(cycles - usual), axis=0).max() / np.sqrt(len(cycles))
    return bool(np.ptp(usual) > max(0.15, 20 * chance))


def _differ(profiles: NDArray, length: int) -> bool:
    """An analysis of variance between the places in the cycle. Chance gives a ratio near 1."""
    cycles = _cycles(profiles, length)
    between = len(cycles) * cycles.mean(axis=0).var(axis=0, ddof=1).sum()
    return bool(between > 5 * cycles.var(axis=0, ddof=1).mean(axis=0).sum() + 1e-3)
