"""The user's viewer while the panes borrow it."""

from operator import attrgetter
from typing import Any

import numpy as np
from napari.layers import Image
from numpy.typing import NDArray
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QMainWindow, QWidget

from napari_scndb.display.view import View
from napari_scndb.gui.common.layers import millimetres_per_unit, placement_of

_BORROWED = {
    "canvas.grid": ("enabled", "stride", "shape", "spacing"),
    "dims": ("ndisplay", "order", "axis_labels", "point"),
    "scene.camera": ("orientation", "angles", "center", "zoom"),
}


def covers(layer: Any) -> bool:
    """Whether it hides what lies beneath it. Any other layer counts as an annotation."""
    is_solid = layer.opacity == 1 and layer.blending not in ("additive", "minimum")
    return isinstance(layer, Image) and layer.visible and is_solid


def canvas_of(panel: QWidget) -> QWidget | None:
    """The canvas of the window that ``panel`` is docked in, if it is in one."""
    window = panel
    while window.parentWidget():
        window = window.parentWidget()
    center = window.centralWidget() if isinstance(window, QMainWindow) else None
    return center.findChild(QOpenGLWidget) if center else None


def frame_for(viewer: Any, others: list[Any], view: View, shape: tuple[int, ...]) -> tuple:
    """Where a volume goes among the user's layers: its placement, and that one's units."""
    matrix, is_physical = view.placement(shape), view.geometry.spacing is not None
    if not others:
        return matrix, ("millimeter" if is_physical else "pixel",) * 3
    unit = (viewer.layers.get_extent(others).units or others[-1].units)[-1]
    if is_physical and (size := millimetres_per_unit(unit)):
        return np.diag([1 / size] * 3 + [1]) @ matrix, (unit,) * 3
    # With no common unit, a layer of the same size is the only hint of where the scan belongs.
    for layer in others:
        if tuple(getattr(layer.data, "shape", ()))[-3:] == view.turned_shape(shape):
            return placement_of(layer)
    _, dy, dx = view.spacing
    return np.diag([1, 1, dx / dy, 1.0]), (unit,) * 3


class Host:
    """Remembers the viewer as it was found."""

    def __init__(self, viewer: Any, canvas: QWidget | None) -> None:
        self.viewer, self.canvas = viewer, canvas
        self._found = [
            (model, name, getattr(model, name))
            for path, names in _BORROWED.items()
            for model in [attrgetter(path)(viewer)]
            for name in names
        ]
        self._ndim, self.was_empty = viewer.dims.ndim, not viewer.layers
        self._selection = list(viewer.layers.selection)
        self._hidden: list[Any] = []

    def make_room(self, others: list[Any]) -> None:
        for layer in filter(covers, others):
            layer.visible = False
            self._hidden.append(layer)
        dims = self.viewer.dims
        dims.ndisplay, dims.order = 2, tuple(range(dims.ndim))
        self.viewer.scene.camera.orientation2d = ("down", "right")

    def step_by_slice(self, placement: NDArray, n_slices: int) -> None:
        """One step of the slider for each slice, whatever the other layers' spacing."""
        dims, (step, first) = self.viewer.dims, placement[0, [0, 3]]
        wanted = (*sorted([first, first + step * (n_slices - 1)]), abs(step))
        if not np.allclose(dims.range[-3], wanted):
            dims.set_range(dims.ndim - 3, wanted)
        self._show_step_numbers(False)

    def give_back(self) -> None:
        """Call it once the panes' layers are gone."""
        viewer = self.viewer
        for layer in self._hidden:
            layer.visible = True
        is_same_scene = not self.was_empty and viewer.dims.ndim == self._ndim
        for model, name, value in self._found:
            if is_same_scene or model is viewer.canvas.grid:
                setattr(model, name, value)
        if not is_same_scene:
            viewer.reset_view()
        viewer.layers.selection = [layer for layer in self._selection if layer in viewer.layers]
        self._show_step_numbers(True)

    def _show_step_numbers(self, visible: bool) -> None:
        """napari's slider counts from 0, and would contradict the slice number in the panes."""
        if self.canvas is None:
            return
        for name in ("slice_label", "slice_label_sep"):
            for widget in self.canvas.window().findChildren(QWidget, name):
                if getattr(widget.parent(), "axis", None) == self.viewer.dims.ndim - 3 or visible:
                    widget.setVisible(visible)
