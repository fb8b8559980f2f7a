"""A form that follows from a method's parameters."""

from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QWidget


class ParameterForm(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.fields: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}
        self._method = ""
        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(0, 0, 0, 0)

    def offer(self, method: str, defaults: dict[str, Any]) -> None:
        """Show a method's parameters. What was typed stays if they are the ones on show."""
        if method == self._method:
            return
        for field in self.fields.values():
            field.blockSignals(True)  # one that has the focus reports its removal as an edit
            self._rows.removeRow(field)
        self._method, self._defaults, self.fields = method, defaults, {}
        for name, default in defaults.items():
            if isinstance(default, bool):
                field = QCheckBox()
                field.clicked.connect(lambda: self.changed.emit())
            else:
                field = QLineEdit(placeholderText="auto" if default is None else str(default))
                field.returnPressed.connect(field.clearFocus)
                field.editingFinished.connect(self.changed)
            self.fields[name] = field
            self._rows.addRow(name.replace("_", " ").capitalize(), field)
        self.restore(defaults)

    def restore(self, values: dict[str, Any]) -> None:
        for name, field in self.fields.items():
            value = values.get(name, self._defaults[name])
            if isinstance(field, QCheckBox):
                field.setChecked(bool(value))
            else:
                field.setText("" if value is None else str(value))

    def values(self) -> dict[str, Any]:
        """Those that were changed, as they were typed. An empty field keeps its default."""
        typed = {
            name: field.isChecked() if isinstance(field, QCheckBox) else field.text().strip()
            for name, field in self.fields.items()
        }
        return {
            name: value
            for name, value in typed.items()
            if str(value) not in ("", str(self._defaults[name]))
        }
