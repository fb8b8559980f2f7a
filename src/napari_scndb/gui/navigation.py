"""A reading workstation's mouse and keys: the wheel turns slices, right-drag sets the window."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QWidget

from napari_scndb.gui.panes import Panes

_PIXELS_PER_DOUBLING = 200


def bind_keys(owner: QWidget, actions: dict[str, Callable[[], object]]) -> list[QShortcut]:
    """Keys that work while ``owner`` is visible. Unlike napari's, they win over layers' keys."""
    shortcuts = [QShortcut(QKeySequence(key), owner, autoRepeat=False) for key in actions]
    for shortcut, action in zip(shortcuts, actions.values(), strict=True):
        shortcut.activated.connect(lambda action=action: action())
    return shortcuts


class Navigation:
    def __init__(self, panes: Panes, owner: QWidget) -> None:
        self.panes, self.viewer = panes, panes.viewer
        self._scrolled = 0.0
        self.viewer.mouse_wheel_callbacks.append(self._wheel)
        self.viewer.mouse_drag_callbacks.append(self._drag)
        steps = {"Up": -1, "Down": 1, "PgUp": -5, "PgDown": 5}
        moves = {key: lambda by=by: panes.go_to(panes.index + by) for key, by in steps.items()}
        for shortcut in bind_keys(owner, moves):  # type: ignore[arg-type]
            shortcut.setAutoRepeat(True)

    def release(self) -> None:
        self.viewer.mouse_wheel_callbacks.remove(self._wheel)
        self.viewer.mouse_drag_callbacks.remove(self._drag)

    def _wheel(self, viewer: Any, event: Any) -> None:
        if not self.panes.layers:
            return
        if "Shift" in event.modifiers:
            # macOS turns Shift and the wheel into a sideways scroll.
            self.viewer.scene.camera.zoom *= 1.15 ** float(sum(event.delta))
        elif event.modifiers:
            return
        else:
            # A touchpad sends fractions of a notch.
            self._scrolled -= float(np.clip(event.delta[1], -1, 1))
            if whole := int(self._scrolled):
                self._scrolled -= whole
                self.panes.go_to(self.panes.index + whole)
        event.handled = True

    def _drag(self, viewer: Any, event: Any) -> Iterator[None]:
        if event.button != 2 or not self.panes.layers:
            return
        layer, start = next(iter(self.panes.layers.values())), np.array(event.pos)
        low, high = layer.contrast_limits
        event.handled = True
        yield
        while event.type == "mouse_move":
            right, down = (np.array(event.pos) - start) / _PIXELS_PER_DOUBLING
            width, level = (high - low) * 2.0**right, (low + high + down * (high - low)) / 2
            layer.contrast_limits = (level - width / 2, level + width / 2)
            event.handled = True
            yield
