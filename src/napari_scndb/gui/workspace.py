"""The open scan, its runs and the work on them. The tabs only listen and ask."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.data.result import Region, Result
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import Volume
from napari_scndb.display.error_maps import map_for, usable_maps
from napari_scndb.display.measures import Measure
from napari_scndb.display.slices import Slices
from napari_scndb.display.view import View, starting_window
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.canvas.panes import Panes
from napari_scndb.gui.common import run_panes
from napari_scndb.gui.common.job import Job
from napari_scndb.pipeline.run import BatchStep, Run

Layout = Callable[[], dict[str, Pane] | None]
"""Gives the panes to show by their roles, or None for the usual ones."""

_WAITING = {"zero_filled": "Zero-filled", "result": "No result", "error": "No error map"}
_DENOISING = ("denoise", "denoiser_sha256")
# A run with one of its steps, or with a slice that it has finished.
_Progress = tuple[Run, BatchStep | int]


class Workspace(QObject):
    """The usual panes show one run whole, so a result never lies beside another mask's input."""

    opened = Signal()
    """The panes show another volume."""
    run_changed = Signal()
    progressed = Signal()
    """A slice was finished, or the work started or ended."""
    stepped = Signal(object)
    """The current run has made a :class:`BatchStep`."""
    marks_changed = Signal()
    said = Signal(str)
    failed = Signal(str)

    def __init__(self, viewer: Any, panel: QWidget) -> None:
        super().__init__(panel)
        self.panes = Panes(viewer, panel)
        self.volume: Volume | None = None
        self.reference: Volume | None = None
        self.scan: Scan | None = None
        self.is_simulating = False
        """Whether the user wants to leave out lines that the open scan has."""
        self.run: Run | None = None
        self.runs: list[Run] = []
        """The kept runs of this volume, oldest first."""
        self.companions: list[Run] = []
        """Other runs that a layout shows. Their slice on screen is reconstructed too."""
        self.points: list[tuple[int, int]] = []
        self.run_job = Job(self, in_turn=True)
        self.is_doing_all = self._was_cancelled = False
        self._layout: Layout | None = None
        self._input: Slices | None = None
        self._wanted_map: str | None = None
        self._shown_map: str | None = None
        self.panes.index_changed.connect(self._follow)
        self.panes.failed.connect(self.failed)

    @property
    def result(self) -> Result | None:
        return self.run.result if self.run else None

    @property
    def error_maps(self) -> list[str]:
        """Those that the current run can show."""
        return usable_maps(self.result) if self.result else []

    @property
    def error_map(self) -> str:
        return map_for(self.result, self._wanted_map) if self.result else "absolute"

    @property
    def window(self) -> tuple[float, float]:
        return self.panes.window

    @property
    def region(self) -> Region | None:
        """The last rectangle on the slice on screen, which tables score and figures enlarge."""
        rectangles = [m.region for m in self.panes.measures_here if m.shape == "rectangle"]
        return rectangles[-1] if rectangles else None

    def has_geometry_of(self, volume: Volume) -> bool:
        """Whether ``volume`` is the open one in another guise, such as with lesions."""
        old = self.volume
        return old is not None and (old.geometry, old.shape) == (volume.geometry, volume.shape)

    def open(self, volume: Volume | None, reference: Volume | None, like: Any = None) -> None:
        """Show a volume with no run yet. It lies on the layer ``like``, if any.

        Slice, window and marks stay for the same scan in another guise.
        """
        self._stop()
        is_same_scan = volume and self.panes.layers and self.has_geometry_of(volume)
        self.volume = volume
        self.reference = reference if volume and volume.source == "undersampled" else volume
        self.scan, self.run, self.runs, self.companions = None, None, [], []
        if not is_same_scan:
            self.points = []
        self.run_changed.emit()
        if volume is None:
            self.panes.clear()
            return
        if not is_same_scan:
            window = starting_window(volume, self.reference)
            usual = self.usual_panes().items()
            panes = {role: replace(pane, limits=window) for role, pane in usual}
            self.panes.show(View.of(volume.geometry), panes, like)
        self.panes.annotate(banner=volume.lesion_notice)
        self.opened.emit()

    def use(self, scan: Scan | None, run: Run | None, is_simulating: bool) -> None:
        """Switch to ``run``, or to a kept one with the same settings."""
        self._stop()
        if run and run not in self.runs:
            run = self._with_known_slices(run)
        if scan and not (self.scan and scan.is_same(self.scan)):
            self._input = run_panes.input_slices(scan)
        self.scan, self.run, self.is_simulating = scan, run, is_simulating
        self.run_changed.emit()
        self.rearrange()

    def keep(self, run: Run | None = None) -> None:
        """List a run, by default the current one, among those that can be compared."""
        if (run := run or self.run) and run not in self.runs:
            others = [old for old in self.runs if old.result.settings != run.result.settings]
            self.runs = [*others, run]
            self.progressed.emit()

    def close_run(self) -> None:
        """Forget the current run's images. The caller then picks what to show."""
        self._stop()
        self.runs = [run for run in self.runs if run is not self.run]
        self.companions = [run for run in self.companions if run is not self.run]
        self.run = None

    def set_layout(self, layout: Layout | None) -> None:
        """The layout is asked again whenever the run or the error map changes."""
        if layout != self._layout:
            self._layout, self.companions = layout, []
            self.rearrange()

    def rearrange(self) -> None:
        if self.volume and self.panes.layers:
            self._shown_map = self.error_map
            self.panes.arrange((self._layout and self._layout()) or self.usual_panes())
            self._follow()

    def usual_panes(self) -> dict[str, Pane]:
        """A phase map or the like gets a single pane."""
        volume, scan, result = self.volume, self.scan, self.result
        assert volume
        if volume.kind != "magnitude":
            return {"reference": Pane(volume.kind, volume.image)}
        reference = result.reference if result else self.reference
        panes = {"reference": run_panes.reference_pane(reference)} if reference else {}
        for role, name in _WAITING.items():
            panes[role] = run_panes.waiting_pane(name, volume)
        if scan and self._input is not None:
            panes["zero_filled"] = run_panes.input_pane(scan, self._input, result)
        if result:
            panes["result"] = run_panes.result_pane(result)
            panes["error"] = run_panes.error_pane(result, self.error_map)
            if result.settings.complex_output:
                panes["phase"] = run_panes.phase_pane(result)
        return panes

    def show_error(self, name: str) -> None:
        """Fill the last pane with this map, in every run that can show it."""
        self._wanted_map = name
        self.rearrange()

    def set_points(self, points: list[tuple[int, int]]) -> None:
        if points != self.points:
            self.points = list(points)
            shown = self.panes.view.to_screen(np.reshape(points, (-1, 2)), self.panes.shape[1:])
            self.panes.annotate(points=shown)
            self.marks_changed.emit()

    def set_measures(self, measures: Iterable[Measure]) -> None:
        self.panes.annotate(measures=tuple(sorted(measures, key=lambda measure: measure.number)))
        self.marks_changed.emit()

    def reconstruct(self) -> None:
        """Keep the current run and restore all of it, always the slice nearest to the screen."""
        if self.run and not self.is_doing_all:
            self.keep()
            self._was_cancelled = False
            self._started, self._n_done, self.is_doing_all = time.monotonic(), 0, True
            self.said.emit("Reconstructing…")
            self._follow()
            self.progressed.emit()

    def cancel(self) -> None:
        """Finished slices stay."""
        self.is_doing_all, self._was_cancelled = False, self.run_job.is_running
        self.run_job.cancel()

    def report(self, failure: str | None) -> None:
        """The end of a job that has something to say only if it failed."""
        if failure:
            self.failed.emit(failure)

    def release(self) -> None:
        self.open(None, None)
        self.panes.release()

    def _with_known_slices(self, run: Run) -> Run:
        """A known run of these settings, or this one with the slices of another ``denoise``."""
        settings, known = run.result.settings, list(filter(None, [*self.runs, self.run]))
        if same := next((old for old in known if old.result.settings == settings), None):
            return same
        # It takes time, and an image that is undersampled for a trial seldom wants it.
        if run.method.is_learned and settings.source != "magnitude":
            run.estimates_noise = True
        strength: dict[str, Any] = {name: getattr(settings, name) for name in _DENOISING}
        alike = [
            old.result for old in known if replace(old.result.settings, **strength) == settings
        ]
        if run.planes:  # they are not denoised, so those of any strength serve
            made = filter(None, (result.planes for result in alike))
            fullest = max([run.planes.result, *made], key=lambda result: result.finished.sum())
            run.planes.result = run.result.planes = fullest
        if usable := [result for result in alike if result.can_denoise]:
            fullest = max(usable, key=lambda result: result.finished.sum())
            run.result, run.estimates_noise = fullest.with_denoise(settings.denoise), True
        return run

    def _stop(self) -> None:
        self.run_job.abandon()
        self.is_doing_all = self._was_cancelled = False

    def _next_slices(self) -> tuple[Run, list[int]] | None:
        """All that the run lacks, or the slice on screen in a run on show. Workers call it too."""
        index, current = self.panes.index, self.run
        if current and self.is_doing_all and not current.result.finished.all():
            return current, np.flatnonzero(~current.result.finished).tolist()
        runs = filter(None, [current, *self.companions])
        waiting = (run for run in runs if not run.result.finished[index:][:1].all())
        return next(((run, [index]) for run in waiting), None)

    def _follow(self) -> None:
        if self.run_job.is_running:
            return
        if self._next_slices():
            self.run_job.start(self._restore(), self._advanced, self._ended)
            self.progressed.emit()
        elif self.is_doing_all:
            self._ended(None)

    def _restore(self) -> Iterator[_Progress]:
        while slices := self._next_slices():
            run, indices = slices
            for news in run.progress(indices, rank=lambda index: abs(index - self.panes.index)):
                yield run, news

    def _advanced(self, progress: _Progress) -> None:
        run, news = progress
        settings = run.result.settings
        n_steps = settings.steps * settings.samples
        if isinstance(news, BatchStep):
            if run is self.run:
                self.stepped.emit(news)
            if news.are_planes:
                self.said.emit(_planes_done(run))
            elif n_steps > 1:
                number = news.sample * settings.steps + news.number
                where = f"Slice {news.indices[0] + 1}, step {number} of {n_steps}"
                self.said.emit(where + self._time_left(run, number / n_steps))
            return
        if self._shown_map != self.error_map:
            self.rearrange()
        self.panes.refresh(news)
        self.progressed.emit()
        if self.is_doing_all:
            self._n_done += 1
            self.said.emit(f"Slice {news + 1} done{self._time_left(run, 0)}")
        elif n_steps > 1 or run.planes:
            self.said.emit("")

    def _time_left(self, run: Run, fraction_of_slice: float) -> str:
        if not self.is_doing_all:
            return ""
        pace = (time.monotonic() - self._started) / (self._n_done + fraction_of_slice)
        remaining = np.count_nonzero(~run.result.finished) - fraction_of_slice
        return f"; about {max(0, pace * remaining):.0f} s left"

    def _ended(self, failure: str | None) -> None:
        result, was_cancelled, self._was_cancelled = self.result, self._was_cancelled, False
        if not (failure or was_cancelled) and self._next_slices():
            self._follow()  # the user scrolled on just as the work ran out
            return
        did_all, self.is_doing_all = self.is_doing_all, False
        self.progressed.emit()
        if failure:
            self.failed.emit(failure)
        elif result and (did_all or was_cancelled):
            self.said.emit(_outcome(result))


def _planes_done(run: Run) -> str:
    assert run.planes
    planes = run.planes.result
    n_done, n_left = int(planes.finished.sum()), int((~planes.finished).sum())
    text = f"Plane {n_done + min(n_left, 1)} of {n_done + n_left}, and each slice needs all"
    return f"{text}; about {planes.seconds / n_done * n_left:.0f} s left" if n_done else text


def _outcome(result: Result) -> str:
    done = f"{result.finished.sum()} of {len(result.finished)} slices"
    text = f"{done} in {result.seconds:.1f} s on {result.settings.device}"
    if metrics := result.metrics:
        before, after = metrics.zero_filled.formatted(), metrics.reconstruction.formatted()
        text += f"\nTissue {before[0]} → {after[0]} dB, SSIM {before[1]} → {after[1]}"
        text += run_panes.against(result)
    return text
