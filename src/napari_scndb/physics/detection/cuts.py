"""Where k-space was cut short along the phase axis: reduced resolution and partial Fourier.

Both leave a step in a magnitude image's spectrum. Past reduced resolution little is left. Past
partial Fourier one side of two is, so the step is 6 dB at most, and either side would give it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from napari_scndb.physics.detection.stated_sampling import StatedSampling
from napari_scndb.physics.masks import Lines, Mask

_EIGHTHS = (5 / 8, 6 / 8, 7 / 8)
# Steps in decibels. Ordinary scans roll off beyond 0.6 of the band, so only a cliff counts there.
_CLEAR_STEP, _ONE_SIDE_STEP, _CLIFF = 4.4, 7.4, 14.0
_INNER_BAND = 0.58


@dataclass(frozen=True)
class Spectrum:
    """Decibels along one image axis, from the centre line outwards.

    A place is a fraction of the way from the centre to the edge of k-space.
    """

    levels: NDArray

    @classmethod
    def along_both_axes(cls, slices: NDArray) -> tuple["Spectrum", "Spectrum"]:
        """Along the first and the last axis of ``[slice, row, column]``."""
        power = np.square(np.abs(np.fft.rfft2(slices))).mean(axis=0)
        levels = 10 * np.log10(power + 1e-14 * power.max())
        half = np.arange(len(levels) // 2 + 1)
        levels = (levels[half] + levels[-half]) / 2

        def across(levels: NDArray) -> NDArray:
            """Without the axis itself, on which straight edges draw their own pattern."""
            return levels[len(levels) // 25 + 1 : len(levels) // 2 + 1].mean(axis=0)

        return cls(across(levels.T)), cls(across(levels))

    @cached_property
    def _steps(self) -> NDArray:
        """At each line, the drop between straight lines fitted to either side of it."""
        last = len(self.levels) - 1
        reach = max(6, last // 7)
        x = np.arange(-reach, reach + 1)
        model = np.stack([-np.clip(x / max(1.5, last / 50), -1, 1) / 2, x**0, x, abs(x)], axis=1)
        drops = sliding_window_view(self.levels, len(x)) @ np.linalg.pinv(model)[0]
        return np.pad(drops, reach)

    @property
    def jaggedness(self) -> float:
        return float(np.median(np.abs(np.diff(self.levels))))

    def mean(self, start: float, stop: float) -> float:
        places = np.linspace(0, 1, len(self.levels))
        return float(np.interp(np.linspace(start, stop, 32), places, self.levels).mean())

    def steepest(self, start: float, stop: float) -> tuple[float, float]:
        """The place and the height of the highest step between these places."""
        last = len(self.levels) - 1
        first = min(max(round(start * last), 0), last)
        line = first + int(np.argmax(self._steps[first : max(round(stop * last), first) + 1]))
        return line / last, float(self._steps[line])

    def step_at(self, place: float) -> float:
        return self.steepest(place - 0.02, place + 0.04)[1]

    def fall_at(self, place: float) -> float:
        """How much lower it is a good way past ``place`` than before it."""
        places = np.linspace(0, 1, len(self.levels))
        before, past = np.interp(
            place + np.linspace([-0.25, 0.04], [-0.04, 0.35]).T, places, self.levels
        )
        return float(before.mean() - past.mean())


@dataclass(frozen=True)
class Cut:
    """As in :class:`Mask`. ``stated`` says that the header had a part in it."""

    phase_resolution: float = 1.0
    partial_fourier: float = 1.0
    stated: bool = False

    def __bool__(self) -> bool:
        return min(self.phase_resolution, self.partial_fourier) < 1

    def lines(self, width: int) -> Lines:
        fractions = self.phase_resolution, self.partial_fourier
        return Mask(
            "regular", 1, phase_resolution=fractions[0], partial_fourier=fractions[1]
        ).lines(width)


def seen_cut(phase: Spectrum, readout: Spectrum, start: float = 0.2) -> Cut:
    """From the spectrum alone. An image that was interpolated has a step along both axes."""
    place, step = phase.steepest(start, _INNER_BAND)
    if step < _CLEAR_STEP:
        place, step = phase.steepest(start, 1)
        if step < _CLIFF:
            return Cut()
    # The spectrum under evenly skipped lines, or of a drawn phantom, is jagged throughout.
    if not 3 * phase.jaggedness < step < 2 * phase.fall_at(place):
        return Cut()
    if readout.steepest(place - 0.08, place + 0.12)[1] > step / 2:
        return Cut()
    if step < _ONE_SIDE_STEP:
        # Anatomy makes such steps too, so only the commonest partial Fourier is believed.
        is_rolling_off = step < 5.2 and phase.fall_at(place) > 17
        is_six_eighths = 0.47 < place < 0.53 and not is_rolling_off
        return Cut(partial_fourier=6 / 8) if is_six_eighths else Cut()
    # The step lies a little outside the last line, and scanners offer round fractions.
    place -= 0.5 / (len(phase.levels) - 1)
    return Cut(phase_resolution=0.5 if abs(place - 0.51) < 0.04 else round(place, 2))


def stated_cut(
    stated: StatedSampling, shape: tuple[int, ...], phase: Spectrum, readout: Spectrum
) -> Cut:
    """What the header says and the spectrum does not deny: a scanner may have filled the lines.

    ``shape`` is the image's size along the readout and the phase axis.
    """
    resolution, full = _stated_resolution(stated, shape)
    has_partial_fourier = bool(stated.partial_fourier)
    if resolution < 0.95 * full:
        # Some headers count the lines that partial Fourier leaves as a resolution.
        is_eighths = np.isclose(resolution / full, _EIGHTHS, rtol=0, atol=0.01).any()
        if is_eighths and phase.step_at(2 * resolution - full) > 2.5:
            resolution, has_partial_fourier = full, True
        elif phase.step_at(resolution) < 1.5:
            falls = phase.fall_at(resolution) - readout.fall_at(resolution) > 4
            # A percentage that the matrix contradicts may mean an elliptical shutter.
            is_undisputed = stated.n_phase is None or stated.n_phase < 0.95 * full * shape[1]
            resolution = resolution if falls and is_undisputed else full
    partial_fourier = 1.0
    if has_partial_fourier:
        steps = [phase.step_at((2 * fraction - 1) * resolution) for fraction in _EIGHTHS]
        commonest = np.array([0, 1.0, 0])
        if steps[best := int(np.argmax(steps + commonest))] > 1.5:
            partial_fourier = _EIGHTHS[best]
    if resolution >= 0.95 * full and partial_fourier == 1:
        return Cut()
    return Cut(resolution, partial_fourier, stated=True)


def _stated_resolution(stated: StatedSampling, shape: tuple[int, ...]) -> tuple[float, float]:
    """How much of the image's k-space was covered, along the phase axis and the readout."""
    full = min(1.0, (stated.n_readout or shape[0]) / shape[0])
    by_percent = full * min(1.0, (stated.percent_sampling or 100) / 100)
    if stated.n_phase is None:
        return by_percent, full
    by_matrix = min(1.0, stated.n_phase / shape[1])
    # Philips pads a narrow field of view to a square, which makes the matrix look too small.
    narrowed = by_percent * (stated.percent_phase_field or 100) / 100
    if by_matrix >= 0.95 * full or (
        stated.percent_sampling and abs(narrowed - by_matrix) < 0.03 < by_percent - by_matrix
    ):
        return by_percent, full
    return by_matrix, full
