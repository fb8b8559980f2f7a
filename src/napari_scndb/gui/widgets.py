"""Small Qt helpers that the panel's parts share."""

from collections.abc import Callable, Iterable
from typing import Any

from magicgui.widgets import ComboBox
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)


def text_label(style: str = "") -> QLabel:
    """Wrapped plain text: series names and paths come from users' files, and are never markup."""
    label = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText, styleSheet=style)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def set_text(label: QLabel, text: str) -> None:
    label.setText(text)
    label.setVisible(bool(text))


def button(text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
    widget = QPushButton(text, toolTip=tip)
    widget.clicked.connect(lambda: action())
    return widget


def narrow(box: QComboBox) -> QComboBox:
    """Let a long entry be cut rather than widen the dock."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(6)
    return box


def choice(choices: Iterable[Any], tooltip: str) -> ComboBox:
    box = ComboBox(choices=list(choices), tooltip=tooltip)
    narrow(box.native).setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return box


def form(fields: dict[str, QWidget | QLayout]) -> QFormLayout:
    layout = QFormLayout()
    layout.setSpacing(3)
    for name, field in fields.items():
        layout.addRow(QLabel(name, minimumWidth=88), field)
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
