"""Every echo or frame of the open scan in one run, into one output."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from qtpy.QtWidgets import QMenu, QPushButton

from napari_scndb.data.options import Options
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.run.save_button import add_formats
from napari_scndb.gui.run.source_box import SourceBox
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io import check_destination, save
from napari_scndb.pipeline.run import Run


class EchoesButton(QPushButton):
    """The work keeps the settings that it began with, and goes on when they change."""

    def __init__(self, workspace: Workspace, source: SourceBox, run_tab: RunTab) -> None:
        super().__init__(toolTip="Reconstruct every echo or frame with these settings, and save")
        self.workspace, self.source, self.run_tab = workspace, source, run_tab
        self.job, self.formats = Job(self, in_turn=True), QMenu(self)
        add_formats(self.formats, workspace, self._start)
        self._stopping = QMenu(self)
        self._stopping.addAction("Cancel, and write nothing", self._cancel)
        workspace.run_changed.connect(self._show)
        self._show()

    def _show(self) -> None:
        count, result, is_running = (
            len(self.source.echoes),
            self.workspace.result,
            self.job.is_running,
        )
        self.setVisible(is_running or count > 1)
        self.setEnabled(is_running or bool(result and not result.volume.lesions))
        self.setText("Working…" if is_running else f"Save all {count}")
        self.setMenu(self._stopping if is_running else self.formats)

    def _start(self, path: Path, overwrite: bool) -> None:
        volume = self.workspace.volume
        assert volume
        try:
            options = self.run_tab.options(volume)
        except InputError as error:
            self.workspace.failed.emit(describe(error))
            return
        # Copies, so that the list of volumes does not keep their pixels.
        volumes = [replace(echo) for echo in self.source.echoes]
        if volume.is_undersampled_image:
            volumes = [echo.as_undersampled() for echo in volumes]
        work = _restore_and_save(volumes, options, path, overwrite)
        self.job.start(work, self.workspace.said.emit, self._ended)
        self._show()

    def _cancel(self) -> None:
        self.job.abandon()
        self.workspace.said.emit("Cancelled.")
        self._show()

    def _ended(self, failure: str | None) -> None:
        self.workspace.report(failure)
        self._show()


def _restore_and_save(
    volumes: list[Volume], options: Options, path: Path, overwrite: bool
) -> Iterator[str]:
    yield f"Preparing {len(volumes)} volumes…"
    runs = [Run(volume, options) for volume in volumes]
    results = [run.result for run in runs]
    check_destination(path, results, overwrite)
    for number, run in enumerate(runs, 1):
        for step in run.restore(*range(len(run.scan))):
            unit, count = "plane" if step.are_planes else "slice", len(run.scan.planes or run.scan)
            yield f"Volume {number} of {len(runs)}, {unit} {step.indices[0] + 1} of {count}"
    yield "Saving…"
    saved = save(results, path, overwrite=overwrite)
    cautions = dict.fromkeys(text for result in results for text in result.warnings)
    yield "; ".join([f"Saved {len(results)} volumes to {saved}", *cautions])
