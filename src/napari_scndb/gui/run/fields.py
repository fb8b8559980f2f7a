"""What the Run tab's forms share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox, FloatSpinBox, SpinBox
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget


class Form(QWidget):
    """Its own layout holds the leading fields, and :attr:`more` the rest."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.more = QWidget()
        self._defaults: list[tuple[Any, Any]] = []

    def watch(self, *fields: Any, is_under_more: bool = False) -> None:
        for field in fields:
            field.changed.connect(lambda: self.changed.emit())
            # Scrolling through the form must not change what passes under the pointer.
            field.native.wheelEvent = lambda event: event.ignore()
            if isinstance(field, SpinBox | FloatSpinBox):
                field.native.setKeyboardTracking(False)
                # A focused spin box would swallow the review's keys.
                field.native.editingFinished.connect(field.native.clearFocus)
        if is_under_more:
            self._defaults += [(field, field.value) for field in fields]

    def count_hidden_changes(self) -> int:
        """How many fields under "More" apply and are not at their defaults."""
        return sum(field.enabled and field.value != value for field, value in self._defaults)

    @contextmanager
    def quietly(self) -> Iterator[None]:
        was_blocked = self.blockSignals(True)
        try:
            yield
        finally:
            self.blockSignals(was_blocked)


def offer(box: ComboBox, entries: Sequence[Any]) -> None:
    box.choices = []  # or magicgui keeps the old entries' order
    box.choices = entries


def add_file(box: ComboBox, path: Path) -> None:
    if path not in box.choices:
        # Every training run calls its checkpoint the same, so the folder tells them apart.
        box.set_choice(f"{len(box.choices) + 1}: {path.parent.name}/{path.name}", path)
    box.value = path
