"""What the forms of the Studies panel share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from qtpy.QtWidgets import QDoubleSpinBox, QFileDialog, QLineEdit, QWidget

from napari_scndb.errors import InputError
from napari_scndb.gui.common.widgets import button, column, row

_Row = TypeVar("_Row", bound=QWidget)


def ask_folder(parent: QWidget, title: str) -> str:
    return QFileDialog.getExistingDirectory(parent, title)


def ask_file(parent: QWidget, title: str, pattern: str) -> str:
    return QFileDialog.getOpenFileName(parent, title, filter=pattern)[0]


class PathField(QWidget):
    """A line to type in, and a button for each way to ask for the path."""

    def __init__(self, placeholder: str, askers: dict[str, Callable[[], str]]) -> None:
        super().__init__()
        self.line = QLineEdit(placeholderText=placeholder)
        self.buttons = [button(text, partial(self._fill, ask)) for text, ask in askers.items()]
        self.setLayout(row(self.line, *self.buttons))

    @property
    def path(self) -> Path | None:
        text = self.line.text().strip()
        return Path(text).expanduser() if text else None

    def _fill(self, ask: Callable[[], str]) -> None:
        if chosen := ask():
            self.line.setText(chosen)

    def required(self, what: str) -> Path:
        if self.path is None:
            raise InputError(f"Choose {what} first.")
        return self.path


class OptionalNumber(QDoubleSpinBox):
    """Its lowest value reads as ``word``, and stands for None."""

    def __init__(
        self,
        word: str,
        lowest: float,
        highest: float,
        step: float = 1,
        suffix: str = "",
        tip: str = "",
    ) -> None:
        super().__init__(
            decimals=0 if step == 1 else 2, singleStep=step, suffix=suffix, toolTip=tip
        )
        self.setRange(lowest, highest)
        self.setSpecialValueText(word)
        self.setValue(lowest)

    @property
    def number(self) -> float | None:
        return None if self.value() == self.minimum() else self.value()

    def wheelEvent(self, event: Any) -> None:
        event.ignore()  # scrolling through the form must not change it


class RowList(QWidget, Generic[_Row]):
    """Rows that the user adds and removes."""

    def __init__(self, add_text: str, make_row: Callable[[], _Row]) -> None:
        super().__init__()
        self.rows: list[_Row] = []
        self._make_row, self.add_button = make_row, button(add_text, self.add)
        self.setLayout(column(self.add_button))

    def add(self) -> _Row:
        new, holder = self._make_row(), QWidget()

        def remove() -> None:
            self.rows.remove(new)
            holder.deleteLater()

        holder.setLayout(row(new, button("✕", remove, "Remove it")))
        holder.layout().setStretch(0, 1)
        self.layout().insertWidget(len(self.rows), holder)
        self.rows.append(new)
        return new
