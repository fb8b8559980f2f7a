"""Measuring with the mouse: an ROI and a ruler, drawn in any pane and shown in all."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.gui.workspace import Workspace

Draw = Callable[[NDArray], None]
"""Receives the ``(row, column)`` where a drag began and where it is now."""


class Tools:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.panes = workspace, workspace.panes
        self._armed: Draw | None = None
        self.panes.viewer.mouse_drag_callbacks.append(self._drag)

    def release(self) -> None:
        self.panes.viewer.mouse_drag_callbacks.remove(self._drag)

    def arm(self, draw: Draw | None, hint: str = "") -> None:
        """Give the next click or drag in a pane to ``draw``."""
        self._armed = draw
        self.workspace.said.emit(hint if draw else "")
        if draw:
            self.panes.viewer.layers.selection.clear()  # or a selected layer would draw as well

    def toggle_region(self) -> None:
        is_new = self._armed != self._draw_region and self.workspace.region is None
        self.workspace.set_marks(None, self.workspace.points)
        self.arm(self._draw_region if is_new else None, "Drag in any pane to draw the ROI.")

    def toggle_ruler(self) -> None:
        is_new = self._armed != self._draw_ruler and self.panes.annotations.ruler is None
        self.panes.annotate(ruler=None)
        self.arm(self._draw_ruler if is_new else None, "Drag in any pane to measure.")

    def _draw_region(self, ends: NDArray) -> None:
        (top, left), (bottom, right) = np.sort(ends, axis=0).tolist()
        region = (slice(top, bottom + 1), slice(left, right + 1))
        self.workspace.set_marks(region, self.workspace.points)

    def _draw_ruler(self, ends: NDArray) -> None:
        self.panes.annotate(ruler=ends)

    def _drag(self, viewer: Any, event: Any) -> Iterator[None]:
        panes = self.panes
        draw = self._armed or (self._draw_region if "Shift" in event.modifiers else None)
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
