"""The dock widget: it ties the forms, the tabs and the workspace together."""

from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QProgressBar, QTabWidget, QWidget

from napari_scndb.data.options import Options
from napari_scndb.data.record import Settings
from napari_scndb.data.result import Result
from napari_scndb.data.scan import scan_of
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.compare_tab import CompareTab
from napari_scndb.gui.forms import MaskForm, ModelForm
from napari_scndb.gui.navigation import Navigation, bind_keys
from napari_scndb.gui.review_tab import ReviewTab
from napari_scndb.gui.save_button import SaveButton
from napari_scndb.gui.source_box import SourceBox
from napari_scndb.gui.subbands_tab import SubbandsTab
from napari_scndb.gui.widgets import (
    StatusLine,
    button,
    column,
    row,
    scrolling,
    set_text,
    text_label,
)
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io import PathLike
from napari_scndb.pipeline.run import Run
from napari_scndb.review.findings import Review

_WIDTH = 350


class Panel(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(acceptDrops=True)
        self.workspace = workspace = Workspace(napari_viewer, self)
        self.panes = workspace.panes
        self.source = SourceBox(napari_viewer)
        self.mask_form, self.model_form = MaskForm(), ModelForm()
        self.compare, self.subbands = CompareTab(workspace), SubbandsTab(workspace)
        self.review = ReviewTab(workspace)
        self.warnings, self.status = text_label("color: orange"), StatusLine()
        self.slice_button = button("This slice", lambda: workspace.reconstruct(all_slices=False))
        self.all_button = button("All slices", workspace.reconstruct)
        self.cancel_button = button("Cancel", workspace.run_job.cancel, "Finished slices are kept")
        self.save_button = SaveButton(workspace)
        self.progress = QProgressBar(format="%v of %m slices")
        self.tabs = QTabWidget()
        self._lay_out()
        self._navigation = Navigation(self.panes, self)
        self._released = False
        bind_keys(self, dict(self.compare.keys))

        self.source.changed.connect(self._volume_changed)
        for speaker in (self.source, workspace):
            speaker.said.connect(self.status.say)
            speaker.failed.connect(self.status.fail)
        self.mask_form.changed.connect(self._settings_changed)
        self.model_form.changed.connect(self._settings_changed)
        self.compare.run_picked.connect(self._switch_to)
        self.compare.run_closed.connect(self._close_run)
        self.review.resume_asked.connect(self._resume)
        self.tabs.currentChanged.connect(self._tab_changed)
        self.panes.broken.connect(self.source.forget)
        for signal in (workspace.run_changed, workspace.progressed, self.panes.index_changed):
            signal.connect(self._sync_controls)
        self._sync_controls()

    @property
    def result(self) -> Result | None:
        return self.workspace.result

    def open(self, *paths: PathLike) -> None:
        self.source.open(paths)

    def _lay_out(self) -> None:
        forms = QWidget()
        forms.setLayout(column(self.mask_form, self.model_form, None))
        tabs = {
            "Run": forms,
            "Compare": self.compare,
            "Subbands": self.subbands,
            "Review": self.review,
        }
        for name, tab in tabs.items():
            self.tabs.addTab(scrolling(tab), name)
        notice = text_label("color: #9aa0a6")
        notice.setText("Research software, not a medical device.")
        actions = row(self.slice_button, self.all_button, self.cancel_button, self.save_button)
        parts = (self.source, self.tabs, self.warnings, actions, self.progress, self.status, notice)
        self.setLayout(column(*parts))
        self.layout().setContentsMargins(4, 4, 4, 4)
        self.setMinimumWidth(_WIDTH)
        self.setMaximumWidth(_WIDTH + 80)

    def _volume_changed(self) -> None:
        volume = self.source.volume
        self.workspace.open(volume, self.source.reference)
        if volume:
            self.mask_form.adopt(volume)
        self._settings_changed()

    def _settings_changed(self) -> None:
        volume, scan, run = self.source.volume, None, None
        self.status.say("")
        try:
            if volume:
                sampling = self.mask_form.settings(volume)
                scan = scan_of(volume, Options.of(**sampling))  # shown even if the method fails
                options = Options.of(**sampling, **self.model_form.settings())
                run = Run(volume, options, self.source.reference)
                scan = run.scan
        except InputError as error:
            self.status.fail(describe(error))
        self.mask_form.show_scan(scan)
        self.workspace.use(scan, run)

    def _set_forms(
        self, settings: Settings, mask_file: Path | None, model_file: Path | None
    ) -> None:
        self.mask_form.restore(settings, mask_file)
        self.model_form.restore(settings, model_file)

    def _switch_to(self, run: Run) -> None:
        self._set_forms(run.result.settings, run.result.mask_file, run.result.model_file)
        self.mask_form.show_scan(run.scan)
        self.status.say(f"Showing {run.result.short_name()}")
        self.workspace.use(run.scan, run)

    def _close_run(self) -> None:
        self.workspace.close_run()
        if self.workspace.runs:
            self._switch_to(self.workspace.runs[-1])
        else:
            self._settings_changed()

    def _resume(self, review: Review) -> None:
        settings = review.made_with.settings
        self.source.undersampled.setChecked(
            settings.source == "undersampled" and settings.mask is None
        )
        self._set_forms(
            settings,
            *(name and Path(name) for name in (review.run["mask_file"], review.run["model_file"])),
        )
        self._settings_changed()
        if self.result and self.result.settings.identity() == settings.identity():
            self.workspace.reconstruct()
        elif self.result:
            self.status.fail(
                "That review's model or mask has changed. Its findings are in the CSV."
            )

    def _tab_changed(self) -> None:
        self.subbands.set_active(self.tabs.currentWidget().widget() is self.subbands)

    def _sync_controls(self) -> None:
        result, running = self.result, self.workspace.run_job.is_running
        finished = result.finished if result else np.ones(1, bool)
        on_screen = min(self.panes.index, len(finished) - 1)
        self.slice_button.setEnabled(not running and not finished[on_screen])
        self.all_button.setEnabled(not running and not finished.all())
        self.cancel_button.setEnabled(running)
        self.save_button.setEnabled(bool(result) and bool(finished.all()))
        self.progress.setVisible(bool(result))
        self.progress.setMaximum(len(finished))
        self.progress.setValue(int(finished.sum()))
        cautions = [f"Caution: {warning}" for warning in result.warnings] if result else []
        set_text(self.warnings, "\n".join(cautions))

    def dragEnterEvent(self, event: Any) -> None:
        if _local_paths(event):
            event.acceptProposedAction()

    def dropEvent(self, event: Any) -> None:
        self.open(*_local_paths(event))

    def changeEvent(self, event: QEvent) -> None:
        # The dock's close button sends no closeEvent; it only takes the panel's parent away.
        if (
            event.type() == QEvent.Type.ParentChange
            and self.parent() is None
            and not self._released
        ):
            self._released = True
            self.subbands.set_active(False)
            for part in (self.source, self.compare, self._navigation, self.workspace):
                part.release()
        super().changeEvent(event)


def _local_paths(event: Any) -> list[Path]:
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
