"""The panes that show one step: what the network receives, and what it makes of it."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_scndb.display.error_maps import BLACK_AT_ZERO, ERROR_MAPS, peak_of
from napari_scndb.display.mosaic import Tiling
from napari_scndb.display.slices import Slices
from napari_scndb.display.subbands import SCALES, SLANTS, Subband, SubbandViews
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.run_panes import against, pane_name, stamp_of
from napari_scndb.gui.steps.playback import Playback
from napari_scndb.methods.method import Step
from napari_scndb.pipeline.run import Run

# Its edges lie across the skipped lines, where there is most to restore.
_DIRECTION = 1
_STEP_CHANGE_LIMITS = (-2, 2)


class StepPanes:
    def __init__(self, run: Run, playback: Playback) -> None:
        self.run, self.result, self.playback = run, run.result, playback
        self._to_frame, self._stamp = run.scan.to_volume_frame, stamp_of(run.result)
        self._peak = peak_of(run.result)
        self.changing: list[Slices] = []
        """The stacks that follow the step on show."""

    def by_role(self, input_pane: Pane) -> dict[str, Pane]:
        panes = {
            "state": self._state(),
            "state_subbands": self._subbands(),
            "estimate": self._estimate(),
            "zero_filled": replace(input_pane, starts_row=True),
        }
        if self.run.method.has_round_trip:
            panes["round_trip"] = self._round_trip()
        else:
            panes["step_change"] = self._step_change()
        return panes | {"step_error": self._error()}

    def _stack(
        self, compute: Callable[[Step, int], NDArray], shape: tuple[int, ...] | None = None
    ) -> Slices:
        def at(index: int) -> NDArray | None:
            step = self.playback.step(index)
            return compute(step, index) if step else None

        n_slices, *size = self.result.volume.shape
        self.changing.append(Slices((n_slices, *(shape or size)), at))
        return self.changing[-1]

    def _anatomy(self, title: str, pixels: Slices, note: Callable[[int], str]) -> Pane:
        return Pane(pane_name(title, self.result.volume), pixels, stamp=self._stamp, note=note)

    def _state(self) -> Pane:
        def time(index: int) -> str:
            step = self.playback.step(index)
            return f"t = {step.t}" if step else ""

        return self._anatomy(
            "State x_t", self._stack(lambda step, _: self._to_frame(step.state)), time
        )

    def _subbands(self) -> Pane:
        views = SubbandViews(self.run.scan, self.result.reference or self.result.volume)
        slant, shape = views.slant_of(_DIRECTION), views.view.turned_shape(self.result.volume.shape)
        wanted = [Subband(level, slant) for level in range(len(SCALES))]
        places = [divmod(tile, 2) for tile in range(len(wanted) + 1)]
        tiling = Tiling(places, shape[1:], [*SCALES, "low-pass"], has_captions_inside=True)

        def picture(step: Step, index: int) -> NDArray:
            lowpass = views.as_tile(views.lowpass(step.state), index)
            tiles = [*views.tiles(step.state, index, wanted), lowpass]
            return tiling.picture(map(views.view, tiles), ground=-1)

        return Pane(
            f"Its {SLANTS[slant]} subbands",
            self._stack(picture, tiling.shape),
            (-1, 1),
            "gray",
            is_anatomy=False,
            is_turned=True,
            captions=tiling.caption_places,
        )

    def _estimate(self) -> Pane:
        def score(index: int) -> str:
            trace, number = self.playback.trace(index), self.playback.number(index)
            psnr = trace.scores[number - 1] if trace and number else math.nan
            return "" if math.isnan(psnr) else f"{psnr:.1f} dB{against(self.result)}"

        pixels = self._stack(lambda step, _: self._to_frame(step.estimate))
        return replace(
            self._anatomy("Estimate", pixels, score), notices=lambda: self.result.notices
        )

    def _round_trip(self) -> Pane:
        def compute(index: int) -> NDArray | None:
            trace = self.playback.trace(index)
            returned = trace.round_trip() if trace else None
            return None if returned is None else self._to_frame(returned)

        def mismatch(index: int) -> str:
            difference = (pixels[index] - self.result.zero_filled[index])[self.result.body(index)]
            if not difference.size or np.isnan(difference).any():
                return ""
            rms = np.sqrt(np.mean(np.square(difference / self._peak)))
            return f"RMS from the input: {rms:.1%} of peak"

        pixels = Slices(self.result.volume.shape, compute, slow=True)
        return self._anatomy("Round trip by θ2", pixels, mismatch)

    def _step_change(self) -> Pane:
        def compute(step: Step, index: int) -> NDArray:
            trace, number = self.playback.trace(index), self.playback.number(index)
            if trace and number > 1:
                return self._percent(step, self._to_frame(trace.steps[number - 2].estimate))
            return self._percent(step, self._input(index))

        title, pixels = "Change in this step, %", self._stack(compute)
        return Pane(title, pixels, _STEP_CHANGE_LIMITS, BLACK_AT_ZERO, self._stamp)

    def _error(self) -> Pane:
        reference = self.result.reference

        def compute(step: Step, index: int) -> NDArray:
            if reference:
                return np.abs(self._percent(step, reference.image[index]))
            return self._percent(step, self._input(index))

        kind = ERROR_MAPS["absolute" if reference else "change"]
        pane = Pane(kind.title, self._stack(compute), kind.limits, kind.colours, self._stamp)
        return replace(pane, note=lambda _: against(self.result).strip())

    def _input(self, index: int) -> NDArray:
        is_finished = self.result.finished[index]
        return self.result.zero_filled[index] if is_finished else self.run.scan.zero_filled(index)

    def _percent(self, step: Step, other: NDArray) -> NDArray:
        return 100 * (self._to_frame(step.estimate) - other) / self._peak
