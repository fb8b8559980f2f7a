"""The dock widget: it ties the forms, the background runs and the panes together."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QProgressBar, QTabWidget, QWidget

from napari_scndb.acquisition.acquire import Scan
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.forms import MaskForm, ModelForm
from napari_scndb.gui.job import Job
from napari_scndb.gui.metrics_tab import MetricsTab
from napari_scndb.gui.panes import Panes
from napari_scndb.gui.save_button import SaveButton
from napari_scndb.gui.source_box import SourceBox
from napari_scndb.gui.subbands_tab import SubbandsTab
from napari_scndb.gui.widgets import button, column, row, scrolling, set_text, text_label
from napari_scndb.io import PathLike
from napari_scndb.pipeline import Run
from napari_scndb.result import Result
from napari_scndb.volume import Volume

_WIDTH = 330


class Panel(QWidget):
    """Any change of settings starts a new, empty result: no pane ever shows a stale one."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(acceptDrops=True)
        self.viewer = napari_viewer
        self.scan: Scan | None = None
        self.run: Run | None = None
        self._index = 0  # workers read this, never the viewer
        self._released = False
        # Deferred, because napari may be in the middle of removing more layers.
        self._pane_removed = QTimer(self, singleShot=True, interval=0)
        self._pane_removed.timeout.connect(lambda: self.source.forget())
        self.panes = Panes(napari_viewer, self._pane_removed.start)
        self.run_job, self.preview_job = Job(self), Job(self)

        self.source = SourceBox(napari_viewer)
        self.mask_form, self.model_form = MaskForm(), ModelForm()
        self.metrics, self.subbands = MetricsTab(), SubbandsTab(self.panes)
        self.warnings, self.status = text_label("color: orange"), text_label()
        self.tabs = QTabWidget()
        forms = QWidget()
        forms.setLayout(column(self.mask_form, self.model_form, None))
        for name, tab in (("Run", forms), ("Metrics", self.metrics), ("Subbands", self.subbands)):
            self.tabs.addTab(scrolling(tab), name)
        self.slice_button = button("This slice", lambda: self.reconstruct(all_slices=False))
        self.all_button = button("All slices", self.reconstruct)
        self.cancel_button = button("Cancel", self.run_job.cancel, "Finished slices are kept")
        self.save_button = SaveButton(lambda: self.result)
        self.progress = QProgressBar(format="%v of %m slices")
        notice = text_label("color: gray")
        notice.setText("Research software, not a medical device.")
        actions = row(self.slice_button, self.all_button, self.cancel_button, self.save_button)
        parts = (self.source, self.tabs, self.warnings, actions, self.progress, self.status, notice)
        self.setLayout(column(*parts))
        self.layout().setContentsMargins(4, 4, 4, 4)
        self.setMinimumWidth(_WIDTH)
        self.setMaximumWidth(_WIDTH + 80)

        self.source.changed.connect(self._volume_changed)
        self.source.busy.connect(self._say)
        self.source.failed.connect(self._fail)
        self.save_button.said.connect(self._say)
        self.save_button.failed.connect(self._fail)
        self.mask_form.changed.connect(self._mask_changed)
        self.model_form.changed.connect(self._model_changed)
        self.metrics.slice_clicked.connect(self._go_to)
        self.tabs.currentChanged.connect(lambda: self._sync_subbands())
        napari_viewer.dims.events.point.connect(self._slice_changed)
        self._model_changed()

    @property
    def result(self) -> Result | None:
        return self.run.result if self.run else None

    def open(self, *paths: PathLike) -> None:
        self.source.open(paths)

    def offer(self, volumes: list[Volume], notes: list[str]) -> None:
        self.source.offer(volumes, notes)

    def reconstruct(self, all_slices: bool = True) -> None:
        """Restore the slice on screen, then always the nearest unfinished one."""
        if self.run is None or self.run_job.is_running:
            return
        self._started, self._n_done, self._all_slices = time.monotonic(), 0, all_slices
        self.run_job.start(self._restore(self.run, all_slices), self._advanced, self._run_ended)
        self._say("Reconstructing…")
        self._sync_controls()

    def _restore(self, run: Run, all_slices: bool) -> Iterator[tuple[int, int | None]]:
        """Yield a slice and its step count so far, and None for the count when it is finished."""
        while (pending := np.flatnonzero(~run.result.finished)).size:
            index = int(pending[np.argmin(np.abs(pending - self._index))])
            for step, _ in enumerate(run.restore(index), start=1):
                yield index, step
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
            self.panes.put_result(result, index)
            self.metrics.show_result(result, self._index)
            if index == self._index:
                self.subbands.refresh()
            self._sync_controls()
        elif n_steps == 1:
            return
        partial = (step or 0) / n_steps
        remaining = np.count_nonzero(~result.finished) if self._all_slices else 1
        pace = (time.monotonic() - self._started) / (self._n_done + partial)
        where = f"Slice {index}, step {step} of {n_steps}" if step else f"Slice {index} done"
        self._say(f"{where}; about {max(0, pace * (remaining - partial)):.0f} s left")

    def _run_ended(self, failure: str | None) -> None:
        result = self.result
        assert result is not None
        self._sync_controls()
        if failure:
            self._fail(failure)
            return
        done = f"{result.finished.sum()} of {len(result.finished)} slices reconstructed"
        text = f"{done} in {result.seconds:.1f} s on {result.settings.device}."
        if metrics := result.metrics:
            before, after = metrics.zero_filled.formatted(), metrics.reconstruction.formatted()
            text += f"\nPSNR {before[0]} → {after[0]} dB, SSIM {before[1]} → {after[1]}"
        self._say(text)

    def _volume_changed(self) -> None:
        volume = self.source.volume
        self.scan = None
        self.preview_job.abandon()
        self.subbands.show_scan(None)
        self.panes.clear()
        self._model_changed()
        if volume is None:
            return
        try:
            volume.require_magnitude()
        except InputError as error:
            self.panes.show_alone(volume)
            self._fail(describe(error))
            return
        own_reference = volume if volume.source != "undersampled" else None
        self.panes.show(volume, own_reference or self.source.reference)
        self._index = self.panes.index
        self.mask_form.adopt(volume)
        self._mask_changed()

    def _mask_changed(self) -> None:
        volume = self.source.volume
        if volume is None or "zero_filled" not in self.panes.layers:
            return
        self.scan = None
        self.preview_job.abandon()
        self.panes.reset("zero_filled")
        try:
            scan = self.mask_form.acquire(volume)
            self.panes.put("zero_filled", self._index, scan.zero_filled(self._index))
        except InputError as error:
            self.panes.overlays.set_source(None)
            self._model_changed()
            self._fail(describe(error))
            return
        self.scan = scan
        self.panes.overlays.set_source(scan)
        self.preview_job.start(self._zero_fill(scan), self._previewed, self._preview_ended)
        self._model_changed()

    def _zero_fill(self, scan: Scan) -> Iterator[tuple[int, NDArray]]:
        pending = set(range(len(scan))) - {self._index}
        while pending:
            index = min(pending, key=lambda index: abs(index - self._index))
            pending.remove(index)
            yield index, scan.zero_filled(index)

    def _previewed(self, update: tuple[int, NDArray]) -> None:
        self.panes.put("zero_filled", *update)
        if update[0] == self._index:
            self.subbands.refresh()

    def _preview_ended(self, failure: str | None) -> None:
        if failure:
            self._fail(failure)

    def _model_changed(self) -> None:
        self.run_job.abandon()
        self.run = None
        self._say("")
        try:
            if self.scan:
                model, options = self.model_form.model(), self.model_form.options()
                self.run = Run(self.scan, model, reference=self.source.reference, **options)
        except InputError as error:
            self._fail(describe(error))
        if result := self.result:
            if self.mask_form.mask_file:
                result.other_inputs += (self.mask_form.mask_file,)
            self.panes.attach(result)
        else:
            self.panes.reset("result", "error")
        set_text(
            self.warnings, "\n".join(f"Caution: {w}" for w in result.warnings) if result else ""
        )
        self.metrics.show_result(result, self._index)
        self._sync_subbands()
        self._sync_controls()

    def _slice_changed(self, event: Any = None) -> None:
        if self.panes.layers and self._index != (index := self.panes.index):
            self._index = index
            self.metrics.show_slice(self.result, index)
            self.subbands.refresh()
            self._sync_controls()

    def _go_to(self, index: int) -> None:
        if self.scan:
            self.panes.go_to(int(np.clip(index, 0, len(self.scan) - 1)))

    def _sync_subbands(self) -> None:
        in_front = self.tabs.currentWidget().widget() is self.subbands
        self.subbands.show_scan(self.scan if in_front else None)

    def _sync_controls(self) -> None:
        result, running = self.result, self.run_job.is_running
        finished = result.finished if result else np.ones(1, bool)
        on_screen = min(self._index, len(finished) - 1)
        self.slice_button.setEnabled(not running and not finished[on_screen])
        self.all_button.setEnabled(not running and not finished.all())
        self.cancel_button.setEnabled(running)
        self.save_button.setEnabled(bool(result) and bool(finished.all()))
        self.progress.setVisible(bool(result))
        self.progress.setMaximum(len(finished))
        self.progress.setValue(int(finished.sum()))

    def _say(self, text: str) -> None:
        self.status.setStyleSheet("")
        set_text(self.status, text)

    def _fail(self, text: str) -> None:
        self.status.setStyleSheet("color: #ff6e6e")
        set_text(self.status, text)

    def dragEnterEvent(self, event: Any) -> None:
        if _local_paths(event):
            event.acceptProposedAction()

    def dropEvent(self, event: Any) -> None:
        self.open(*_local_paths(event))

    def changeEvent(self, event: QEvent) -> None:
        # The dock's close button sends no closeEvent; it only takes the panel's parent away.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._release()
        super().changeEvent(event)

    def _release(self) -> None:
        if self._released:
            return
        self._released = True
        self._pane_removed.stop()
        self.run_job.abandon()
        self.preview_job.abandon()
        self.viewer.dims.events.point.disconnect(self._slice_changed)
        self.source.release()
        self.subbands.show_scan(None)
        self.panes.release()


def _local_paths(event: Any) -> Sequence[Path]:
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
