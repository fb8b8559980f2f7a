"""The dock widget: it ties the source, the tabs and the workspace together."""

from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import QProgressBar, QSizePolicy, QTabWidget, QWidget

from napari_scndb.data.captions import short_name
from napari_scndb.data.result import Result
from napari_scndb.data.scan import scan_of
from napari_scndb.data.volume import Volume
from napari_scndb.display.listing import plain_words
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.bench.tab import BenchTab
from napari_scndb.gui.canvas.navigation import Navigation, bind_keys
from napari_scndb.gui.common.docks import share_place
from napari_scndb.gui.common.tools import Tools
from napari_scndb.gui.common.widgets import (
    Message,
    StatusLine,
    as_sentence,
    button,
    column,
    row,
    scrolling,
    text_label,
)
from napari_scndb.gui.compare.tab import CompareTab
from napari_scndb.gui.review.tab import ReviewTab
from napari_scndb.gui.run.echoes_button import EchoesButton
from napari_scndb.gui.run.layer_owners import LayerOwners
from napari_scndb.gui.run.planes_button import PlanesButton
from napari_scndb.gui.run.save_button import SaveButton
from napari_scndb.gui.run.source_box import SourceBox
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.gui.steps.playback import Playback
from napari_scndb.gui.steps.tab import StepsTab
from napari_scndb.gui.subbands.tab import SubbandsTab
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io import PathLike
from napari_scndb.pipeline.run import Run
from napari_scndb.review.findings import Review
from napari_scndb.review.resume import ResumedRun

_WIDTH = 350
_CAUTION_STYLE = "color: #ffc266; border-left: 3px solid orange; padding-left: 4px"


class Panel(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(acceptDrops=True)
        self.workspace = workspace = Workspace(napari_viewer, self)
        self.panes = workspace.panes
        self.navigation, self.tools = Navigation(self.panes, self), Tools(workspace)
        self.source, self.run_tab = SourceBox(self.panes), RunTab(workspace)
        self.review = ReviewTab(workspace, self.navigation, self.tools)
        self.compare = CompareTab(
            workspace, self.review.measuring.begin, self.review.outlines.bar()
        )
        self.playback, self.owners = Playback(workspace), LayerOwners(workspace)
        self.steps = StepsTab(workspace, self.playback)
        self.subbands = SubbandsTab(workspace, self.playback)
        self.bench = BenchTab(workspace, self.run_tab, self.tools)
        self.cautions, self.status = Message(_CAUTION_STYLE), StatusLine()
        self.all_button = button(
            "All slices", workspace.reconstruct, "Reconstruct, and keep the run"
        )
        self.keep_button = button("Keep", workspace.keep, "List this run in the Compare tab")
        self.cancel_button = button("Cancel", workspace.cancel, "Finished slices stay")
        self.save_button = SaveButton(workspace)
        self.echoes_button = EchoesButton(workspace, self.source, self.run_tab)
        self.source.picker_row.addWidget(self.echoes_button)
        self.planes_button = PlanesButton(self.source)
        self.source.marks_row.addWidget(self.planes_button)
        self.progress = QProgressBar(format="%v of %m slices")
        self.tabs = QTabWidget()
        self.tabs.tabBar().setStyleSheet("QTabBar::tab { padding: 3px 3px }")
        self._released = False
        self._lay_out()
        bind_keys(self, {**self.compare.keys, **self.review.measuring.keys})
        self.navigation.deal_keys()

        self.source.changed.connect(self._volume_changed)
        self.source.purpose_changed.connect(self._purpose_changed)
        for speaker in (self.source, workspace):
            speaker.said.connect(self.status.say)
            speaker.failed.connect(self._fail)
        workspace.opened.connect(self.source.show_exam)
        self.run_tab.changed.connect(self._settings_changed)
        self.compare.run_picked.connect(self.switch_to)
        self.bench.sweep.run_picked.connect(self.switch_to)
        self.bench.lesions.volume_made.connect(self.source.substitute)
        self.compare.run_closed.connect(self._close_run)
        self.review.resume_asked.connect(self._resume)
        self.review.new_review_asked.connect(self._settings_changed)
        self.tabs.currentChanged.connect(self._tab_changed)
        self.panes.broken.connect(self.source.forget)
        for signal in (workspace.run_changed, workspace.progressed):
            signal.connect(self._sync_controls)
        self._sync_controls()

    @property
    def result(self) -> Result | None:
        return self.workspace.result

    def open(self, *paths: PathLike) -> None:
        self.source.open(paths)

    def resume(self, review: Review, reader: str) -> None:
        """Open the review's scan, and go to the reader's first slice without a score."""

        def go_on() -> None:
            self.show_tab(self.review)
            self.review.resume(review, reader)
            if (index := review.next_unread(reader, -1, self.panes.shape[0])) is not None:
                self.panes.go_to(index)

        self.source.open_reviewed(review, go_on)

    def add_tab(self, name: str, tab: QWidget) -> None:
        """While a tab is in front, its method ``layout_panes``, if any, decides on the panes."""
        self.tabs.addTab(scrolling(tab), name)

    def show_tab(self, tab: QWidget) -> None:
        self.tabs.setCurrentWidget(tab.parentWidget().parentWidget())

    def switch_to(self, run: Run) -> None:
        """Keep a run and show it, with its settings in the forms."""
        result, workspace = run.result, self.workspace
        if result.volume is not workspace.volume:
            has_own = result.reference is not result.volume and not result.settings.reference
            self.source.substitute(result.volume, result.reference if has_own else None)
        if result.volume.is_accelerated_raw:
            self.source.purpose.select(restores=not run.scan.has_further_mask)
            self.run_tab.adopt(result.volume, self.source.purpose.restores)
        self.run_tab.restore(result)
        self.status.say(f"Showing {short_name(result)}")
        workspace.keep(run)
        workspace.use(run.scan, run, self.source.is_simulating)

    def release(self) -> None:
        """Stop all work, and give the viewer back as it was found."""
        if not self._released:
            self._released = True
            self.echoes_button.job.abandon()
            self.review.measuring.job.abandon()
            self.owners.release()
            for part in (self.source, self.tools, self.subbands, self.workspace, self.navigation):
                part.release()

    def _lay_out(self) -> None:
        self.add_tab("Run", self.run_tab)
        self.add_tab("Compare", self.compare)
        self.add_tab("Bench", self.bench)
        self.add_tab("Steps", self.steps)
        self.add_tab("Subbands", self.subbands)
        self.add_tab("Review", self.review)
        notice = text_label("color: #9aa0a6")
        notice.setText("Research software, not a medical device.")
        actions = row(self.all_button, self.keep_button, self.cancel_button, self.save_button)
        # Whatever comes and goes lies above the buttons, and takes its room from the tabs.
        parts = (self.source, self.tabs, self.cautions, self.status, actions, self.progress, notice)
        self.setLayout(column(*parts))
        self.layout().setContentsMargins(4, 4, 4, 4)
        self.layout().setStretchFactor(self.tabs, 1)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setMinimumWidth(_WIDTH)
        self.setMaximumWidth(_WIDTH + 80)

    def _volume_changed(self) -> None:
        source, volume = self.source, self.source.volume
        if volume and not self._mask_form_fits(volume):
            self.run_tab.adopt(volume, source.purpose.restores)
        self.workspace.open(volume, source.reference, source.layer)
        self._settings_changed()

    def _mask_form_fits(self, volume: Volume) -> bool:
        """It stays as the user set it for the same kind of scan of the same slices."""
        before = self.workspace.volume
        return bool(
            before
            and self.workspace.has_geometry_of(volume)
            and (before.source, before.raw is None) == (volume.source, volume.raw is None)
            and self.run_tab.mask_form.restores == self.source.purpose.restores
        )

    def _purpose_changed(self) -> None:
        assert self.source.volume
        self.run_tab.adopt(self.source.volume, self.source.purpose.restores)
        self._settings_changed()

    def _settings_changed(self) -> None:
        volume, scan, run = self.source.volume, None, None
        self.status.say("")
        try:
            if volume:
                # Its zero-filled image is shown even if the method fails.
                scan = scan_of(volume, self.run_tab.sampling(volume))
                run = Run(volume, self.run_tab.options(volume), self.source.reference)
                scan = run.scan
        except InputError as error:
            self._fail(describe(error))
        self.workspace.use(scan, run, self.source.is_simulating)

    def _close_run(self) -> None:
        self.workspace.close_run()
        if self.workspace.runs:
            self.switch_to(self.workspace.runs[-1])
        else:
            self._settings_changed()

    def _resume(self, review: Review, checkpoint: Path | None) -> None:
        form, source = self.run_tab.method_form, self.source
        chosen = checkpoint or form.checkpoint.value
        try:
            run = ResumedRun(review, source.volume, source.reference, chosen, form.device.value)
        except InputError as error:
            self._fail(describe(error))
            return
        self.switch_to(run)
        if run.can_restore:
            self.workspace.reconstruct()
        elif checkpoint:
            self.status.fail(f"{checkpoint.name} is not this review's checkpoint. {run.advice}")
        elif not run.result.finished.all():
            self.status.say(run.advice)

    def _tab_changed(self) -> None:
        tab = self.tabs.currentWidget().widget()
        self.workspace.set_layout(getattr(tab, "layout_panes", None))

    def _sync_controls(self) -> None:
        workspace, result = self.workspace, self.result
        finished = result.finished if result else np.zeros(1, bool)
        self.all_button.setEnabled(bool(result) and not (workspace.is_doing_all or finished.all()))
        self.keep_button.setEnabled(bool(result) and workspace.run not in workspace.runs)
        self.cancel_button.setEnabled(workspace.run_job.is_running)
        self.save_button.setEnabled(bool(finished.all()))
        self.progress.setTextVisible(bool(result))
        self.progress.setMaximum(len(finished))
        self.progress.setValue(int(finished.sum()))
        notes = workspace.volume.notes if workspace.volume else ()
        cautions = dict.fromkeys([*notes, *(result.warnings if result else ())])
        self.cautions.show_text(self._in_plain_words("\n".join(map(as_sentence, cautions))))

    def _fail(self, text: str) -> None:
        self.status.fail(self._in_plain_words(text))

    def _in_plain_words(self, text: str) -> str:
        return plain_words(text, self.source.volume.geometry if self.source.volume else None)

    def sizeHint(self) -> QSize:
        return QSize(_WIDTH, super().sizeHint().height())

    def showEvent(self, event: Any) -> None:
        share_place(self)

    def dragEnterEvent(self, event: Any) -> None:
        if _local_paths(event):
            event.acceptProposedAction()

    def dropEvent(self, event: Any) -> None:
        self.open(*_local_paths(event))

    def changeEvent(self, event: QEvent) -> None:
        # The dock's close button sends no closeEvent; it only takes the panel's parent away.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.release()
        super().changeEvent(event)


def _local_paths(event: Any) -> list[Path]:
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
