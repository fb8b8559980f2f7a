"""The panel's Save menu."""

from collections.abc import Iterator
from dataclasses import replace

from qtpy.QtWidgets import QMenu, QPushButton

from napari_scndb.data.captions import short_name
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.run_panes import result_pane
from napari_scndb.gui.common.widgets import ask_output
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io import HDF5_SUFFIXES, NIFTI_SUFFIXES, save

_FORMATS = {"NIfTI…": NIFTI_SUFFIXES, "DICOM series…": ("",), "fastMRI submission…": HDF5_SUFFIXES}


class SaveButton(QPushButton):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Save", toolTip="Available once every slice is reconstructed")
        self.workspace, self.job = workspace, Job(self)
        menu = QMenu(self)
        for label, suffixes in _FORMATS.items():
            menu.addAction(label, lambda suffixes=suffixes: self._save(suffixes))
        menu.addAction("A napari layer that stays when the panel closes", self._add_layer)
        self.setMenu(menu)

    def _add_layer(self) -> None:
        panes, result = self.workspace.panes, self.workspace.result
        assert result
        pane = result_pane(result)
        layer = panes.hand_over(replace(pane, name=f"{pane.name}: {short_name(result)}"))
        self.workspace.said.emit(f"Added the layer {layer.name}")

    def _save(self, suffixes: tuple[str, ...]) -> None:
        workspace, result = self.workspace, self.workspace.result
        title = "Save the reconstruction" if suffixes[0] else "Name a new folder for the series"
        if result is None or not (chosen := ask_output(self, title, suffixes)):
            return

        def write() -> Iterator[str]:
            yield f"Saved {save(result, chosen[0], overwrite=chosen[1])}"

        workspace.said.emit("Saving…")
        self.job.start(write(), workspace.said.emit, workspace.report)
