"""The plugin's docks lie on each other as tabs, since a laptop's screen has room for one."""

from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QDockWidget, QMainWindow, QWidget

_IS_OURS = "scndb_dock"


def dock_of(widget: QWidget) -> Any:
    """None while it is in none."""
    while widget and not isinstance(widget, QDockWidget):
        widget = widget.parentWidget()
    return widget


def share_place(widget: QWidget) -> None:
    """Call it whenever ``widget`` is shown. It acts once, so that the user can rearrange them."""
    window, dock = widget.window(), dock_of(widget)
    if dock is None or dock.property(_IS_OURS) or not isinstance(window, QMainWindow):
        return
    area = window.dockWidgetArea(dock)
    for other in window.findChildren(QDockWidget):
        if other.property(_IS_OURS) and other.isVisible() and window.dockWidgetArea(other) == area:
            window.tabifyDockWidget(other, dock)
            QTimer.singleShot(0, dock.raise_)
            break
    dock.setProperty(_IS_OURS, True)
