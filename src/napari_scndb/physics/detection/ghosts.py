"""The marks that skipped phase-encoding lines leave in a magnitude image.

Skipping lines adds shifted copies of the anatomy. A copy's sign varies with the phase and the
coils, so it cancels in the spectrum of a whole image, but not within a small patch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

SMALLEST_SIDE = 32
_BAND_ROWS, _MOST_BANDS, _PATCHES_PER_BAND = 8, 64, 4


@dataclass(frozen=True)
class Ghosts:
    """Along the last axis of some slices.

    Attributes
    ----------
    excess
        For each shift from 0 to half the width: how much more the fine detail resembles itself
        there than at nearby shifts. Zero at shifts so small that any image does.
    n_patches
        How many patches that is the mean of.
    spectrum
        The fine detail's power in each line of uncentred k-space.
    """

    excess: NDArray[np.float64]
    n_patches: int
    spectrum: NDArray[np.float64]

    @classmethod
    def of(cls, slices: NDArray) -> "Ghosts":
        """``slices`` are ``[slice, row, column]``, not all flat."""
        bands = _fine_detail(slices)
        width = bands.shape[-1]
        patch_of_column = np.arange(width) * _PATCHES_PER_BAND // width
        windows = patch_of_column == np.arange(_PATCHES_PER_BAND)[:, None, None, None]
        patches = np.fft.rfft(bands * windows)
        rows = patches.sum(axis=0)
        similarity = np.abs(np.fft.irfft((patches.conj() * rows).sum(axis=2), width)).mean((0, 1))
        similarity = np.square(similarity + np.roll(similarity[::-1], 1))[: width // 2 + 1]
        nearby = np.median(sliding_window_view(np.pad(similarity, 8, "reflect"), 17), axis=-1)
        excess = similarity / np.maximum(nearby, np.median(similarity)) - 1
        excess[: smallest_shift(width)] = 0
        power = np.square(np.abs(rows)).mean((0, 1))
        spectrum = power[np.minimum(np.arange(width), width - np.arange(width))]
        return cls(excess, _PATCHES_PER_BAND * len(bands), spectrum)

    def strength(self, from_shift: int = 0) -> float:
        """The largest excess, in units in which a clean image stays below about 10."""
        # The last shift is its own mirror, so it has half the evidence.
        peak = max(self.excess[from_shift:-1].max(), self.excess[-1] / np.sqrt(2))
        return float(peak * np.sqrt(self.n_patches))


def copied_fractions(slices: NDArray, shift: int) -> tuple[float, float]:
    """The fraction of the strongest edges' energy that recurs at this shift, and not near it."""
    steps = np.diff(slices, axis=1)
    energy = _running_mean(np.square(steps - _running_mean(steps, 5)), 3)
    # Under a wide centre, only the finest detail along the rows has ghosts.
    fine = slices - _running_mean(slices, 3)
    finest = np.square(fine - _running_mean(fine, 3))
    return _recurring_fraction(energy, shift), _recurring_fraction(finest, shift)


def _recurring_fraction(energy: NDArray, shift: int) -> float:
    edges = np.fft.rfft((energy >= np.percentile(energy, 98)).astype(np.float32))
    fractions = np.fft.irfft((edges.conj() * np.fft.rfft(energy)).sum((0, 1)), energy.shape[2])
    fractions = (fractions + np.roll(fractions[::-1], 1)) / (2 * fractions[0] + 1e-30)
    around = fractions.take(np.arange(shift - 6, shift + 7), mode="wrap")
    return float(around[5:8].max() - np.median(around))


def ghost_gains(slices: NDArray, shift: float) -> NDArray[np.float64]:
    """How strongly the sharpest edges recur at ``shift``, as a fraction of their own amplitude.

    Zero-filling gives a ghost about the strength of its edge, and parallel imaging a small part of
    it. The values are the quartiles over those edges, and then the median at a shift with no ghost.
    """
    width = slices.shape[2]
    detail = slices - _running_mean(slices, 5)
    power = ndimage.uniform_filter(np.square(detail), (1, 5, 5))
    is_sharp = power >= np.percentile(power, 97)
    spectrum, frequency = np.fft.rfft(detail), np.fft.rfftfreq(width)

    def gains(lag: float) -> NDArray:
        fits = []
        for sign in (1, -1):
            wave = np.exp(2j * np.pi * sign * lag * frequency).astype(np.complex64)
            copy = np.fft.irfft(spectrum * wave, width)
            fits.append(np.abs(ndimage.uniform_filter(detail * copy, (1, 5, 5))[is_sharp]))
        return np.minimum(*fits) / (power[is_sharp] + 1e-30)

    return np.append(np.percentile(gains(shift), [25, 50, 75]), np.median(gains(0.63 * shift)))


def detail_in_the_dark(slices: NDArray) -> float:
    """The fine detail's power in the darkest fifth of each row, as a fraction of the whole row's.

    Ghosts wrap around the field of view, through the air. An object's own pattern ends with it.
    """
    brightness = ndimage.uniform_filter(slices, (1, 5, 5), mode="wrap")
    power = np.square(slices - brightness)
    is_dark = brightness <= np.percentile(brightness, 20, axis=2, keepdims=True)
    in_the_dark, in_all = power.mean(axis=2, where=is_dark), power.mean(axis=2)
    # Rows of air alone say nothing, so each row counts by its power.
    return float((in_the_dark * in_all).sum() / (np.square(in_all).sum() + 1e-30))


def smallest_shift(width: int) -> int:
    return max(4, width // 24)


def _fine_detail(slices: NDArray) -> NDArray[np.float32]:
    """``[band, row, column]``, equally strong everywhere, so that the air counts as much."""
    n_rows, width = slices.shape[1] - 1, slices.shape[2]
    bands = np.diff(slices, axis=1)[:, : n_rows - n_rows % _BAND_ROWS]
    bands = bands.reshape(-1, _BAND_ROWS, width)
    bands = bands[np.linspace(0, len(bands) - 1, min(len(bands), _MOST_BANDS)).astype(int)]
    detail = bands - _running_mean(bands, 5)
    # In a drawn phantom the few edges would otherwise stand out against nothing.
    noise = np.random.default_rng(0).standard_normal(detail.shape, np.float32)
    detail += noise * np.float32(0.02 * detail.std() + 1e-9)
    halves = detail.reshape(len(bands), 2, -1, width)
    energy = _running_mean(np.square(halves).mean(axis=2, keepdims=True), 9)
    return (halves / np.sqrt(energy)).reshape(bands.shape)


def _running_mean(values: NDArray, count: int) -> NDArray:
    shifts = range(-(count // 2), count // 2 + 1)
    return np.mean([np.roll(values, shift, axis=-1) for shift in shifts], axis=0)
