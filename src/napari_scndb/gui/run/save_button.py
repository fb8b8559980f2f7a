"""The panel's Save menu."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QMenu, QPushButton

from napari_scndb.data.captions import short_name
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.run_panes import result_pane
from napari_scndb.gui.common.widgets import ask_output
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io import HDF5_SUFFIXES, NIFTI_SUFFIXES, save

_KSPACE = "K-space for BART…"
_FORMATS = {
    "NIfTI…": NIFTI_SUFFIXES,
    "DICOM series…": ("",),
    "fastMRI's HDF5…": HDF5_SUFFIXES,
    _KSPACE: (".cfl",),
}


def add_formats(menu: QMenu, workspace: Workspace, save_to: Callable[[Path, bool], object]) -> None:
    """Entries that ask for a path, and pass it on with whether it may be replaced."""

    def ask(suffixes: tuple[str, ...]) -> None:
        title = "Save the reconstruction" if suffixes[0] else "Name a new folder for the series"
        if chosen := ask_output(menu.parentWidget(), title, suffixes):
            save_to(*chosen)

    def offer_kspace() -> None:
        result = workspace.result
        entries[_KSPACE].setVisible(bool(result and result.settings.complex_output))

    entries = {name: menu.addAction(name, partial(ask, ends)) for name, ends in _FORMATS.items()}
    menu.aboutToShow.connect(offer_kspace)


class SaveButton(QPushButton):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Save", toolTip="Available once every slice is reconstructed")
        self.workspace, self.job = workspace, Job(self)
        menu = QMenu(self)
        add_formats(menu, workspace, self._save)
        menu.addAction("A napari layer that stays when the panel closes", self._add_layer)
        self.setMenu(menu)

    def _add_layer(self) -> None:
        panes, result = self.workspace.panes, self.workspace.result
        assert result
        pane = result_pane(result)
        layer = panes.hand_over(replace(pane, name=f"{pane.name}: {short_name(result)}"))
        self.workspace.said.emit(f"Added the layer {layer.name}")

    def _save(self, path: Path, overwrite: bool) -> None:
        workspace, result = self.workspace, self.workspace.result
        assert result

        def write() -> Iterator[str]:
            yield f"Saved {save(result, path, overwrite=overwrite)}"

        workspace.said.emit("Saving…")
        self.job.start(write(), workspace.said.emit, workspace.report)
