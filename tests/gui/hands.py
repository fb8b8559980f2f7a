"""Real key and mouse events for a napari window, and what it shows."""

import threading

import numpy as np
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

PANES = ["Reference", "Zero-filled (simulated)", "SC-NDB (simulated)", "Error, % of peak"]


def shown(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "scndb"]


class Hands:
    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot

    @property
    def window(self):
        return self.viewer.window._qt_window

    @property
    def canvas(self):
        return self.window.centralWidget().findChild(QOpenGLWidget)

    def type(self, text):
        """Each line break is the Enter key."""
        self.window.activateWindow()
        self.qtbot.waitUntil(self.window.isActiveWindow)
        for character in text:
            target = QApplication.focusWidget() or self.window
            if character == "\n":
                QTest.keyClick(target, Qt.Key_Return)
            else:
                QTest.keyClicks(target, character)

    def answer(self, panel, keys):
        """Each key once the study's trial has been on screen long enough."""
        for key in keys:
            self.qtbot.waitUntil(lambda: panel.pacing.has_looked, timeout=30_000)
            self.type(key)

    def spot(self, panes, role, pixel):
        """Where a pixel of the volume lies on the canvas, in one pane."""
        shown = panes.view.to_screen(np.array([pixel]), panes.shape[1:])[0]
        return panes.sheet.to_canvas(role, panes.sheet.cells()[role], shown).toPoint()

    def colour(self, *points):
        """What is on screen at these places, as ``[point, 3]``."""
        picture = self.canvas.grab().toImage()
        return np.array([picture.pixelColor(point).getRgb()[:3] for point in points])

    def read(self, panes, role):
        """The texts that the sheet draws over a pane."""
        return [label.text for label in panes.sheet.labels(role, panes.sheet.cells()[role])]

    def move(self, point):
        self.qtbot.wait(30)  # napari drops moves that come faster than it draws
        QTest.mouseMove(self.window.windowHandle(), self.canvas.mapTo(self.window, point))
        self.qtbot.wait(60)

    def drag(self, start, end, button=Qt.LeftButton):
        handle = self.window.windowHandle()
        self.move(start)
        QTest.mousePress(handle, button, Qt.NoModifier, self.canvas.mapTo(self.window, start))
        if end != start:
            self.move((start + end) / 2)
            self.move(end)
        QTest.mouseRelease(handle, button, Qt.NoModifier, self.canvas.mapTo(self.window, end))

    def wheel(self, notches, modifiers=Qt.NoModifier, at=None):
        place, turn = QPointF(at or QPoint(100, 100)), QPoint(0, 120 * notches)
        event = QWheelEvent(
            place, place, QPoint(), turn, Qt.NoButton, modifiers, Qt.NoScrollPhase, False
        )
        QApplication.sendEvent(self.canvas, event)
