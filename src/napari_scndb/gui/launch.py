"""The windows of ``scndb view`` and ``scndb study read``."""

import os
import sys
from typing import Any

import napari
from qtpy.QtWidgets import QApplication, QDockWidget, QWidget

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.study.blinded import Study
from napari_scndb.study.unfinished import remember


def launch(volumes: list[Volume], notes: list[str]) -> None:
    viewer = _new_viewer("SC-NDB: research use only")
    _, panel = viewer.window.add_plugin_dock_widget("napari-scndb", "Reconstruct")
    fill_screen(viewer, panel)
    panel.source.offer(volumes, notes)
    napari.run()


def launch_study(study: Study, reader: str) -> None:
    open_reading(study, reader)
    napari.run()


def open_reading(study: Study, reader: str) -> Any:
    """In a window of its own, where no patient, layer or form can unblind the reader."""
    return dock_study(_new_viewer("Blinded reading: research use only"), study, reader)


def dock_study(viewer: Any, study: Study, reader: str) -> Any:
    from napari_scndb.gui.study.panel import StudyPanel

    panel = StudyPanel(viewer, study, reader)
    viewer.window.add_dock_widget(panel, name="Reading")
    fill_screen(viewer, panel)
    panel.start()
    remember(study, reader)
    return panel


def fill_screen(viewer: Any, panel: QWidget) -> None:
    """Give the panes all the room. The Window menu brings napari's own docks back."""
    viewer.show()
    window = panel.window()
    window.setGeometry(window.screen().availableGeometry())
    for dock in window.findChildren(QDockWidget):
        if dock.objectName() in ("layer controls", "layer list"):
            dock.hide()
    QApplication.processEvents()  # the panes are fitted to the canvas's final size


def _new_viewer(title: str) -> Any:
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise InputError("there is no display to open napari on")
    return napari.Viewer(title=title, show=False)
