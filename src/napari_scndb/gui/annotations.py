"""A clear sheet over the canvas with each pane's letters, scale bar, source, ROI and marks.

Qt paints these at no cost. As napari overlays and Shapes layers, each needs shaders of its own in
every pane, which takes seconds under software OpenGL whenever the layout changes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.compat import isalive
from qtpy.QtCore import QEvent, QLineF, QObject, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QMainWindow, QWidget

from napari_scndb.display.view import View, scale_bar_length

_ALIGN = Qt.AlignmentFlag
_LAYOUT_EVENTS = ("inserted", "removed", "reordered", "visible", "affine", "scale")
_EDGES = {
    "middle_left": _ALIGN.AlignLeft | _ALIGN.AlignVCenter,
    "middle_right": _ALIGN.AlignRight | _ALIGN.AlignVCenter,
    "top_center": _ALIGN.AlignHCenter | _ALIGN.AlignTop,
}


@dataclass
class Annotations:
    """What to draw. Positions are pixels of the layers, as they are turned for the screen."""

    view: View | None = None
    layers: list[Any] = field(default_factory=list)
    not_anatomy: Any = None
    """A layer whose directions and distances are not the patient's."""
    source: str = ""
    outline: NDArray | None = None
    points: NDArray = field(default_factory=lambda: np.empty((0, 2)))

    def is_upright(self, viewer: Any, layer: Any) -> bool:
        """False once napari has turned, flipped or swapped the layer's axes."""
        dims = viewer.dims
        return (
            layer != self.not_anatomy
            and tuple(dims.displayed) == (dims.ndim - 2, dims.ndim - 1)
            and tuple(viewer.scene.camera.orientation2d) == ("down", "right")
            and np.allclose(layer.affine.affine_matrix, np.eye(4))
        )

    def letters(self, viewer: Any, layer: Any) -> dict[str, str]:
        return self.view.letters() if self.view and self.is_upright(viewer, layer) else {}

    def has_scale(self, viewer: Any, layer: Any) -> bool:
        known = self.view is not None and self.view.geometry.spacing is not None
        return known and layer != self.not_anatomy and viewer.dims.ndisplay == 2


class Sheet(QWidget):
    def __init__(self, canvas: QWidget, viewer: Any, annotations: Annotations) -> None:
        super().__init__(canvas)
        self.viewer, self.annotations = viewer, annotations
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.setGeometry(canvas.rect())
        canvas.installEventFilter(self)
        for events in self._sources():
            events.connect(self._stale)
        viewer.layers.events.connect(self._layers_changed)
        self.show()

    def remove(self) -> None:
        for events in self._sources():
            events.disconnect(self._stale)
        self.viewer.layers.events.disconnect(self._layers_changed)
        self.hide()
        self.deleteLater()

    def _sources(self) -> list[Any]:
        viewer, dims = self.viewer, self.viewer.dims.events
        return [dims.order, dims.ndisplay, viewer.scene.camera.events, viewer.canvas.grid.events]

    def _layers_changed(self, event: Any) -> None:
        # The layer list also relays each new slice, which changes nothing here.
        if event.type in _LAYOUT_EVENTS:
            self._stale()

    def _stale(self, event: Any = None) -> None:
        if isalive(self):  # the window may close before napari's last events
            self.update()

    @classmethod
    def over(cls, panel: QWidget, viewer: Any, annotations: Annotations) -> "Sheet | None":
        """A sheet on the canvas of the window that ``panel`` is docked in, if it is in one."""
        window = panel
        while window.parentWidget():
            window = window.parentWidget()
        center = window.centralWidget() if isinstance(window, QMainWindow) else None
        canvas = center and center.findChild(QOpenGLWidget)
        return cls(canvas, viewer, annotations) if canvas else None

    def eventFilter(self, canvas: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.setGeometry(canvas.rect())
        return False

    def paintEvent(self, event: Any) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for layer, cell in self.cells():
                painter.setClipRect(cell)
                self._paint_pane(painter, layer, cell)

    def cells(self) -> Iterator[tuple[Any, QRectF]]:
        """Each of our layers that is on top in a pane, with that pane's rectangle."""
        canvas, layers = self.viewer.canvas, self.viewer.layers
        size = np.array(canvas.viewbox_size(layers))
        gaps = np.maximum(np.array(canvas.grid.actual_shape(layers)) - 1, 1)
        pitch = (np.array(canvas.size) - size) / gaps
        on_top = {
            tuple(canvas.grid.position(index, layers)): layer
            for index, layer in enumerate(layers)
            if layer.visible
        }
        for place, layer in on_top.items():
            if layer in self.annotations.layers:
                yield layer, QRectF(*(pitch * place)[::-1], *size[::-1])

    def to_canvas(self, layer: Any, cell: QRectF, pixel: NDArray) -> QPointF:
        camera = self.viewer.scene.camera
        down, right = (pixel * np.asarray(layer.scale)[1:] - camera.center[-2:]) * camera.zoom
        return cell.center() + QPointF(right, down)

    def _paint_pane(self, painter: QPainter, layer: Any, cell: QRectF) -> None:
        notes, inner = self.annotations, cell.adjusted(10, 8, -10, -8)
        _write(painter, inner, _ALIGN.AlignLeft | _ALIGN.AlignBottom, notes.source, "orange")
        for edge, letters in notes.letters(self.viewer, layer).items():
            _write(painter, inner, _EDGES[edge], letters)
        if notes.has_scale(self.viewer, layer):
            zoom = self.viewer.scene.camera.zoom
            millimetres = scale_bar_length(cell.width() / zoom)
            corner = _ALIGN.AlignRight | _ALIGN.AlignBottom
            _write(painter, inner.adjusted(0, 0, 0, -4), corner, f"{millimetres:g} mm")
            end = inner.bottomRight()
            painter.setPen(QPen(QColor("white"), 2, c=Qt.PenCapStyle.FlatCap))
            painter.drawLine(QLineF(end - QPointF(millimetres * zoom, 0), end))
        if not notes.is_upright(self.viewer, layer):
            return
        if notes.outline is not None:
            painter.setPen(QPen(QColor("yellow"), 1.2))
            painter.drawRect(QRectF(*(self.to_canvas(layer, cell, p) for p in notes.outline)))
        painter.setPen(QPen(QColor("cyan"), 1.2))
        for point in notes.points:
            painter.drawEllipse(self.to_canvas(layer, cell, point), 9, 9)


def _write(
    painter: QPainter, area: QRectF, alignment: Any, text: str, colour: str = "white"
) -> None:
    """With a shadow, so that it reads on bright tissue too."""
    for shade, offset in (("black", 1), (colour, 0)):
        painter.setPen(QColor(shade))
        painter.drawText(area.translated(offset, offset), int(alignment), text)
