"""What ``scndb view`` does."""

import os
import sys

import napari
from qtpy.QtWidgets import QDockWidget

from napari_scndb.errors import InputError
from napari_scndb.volume import Volume


def launch(volumes: list[Volume], notes: list[str]) -> None:
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise InputError("there is no display; without one, use 'scndb reconstruct'")
    viewer = napari.Viewer(title="SC-NDB: research use only", show=False)
    _, panel = viewer.window.add_plugin_dock_widget("napari-scndb", "Reconstruct")
    viewer.show()
    window = panel.window()
    window.setGeometry(window.screen().availableGeometry())
    # The panes need the room. The Window menu brings these back.
    for dock in window.findChildren(QDockWidget):
        if dock.objectName() in ("layer controls", "layer list"):
            dock.hide()
    panel.offer(volumes, notes)
    napari.run()
