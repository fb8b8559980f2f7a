"""The open scan, its runs and the work on them. The tabs only listen and ask."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.data.result import Region, Result
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import Volume
from napari_scndb.display.error_maps import ERROR_MAPS
from napari_scndb.display.view import View, window_of
from napari_scndb.gui.job import Job
from napari_scndb.gui.panes import Pane, Panes
from napari_scndb.gui.plugin import RESULT_KEY
from napari_scndb.pipeline.run import Run

_SOURCES = {"magnitude": "SIMULATED", "kspace": "raw data", "undersampled": "as acquired"}


def _layer_name(title: str, volume: Volume) -> str:
    """Names say "simulated" too, because napari's own screenshots keep them."""
    return title + " (simulated)" * (volume.source == "magnitude")


class Workspace(QObject):
    """The panes always show one run whole, so a result never lies beside another mask's input."""

    run_changed = Signal()
    progressed = Signal()
    """A slice was finished, or the work started or ended."""
    marks_changed = Signal()
    said = Signal(str)
    failed = Signal(str)

    def __init__(self, viewer: Any, panel: QWidget) -> None:
        super().__init__(panel)
        self.panes = Panes(viewer, panel)
        self.scan: Scan | None = None
        self.run: Run | None = None
        self.runs: list[Run] = []
        """The runs of this volume that have a finished slice, oldest first."""
        self.error_map = "absolute"
        self.region: Region | None = None
        self.points: list[tuple[int, int]] = []
        self.run_job, self._preview_job, self._error_job = Job(self), Job(self), Job(self)

    @property
    def result(self) -> Result | None:
        return self.run.result if self.run else None

    @property
    def error_maps(self) -> list[str]:
        """Those that the current run can show."""
        return [
            name
            for name, kind in ERROR_MAPS.items()
            if self.result and kind.applies_to(self.result)
        ]

    @property
    def window(self) -> tuple[float, float]:
        return tuple(self.panes.layers["result"].contrast_limits)

    def open(self, volume: Volume | None, reference: Volume | None) -> None:
        """Show a volume with no run yet. A phase map or the like gets a single pane."""
        self._stop()
        self.scan, self.run, self.runs, self.region, self.points = None, None, [], None, []
        self.run_changed.emit()
        if volume is None:
            self.panes.clear()
            return
        if volume.source != "undersampled":
            reference = volume
        window = window_of((reference or volume).image)
        if volume.kind != "magnitude":
            panes = {"reference": Pane(volume.kind, volume.image, window)}
        else:
            # Never written to: every run brings its own arrays.
            blank = np.broadcast_to(np.float32("nan"), volume.shape)
            error = ERROR_MAPS["absolute" if reference else "spread"]
            panes = {"reference": Pane("Reference", reference.image, window)} if reference else {}
            panes["zero_filled"] = Pane(_layer_name("Zero-filled", volume), blank, window)
            panes["result"] = Pane(_layer_name("SC-NDB", volume), blank, window)
            panes["error"] = Pane(error.title, blank, error.limits, error.colours)
        self.panes.show(View.of(volume.geometry), panes)

    def use(self, scan: Scan | None, run: Run | None) -> None:
        """Switch to ``run``, or to a kept one with the same settings."""
        self.run_job.abandon()
        self._keep_run()
        if run:
            run = next(
                (kept for kept in self.runs if kept.result.settings == run.result.settings), run
            )
        is_new_scan = not (scan and self.scan and scan.is_same(self.scan))
        self.scan, self.run = scan, run
        if "result" in self.panes.layers:
            if is_new_scan:
                self._show_input(scan)
            layer, result = self.panes.layers["result"], self.result
            self.panes.replace("result", result.image if result else self.panes.blank())
            layer.metadata = {RESULT_KEY: lambda: result} if result else {}
            if result:
                # napari would number a second layer of one name.
                title = "Result" if result.method == "Zero-filled" else result.method
                layer.name = _layer_name(title, result.volume)
            self.show_error(self.error_map)
        self.run_changed.emit()

    def close_run(self) -> None:
        """Forget the current run's images. The caller then picks what to show."""
        self.run_job.abandon()
        self.runs = [run for run in self.runs if run is not self.run]
        self.run = None

    def show_error(self, name: str) -> None:
        """Fill the fourth pane with this map, or with the first that applies."""
        self._error_job.abandon()
        result, usable = self.result, self.error_maps
        if usable:
            self.error_map = name if name in usable else usable[0]
        possible = usable or "reference" in self.panes.layers
        kind = ERROR_MAPS[self.error_map if possible else "spread"]
        title = kind.title if possible else "Spread: needs samples"
        self.panes.restyle("error", Pane(title, self.panes.blank(), kind.limits, kind.colours))
        self.panes.annotate(not_anatomy=None if kind.is_anatomy else self.panes.layers["error"])
        if result and usable:
            finished = np.flatnonzero(result.finished).tolist()
            self._fill(
                self._error_job, "error", finished, lambda index: kind.compute(result, index)
            )

    def set_marks(self, region: Region | None, points: list[tuple[int, int]]) -> None:
        if (region, points) == (self.region, self.points):
            return
        self.region, self.points = region, list(points)
        view, shape = self.panes.view, self.panes.shape[1:]
        outline = view.outline(region, shape) if region else None
        self.panes.annotate(
            outline=outline, points=view.to_screen(np.reshape(points, (-1, 2)), shape)
        )
        self.marks_changed.emit()

    def reconstruct(self, all_slices: bool = True) -> None:
        """Restore the slice on screen, then always the nearest unfinished one."""
        if self.run is None or self.run_job.is_running:
            return
        self._started, self._n_done, self._all_slices = time.monotonic(), 0, all_slices
        self.run_job.start(self._restore(self.run, all_slices), self._advanced, self._ended)
        self.said.emit("Reconstructing…")
        self.progressed.emit()

    def report(self, failure: str | None) -> None:
        """The end of a job that has something to say only if it failed."""
        if failure:
            self.failed.emit(failure)

    def release(self) -> None:
        self._stop()
        self.panes.release()

    def _stop(self) -> None:
        for job in (self.run_job, self._preview_job, self._error_job):
            job.abandon()

    def _keep_run(self) -> None:
        if self.run and self.run.result.finished.any() and self.run not in self.runs:
            self.runs.append(self.run)

    def _show_input(self, scan: Scan | None) -> None:
        self._preview_job.abandon()
        self.panes.replace("zero_filled", self.panes.blank())
        lines = []
        if scan:
            rate = f"{scan.true_acceleration:.2f}×" if scan.true_acceleration else None
            lines = [_SOURCES[scan.volume.source], scan.simulation, rate]
            self._fill(self._preview_job, "zero_filled", range(len(scan)), scan.zero_filled)
        # Short lines, so that they stay in the margin beside the anatomy.
        self.panes.annotate(source="\n".join(filter(None, lines)))

    def _fill(
        self, job: Job, role: str, indices: Iterable[int], compute: Callable[[int], NDArray]
    ) -> None:
        """Compute a pane's slices in the background, nearest to the screen first."""

        def work(pending: set[int]) -> Iterator[tuple[int, NDArray]]:
            while pending:
                index = min(pending, key=lambda index: abs(index - self.panes.index))
                pending.remove(index)
                yield index, compute(index)

        def put(update: tuple[int, NDArray]) -> None:
            self.panes.put(role, *update)
            if update[0] == self.panes.index:
                self.progressed.emit()

        job.start(work(set(indices)), put, self.report)

    def _restore(self, run: Run, all_slices: bool) -> Iterator[tuple[int, int | None]]:
        """Yield a slice and its step count so far, and None for the count when it is finished."""
        while (pending := np.flatnonzero(~run.result.finished)).size:
            nearest = pending[np.argsort(np.abs(pending - self.panes.index), kind="stable")]
            batch = nearest[: run.batch_size if all_slices else 1].tolist()
            for step, _ in enumerate(run.restore(*batch), start=1):
                yield batch[0], step
            for index in batch:
                yield index, None
            if not all_slices:
                return

    def _advanced(self, update: tuple[int, int | None]) -> None:
        index, step = update
        result = self.result
        assert result is not None
        n_steps = result.settings.steps * result.settings.samples
        if step is None:
            self._n_done += 1
            self._keep_run()
            self.panes.refresh("result", index)
            if self.error_maps:
                self.panes.put("error", index, ERROR_MAPS[self.error_map].compute(result, index))
            self.progressed.emit()
        elif n_steps == 1:
            return
        partial = (step or 0) / n_steps
        remaining = np.count_nonzero(~result.finished) if self._all_slices else 1
        pace = (time.monotonic() - self._started) / (self._n_done + partial)
        where = f"Slice {index}, step {step} of {n_steps}" if step else f"Slice {index} done"
        self.said.emit(f"{where}; about {max(0, pace * (remaining - partial)):.0f} s left")

    def _ended(self, failure: str | None) -> None:
        result = self.result
        assert result is not None
        self.progressed.emit()
        if failure:
            self.failed.emit(failure)
            return
        done = f"{result.finished.sum()} of {len(result.finished)} slices"
        text = f"{done} in {result.seconds:.1f} s on {result.settings.device}"
        if metrics := result.metrics:
            before, after = metrics.zero_filled.formatted(), metrics.reconstruction.formatted()
            text += f"\nTissue PSNR {before[0]} → {after[0]} dB, SSIM {before[1]} → {after[1]}"
        self.said.emit(text)
