"""Small Qt helpers that the panel's parts share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QMessageBox,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

# A label that has not been laid out yet has no true width.
_NARROWEST = 260


def text_label(style: str = "") -> QLabel:
    """Wrapped plain text: series names and paths come from users' files, and are never markup."""
    label = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText, styleSheet=style)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def as_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def set_text(label: QLabel, text: str) -> None:
    label.setText(text)
    label.setVisible(bool(text))


class Message(QLabel):
    """Plain text that is always shown whole. A layout would cut a wrapped label that grows."""

    def __init__(self, style: str = "") -> None:
        super().__init__(wordWrap=True, textFormat=Qt.TextFormat.PlainText, styleSheet=style)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.hide()

    def show_text(self, text: str) -> None:
        if text != self.text():
            set_text(self, text)
            self._take_room()

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self._take_room()

    def _take_room(self) -> None:
        self.setMinimumHeight(0)
        self.setMinimumHeight(max(0, self.heightForWidth(max(self.width(), _NARROWEST))))


class StatusLine(Message):
    """One message at a time, in red if it is a failure."""

    def say(self, text: str) -> None:
        self.setStyleSheet("")
        self.show_text(text)

    def fail(self, text: str) -> None:
        self.setStyleSheet("color: #ff6e6e")
        self.show_text(text)


def button(
    text: str, action: Callable[[], object], tip: str = "", checkable: bool = False
) -> QPushButton:
    widget = QPushButton(text, toolTip=tip, checkable=checkable)
    widget.setStyleSheet("QPushButton:checked { background: #4a5fd0 }")
    widget.clicked.connect(lambda: action())
    return widget


def fill_box(box: QComboBox, entries: list[str], current: int) -> None:
    if entries != [box.itemText(index) for index in range(box.count())]:
        box.clear()
        box.addItems(entries)
        box.view().setMinimumWidth(box.view().sizeHintForColumn(0) + 30)
    box.setCurrentIndex(current)


def pixmap(colours: NDArray[np.uint8], width: int, height: int) -> QPixmap:
    """A ``[3, row, column]`` picture, stretched to this size."""
    _, rows, columns = colours.shape
    pixels = np.moveaxis(colours, 0, -1).tobytes()
    image = QImage(pixels, columns, rows, 3 * columns, QImage.Format.Format_RGB888)
    stretch = Qt.AspectRatioMode.IgnoreAspectRatio, Qt.TransformationMode.SmoothTransformation
    return QPixmap.fromImage(image.copy().scaled(width, height, *stretch))


def ask_output(parent: QWidget, title: str, suffixes: tuple[str, ...]) -> tuple[Path, bool] | None:
    """A path with one of these suffixes, and whether the user agreed to replace what is there."""
    # We ask about replacing ourselves, once the suffix has been added.
    options = QFileDialog.Option.DontConfirmOverwrite
    name = QFileDialog.getSaveFileName(parent, title, f"scndb{suffixes[0]}", options=options)[0]
    if not name:
        return None
    path = Path(name if name.lower().endswith(suffixes) else name + suffixes[0])
    if not path.exists():
        return path, False
    answer = QMessageBox.question(parent, title, f"{path.name} exists. Replace it?")
    return (path, True) if answer == QMessageBox.StandardButton.Yes else None


def narrow(box: QComboBox) -> QComboBox:
    """Let a long entry be cut rather than widen the dock."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(6)
    box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return box


def choice(choices: Iterable[Any], tooltip: str) -> ComboBox:
    box = ComboBox(choices=list(choices), tooltip=tooltip)
    narrow(box.native)
    return box


def form(fields: dict[str, QWidget | QLayout], label_width: int = 110) -> QFormLayout:
    layout = QFormLayout()
    layout.setSpacing(3)
    for name, field in fields.items():
        layout.addRow(QLabel(name, minimumWidth=label_width), field)
    return layout


def scrolling(widget: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True, frameShape=QScrollArea.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    widget.layout().setContentsMargins(3, 4, 3, 0)
    area.setWidget(widget)
    return area


def row(*parts: QWidget) -> QHBoxLayout:
    return _filled(QHBoxLayout(), parts)


def column(*parts: QWidget | QLayout | None) -> QVBoxLayout:
    """None stands for free space."""
    return _filled(QVBoxLayout(), parts)


def _filled(layout: QBoxLayout, parts: tuple[QWidget | QLayout | None, ...]) -> QBoxLayout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for part in parts:
        if part is None:
            layout.addStretch()
        elif isinstance(part, QLayout):
            layout.addLayout(part)
        else:
            layout.addWidget(part)
    return layout
