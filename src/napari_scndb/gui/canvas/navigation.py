"""A reading workstation's mouse and keys: the wheel turns slices, right-drag sets the window."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from qtpy.compat import isalive
from qtpy.QtCore import QObject, Signal
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QWidget

from napari_scndb.gui.canvas.panes import Panes

_PIXELS_PER_DOUBLING = 200


def bind_keys(owner: QWidget, actions: Mapping[str, Callable[[], object]]) -> list[QShortcut]:
    """Keys that work while ``owner`` is visible, unless :class:`Navigation` has given them away."""
    shortcuts = [QShortcut(QKeySequence(key), owner, autoRepeat=False) for key in actions]
    for shortcut, action in zip(shortcuts, actions.values(), strict=True):
        shortcut.activated.connect(lambda action=action: action())
    return shortcuts


class Navigation(QObject):
    """While a layer of the user's is selected, all of ``owner``'s keys are that layer's."""

    keys_moved = Signal()

    def __init__(self, panes: Panes, owner: QWidget) -> None:
        super().__init__(owner)
        self.panes, self.viewer = panes, panes.viewer
        self.keys_holder: Any = None
        """The layer of the user's that has the keys, if any."""
        self._scrolled = 0.0
        self.viewer.mouse_wheel_callbacks.append(self._wheel)
        self.viewer.mouse_drag_callbacks.append(self._drag)
        steps = {"Up": -1, "Down": 1, "PgUp": -5, "PgDown": 5}
        moves = {key: partial(self._move, by) for key, by in steps.items()}
        for shortcut in bind_keys(owner, moves):
            shortcut.setAutoRepeat(True)
        bind_keys(owner, {"H": panes.reset_window})
        self.viewer.layers.selection.events.changed.connect(self.deal_keys)
        panes.arranged.connect(self.deal_keys)

    def release(self) -> None:
        self.viewer.mouse_wheel_callbacks.remove(self._wheel)
        self.viewer.mouse_drag_callbacks.remove(self._drag)
        self.viewer.layers.selection.events.changed.disconnect(self.deal_keys)

    def deal_keys(self, event: Any = None) -> None:
        if not isalive(self):  # the window may close before napari's last events
            return
        selected = (layer for layer in self.panes.others if layer in self.viewer.layers.selection)
        self.keys_holder = next(selected, None)
        for shortcut in self.parent().findChildren(QShortcut):
            shortcut.setEnabled(self.keys_holder is None)
        self.keys_moved.emit()

    def take_keys(self) -> None:
        self.viewer.layers.selection.clear()

    def _move(self, by: int) -> None:
        self.panes.go_to(self.panes.index + by)

    def _wheel(self, viewer: Any, event: Any) -> None:
        if not self.panes.layers:
            return
        if "Shift" in event.modifiers:
            # macOS turns Shift and the wheel into a sideways scroll.
            self._zoom(1.15 ** float(sum(event.delta)), event.position)
        elif event.modifiers:
            return
        else:
            # A touchpad sends fractions of a notch.
            self._scrolled -= float(np.clip(event.delta[1], -1, 1))
            if whole := int(self._scrolled):
                self._scrolled -= whole
                self._move(whole)
        event.handled = True

    def _zoom(self, factor: float, position: tuple[float, ...]) -> None:
        """What lies under the pointer stays there."""
        camera, dims = self.viewer.scene.camera, self.viewer.dims
        center, zoom = np.array(camera.center), camera.zoom
        if dims.ndisplay == 2:
            pointer = np.asarray(position)[list(dims.displayed)]
            center[-2:] = pointer + (center[-2:] - pointer) / factor
        camera.zoom, camera.center = zoom * factor, tuple(center)

    def _drag(self, viewer: Any, event: Any) -> Iterator[None]:
        if event.button != 2 or not self.panes.layers or self.panes.user_is_drawing:
            return
        start, (low, high) = np.array(event.pos), self.panes.window
        event.handled = True
        yield
        while event.type == "mouse_move":
            right, down = (np.array(event.pos) - start) / _PIXELS_PER_DOUBLING
            width, level = (high - low) * 2.0**right, (low + high + down * (high - low)) / 2
            self.panes.set_window(level - width / 2, level + width / 2)
            event.handled = True
            yield
