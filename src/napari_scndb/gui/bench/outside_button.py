"""Opening a reconstruction that was made elsewhere, as a kept run."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QLineEdit,
    QMenu,
    QPushButton,
)

from napari_scndb.errors import InputError
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import column, form
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.gui.workspace import Workspace
from napari_scndb.pipeline.outside import open_outside
from napari_scndb.pipeline.run import Run


class OutsideButton(QPushButton):
    def __init__(self, workspace: Workspace, run_tab: RunTab) -> None:
        super().__init__("Add", toolTip="A reconstruction of this scan by another program")
        self.workspace, self.run_tab, self.job = workspace, run_tab, Job(self)
        self.setMenu(QMenu(self))
        self.menu().addAction("A reconstruction in a file…", partial(self._ask, folder=False))
        self.menu().addAction("One in a DICOM folder…", partial(self._ask, folder=True))
        # Not the file's name, which may identify the patient in an export.
        self.title = QLineEdit(placeholderText="Outside", maxLength=30)
        self.same_mask = QCheckBox("It was made under the mask that the Run tab has now")
        self.dialog = QDialog(self, windowTitle="A reconstruction made elsewhere")
        kinds = QDialogButtonBox.StandardButton
        self.buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
        self.buttons.accepted.connect(self.dialog.accept)
        self.buttons.rejected.connect(self.dialog.reject)
        self.dialog.setLayout(column(form({"Call it": self.title}), self.same_mask, self.buttons))
        self.dialog.layout().setContentsMargins(9, 9, 9, 9)
        self.dialog.accepted.connect(self._open)
        self._path = Path()

    def _ask(self, folder: bool) -> None:
        if self.workspace.volume is None:
            self.workspace.failed.emit("Open the scan first.")
            return
        title = "Open a reconstruction of this scan"
        if folder:
            name = QFileDialog.getExistingDirectory(self, title)
        else:
            name = QFileDialog.getOpenFileName(self, title)[0]
        if name:
            self._path = Path(name)
            self.same_mask.setChecked(False)
            self.dialog.open()

    def _open(self) -> None:
        workspace, volume, path = self.workspace, self.workspace.volume, self._path
        assert volume
        reference = workspace.reference if volume.source == "undersampled" else None
        try:
            options = self.run_tab.sampling(volume) if self.same_mask.isChecked() else None
        except InputError as error:
            workspace.failed.emit(str(error))
            return
        title = self.title.text().strip() or None

        def read() -> Iterator[Run]:
            run = open_outside(path, volume, options, reference, title)
            run.complete()
            yield run

        def keep(run: Run) -> None:
            if workspace.volume is volume:
                workspace.keep(run)
                workspace.said.emit("; ".join([f"Added {run.result.method}", *run.result.warnings]))

        workspace.said.emit("Reading…")
        self.job.start(read(), keep, workspace.report)
