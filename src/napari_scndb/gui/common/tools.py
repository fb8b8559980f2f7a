"""Drawing with the mouse in any pane."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QObject, Signal

from napari_scndb.gui.workspace import Workspace

Draw = Callable[[NDArray], None]
"""Receives the ``(row, column)`` where a drag began and where it is now."""


class Tools(QObject):
    drag_ended = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.workspace, self.panes = workspace, workspace.panes
        self.armed: Draw | None = None
        self.with_shift: Draw | None = None
        """What a drag with Shift draws while nothing is armed."""
        self.panes.viewer.mouse_drag_callbacks.append(self._drag)

    def release(self) -> None:
        self.panes.viewer.mouse_drag_callbacks.remove(self._drag)

    def arm(self, draw: Draw | None, hint: str = "") -> None:
        """Give the next click or drag in a pane to ``draw``."""
        self.armed = draw
        self.workspace.said.emit(hint if draw else "")
        if draw:
            self.panes.viewer.layers.selection.clear()  # or a selected layer would draw as well

    def _drag(self, viewer: Any, event: Any) -> Iterator[None]:
        panes = self.panes
        draw = self.armed or (self.with_shift if "Shift" in event.modifiers else None)
        role = panes.role_under_pointer()
        if event.button != 1 or draw is None or role is None or panes.user_is_drawing:
            return
        if not panes.shown[role].is_anatomy:
            return
        self.arm(None)
        start = panes.pixel_at(event.position)
        while event.type != "mouse_release" and panes.layers:
            ends = [start, panes.pixel_at(event.position)]
            draw(np.clip(ends, 0, np.array(panes.shape[1:]) - 1))
            event.handled = True
            yield
        self.drag_ended.emit()
