"""A clear sheet over the canvas with each pane's letters, scale bar, stamp, measures and marks.

Qt paints these at no cost. As napari overlays and Shapes layers, each needs shaders of its own in
every pane, which takes seconds under software OpenGL whenever the layout changes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from qtpy.compat import isalive
from qtpy.QtCore import QEvent, QLineF, QObject, QPointF, QRectF, QSizeF, Qt
from qtpy.QtGui import QColor, QFontMetricsF, QImage, QPainter, QPen, QPolygonF, QTransform
from qtpy.QtWidgets import QWidget

from napari_scndb.display.measures import NOISE, Measure, number_text, roi_values
from napari_scndb.display.subbands import overlay_colours
from napari_scndb.display.view import scale_bar_length
from napari_scndb.gui.canvas.host import covers
from napari_scndb.gui.canvas.state import PaneState

COLOUR_BAR_SIZE = (8, 70)
# The room that napari's own overlays take: the layer's name, and the colour bar with its numbers.
_TITLE_HEIGHT, _COLOUR_BAR_ROOM = 26, QSizeF(58, COLOUR_BAR_SIZE[1] + 24)
_MARGIN = 9
_CAPTION = "#e6e6e6"
_EDGES = {"middle_left": (0, 0.5), "middle_right": (1, 0.5), "top_center": (0.5, 0)}


@dataclass(frozen=True)
class PaneLabel:
    box: QRectF
    text: str
    colour: str


class Sheet(QWidget):
    def __init__(self, canvas: QWidget, panes: PaneState) -> None:
        super().__init__(canvas)
        self.panes, self.viewer = panes, panes.viewer
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.setGeometry(canvas.rect())
        canvas.installEventFilter(self)
        for events in self._sources():
            events.connect(self._stale)
        self.show()

    def remove(self) -> None:
        for events in self._sources():
            events.disconnect(self._stale)
        self.hide()
        self.deleteLater()

    def _sources(self) -> list[Any]:
        viewer = self.viewer
        models = (viewer.dims, viewer.scene.camera, viewer.canvas.grid, viewer.layers)
        return [model.events for model in models]

    def _stale(self, event: Any = None) -> None:
        if isalive(self):  # the window may close before napari's last events
            self.update()

    def eventFilter(self, canvas: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.setGeometry(canvas.rect())
        return False

    def paintEvent(self, event: Any) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for role, cell in self.cells().items():
                painter.setClipRect(cell)
                self._paint_pane(painter, role, cell)
        self.panes.drawn.emit()

    def cells(self) -> dict[str, QRectF]:
        """Each visible pane's rectangle."""
        canvas, layers = self.viewer.canvas, self.viewer.layers
        size = np.array(canvas.viewbox_size(layers), float)
        gaps = np.maximum(np.array(canvas.grid.actual_shape(layers)) - 1, 1)
        pitch = (np.array(canvas.size) - size) / gaps
        return {
            role: QRectF(*(pitch * place)[::-1], *size[::-1])
            for place, role in self.panes.places().items()
        }

    def to_canvas(self, role: str, cell: QRectF, pixel: Any) -> QPointF:
        """Where a pixel of a pane, as turned for the screen, is drawn."""
        camera = self.viewer.scene.camera
        position = self.panes.layers[role].data_to_world((self.panes.index, *pixel))
        down, right = np.subtract(position[1:], camera.center[-2:]) * camera.zoom
        return cell.center() + QPointF(right, down)

    def from_pixels(self, role: str, cell: QRectF) -> QTransform:
        """From a pane's pixels' corners to the canvas. Its layer may be turned or sheared."""
        origin, right, down = (
            self.to_canvas(role, cell, np.subtract(at, 0.5)) for at in ((0, 0), (0, 1), (1, 0))
        )
        axes = (right - origin, down - origin, origin)
        return QTransform(*(n for axis in axes for n in (axis.x(), axis.y())))

    def labels(self, role: str, cell: QRectF) -> list[PaneLabel]:
        """A pane's texts. One whose place is taken moves toward the middle, or is left out."""
        metrics = QFontMetricsF(self.font())
        inner = cell.adjusted(_MARGIN, _TITLE_HEIGHT, -_MARGIN, -_MARGIN + 3)
        taken = []
        if self.panes.layers[role].colorbar.visible:
            bar = QRectF(QPointF(), _COLOUR_BAR_ROOM)
            bar.moveBottomRight(cell.bottomRight())
            taken.append(bar)
        labels = []
        for text, colour, (across, down), anchor in self._texts(role, cell):
            lines = [
                metrics.elidedText(line, Qt.TextElideMode.ElideRight, inner.width())
                for line in text.splitlines()
            ]
            text, width = "\n".join(lines), max(map(metrics.horizontalAdvance, lines))
            box = QRectF(0, 0, width + 2, len(lines) * metrics.height())
            if anchor is None:
                box.moveTo(
                    inner.left() + across * (inner.width() - box.width()),
                    inner.top() + down * (inner.height() - box.height()),
                )
            else:
                box.moveTo(anchor - QPointF(across * box.width(), down * box.height()))
                if not cell.contains(anchor):
                    continue
                box.moveLeft(min(max(box.left(), cell.left()), cell.right() - box.width()))
                box.moveBottom(min(box.bottom(), cell.bottom()))
            inward = 1.01 * box.height() * (1 if box.center().y() < cell.center().y() else -1)
            for _ in range(1 if colour == _CAPTION else 8):
                if inner.top() <= box.top() + 0.5 and not any(map(box.intersects, taken)):
                    taken.append(box)
                    labels.append(PaneLabel(box, text, colour))
                    break
                box.translate(0, inward)
        return labels

    def _texts(self, role: str, cell: QRectF) -> Iterator[tuple[str, str, Any, QPointF | None]]:
        """In order of importance: text, colour, alignment, and the point to align it to."""
        panes, notes = self.panes, self.panes.annotations
        pane, index, lines = panes.shown[role], panes.index, []
        if pane.is_anatomy and (cover := next(filter(covers, panes.others), None)):
            yield f"Covered by the layer {cover.name}", "orange", (0, 0), None
            return
        lines += [
            (text, "orange") for text in dict.fromkeys([pane.stamp, notes.banner, *pane.notices()])
        ]
        lines.append((pane.note(index) if pane.note else "", "white"))
        if role == next(iter(panes.places().values())):
            low, high = panes.window
            window = f"W {number_text(high - low)}  L {number_text((low + high) / 2)}"
            lines.append((f"Slice {index + 1} of {panes.shape[0]}", "white"))
            if not pane.colours:
                lines.append((window, "white"))
            tops = [(line, "white") for line in notes.exam.split(" · ") if line]
            if notes.mix_up:
                tops.insert(0, (notes.mix_up, "#ff6e6e"))
            yield from ((text, colour, (0, 0), None) for text, colour in tops)
        yield from ((text, colour, (0, 1), None) for text, colour in lines if text)
        if not self._is_upright():
            return
        for row, column, text in pane.captions:
            yield text, _CAPTION, (0.5, 1), self.to_canvas(role, cell, (row, column))
        if not pane.is_anatomy:
            return
        if bar := self._scale_bar(role, cell):
            yield f"{bar[0]:g} mm", "white", (1, 1), bar[1].p2() - QPointF(0, 2)
        if np.allclose(panes.layers[role].affine.affine_matrix, np.eye(4)):
            for edge, letters in panes.view.letters().items():
                yield letters, "white", _EDGES[edge], None
        yield from self._measured(role, cell)

    def _measured(self, role: str, cell: QRectF) -> Iterator[tuple[str, str, Any, QPointF]]:
        """The newest come first, so that they are the last to find no room."""
        panes = self.panes
        pane, measures = panes.shown[role], panes.measures_here
        values = roi_values(measures, np.asarray(pane.pixels[panes.index])) if measures else {}
        for measure in reversed(measures):
            outline, name = self._outline(role, cell, measure), f"{measure.number}: "
            if not measure.is_roi:
                text = name + measure.length_text(panes.view.geometry.spacing)
                yield text, measure.colour, (0, 0), outline.boundingRect().center() + QPointF(4, 4)
                continue
            own, box = values.get(measure.number), outline.boundingRect()
            text = name + (own.text() if own else "–")
            if own and not pane.colours:
                text += f"\n{own.ratios_text() if measure.role != NOISE else NOISE}"
            yield text, measure.colour, (0.5, 1), QPointF(box.center().x(), box.top())

    def _is_upright(self) -> bool:
        """False once napari has flipped or swapped the axes."""
        dims = self.viewer.dims
        is_flipped = tuple(self.viewer.scene.camera.orientation2d) != ("down", "right")
        return not is_flipped and tuple(dims.displayed) == (dims.ndim - 2, dims.ndim - 1)

    def _scale_bar(self, role: str, cell: QRectF) -> tuple[float, QLineF] | None:
        panes = self.panes
        if panes.view.geometry.spacing is None or panes.shown[role].colours:
            return None
        pixel = QLineF(*(self.to_canvas(role, cell, at) for at in ((0, 0), (0, 1)))).length()
        per_millimetre = pixel / panes.view.spacing[2]
        length = scale_bar_length(cell.width() / per_millimetre)
        end = cell.bottomRight() - QPointF(_MARGIN, _MARGIN)
        return length, QLineF(end - QPointF(length * per_millimetre, 0), end)

    def _outline(self, role: str, cell: QRectF, measure: Measure) -> QPolygonF:
        points = self.panes.view.to_screen(measure.outline(), self.panes.shape[1:])
        return QPolygonF([self.to_canvas(role, cell, point) for point in points])

    def _paint_overlay(self, painter: QPainter, role: str, cell: QRectF) -> None:
        panes = self.panes
        if (overlay := panes.shown[role].overlay) is None:
            return
        colours = overlay_colours(panes.view(overlay[panes.index]))
        height, width, _ = colours.shape
        pixels = colours.tobytes()
        image = QImage(pixels, width, height, 4 * width, QImage.Format.Format_RGBA8888)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setTransform(self.from_pixels(role, cell), True)
        painter.drawImage(0, 0, image)
        painter.restore()

    def _paint_outlines(self, painter: QPainter, role: str, cell: QRectF) -> None:
        if not (outlines := self.panes.annotations.outlines):
            return
        painter.save()
        painter.setTransform(self.from_pixels(role, cell), True)
        for outline in outlines:
            pen = _pen(outline.colour, 2.5 if outline.is_bold else 1)
            pen.setCosmetic(True)
            painter.setPen(pen)
            painter.drawLines(outline.edges)
        painter.restore()

    def _paint_pane(self, painter: QPainter, role: str, cell: QRectF) -> None:
        notes = self.panes.annotations
        if self._is_upright() and self.panes.shown[role].is_anatomy:
            self._paint_overlay(painter, role, cell)
            self._paint_outlines(painter, role, cell)
            if bar := self._scale_bar(role, cell):
                painter.setPen(_pen("white", 2))
                painter.drawLine(bar[1])
            for measure in self.panes.measures_here:
                painter.setPen(_pen(measure.colour))
                painter.drawPolygon(outline := self._outline(role, cell, measure))
                for place in () if measure.is_roi else (0, 1):
                    painter.drawEllipse(outline.at(place), 2.0, 2.0)
            painter.setPen(_pen("cyan"))
            for point in notes.points:
                painter.drawEllipse(self.to_canvas(role, cell, point), 9.0, 9.0)
        for label in self.labels(role, cell):
            # A dark ground, so that it reads on bright tissue too.
            painter.fillRect(label.box, QColor(0, 0, 0, 160))
            painter.setPen(QColor(label.colour))
            painter.drawText(label.box, Qt.AlignmentFlag.AlignCenter, label.text)


def _pen(colour: str, width: float = 1.2) -> QPen:
    pen = QPen(QColor(colour), width)
    pen.setCapStyle(Qt.PenCapStyle.FlatCap)
    return pen
