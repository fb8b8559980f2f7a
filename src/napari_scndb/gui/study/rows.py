"""One condition and one question in the form of a new study."""

import re
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QComboBox, QLineEdit, QWidget

from napari_scndb.data.options import read_assignments
from napari_scndb.data.record import OUTSIDE
from napari_scndb.gui.common.widgets import column, narrow, row
from napari_scndb.gui.run.method_form import METHOD_WORDS
from napari_scndb.gui.study.fields import OptionalNumber, ask_file, ask_folder
from napari_scndb.methods import usable_methods
from napari_scndb.review.findings import SCORES
from napari_scndb.study.conditions import REFERENCE
from napari_scndb.study.questions import TASKS, Question

_OWN_MODEL = "SC-NDB, own model…"
_SCALES = (", ".join(SCORES.values()), "no, yes", "severe, moderate, mild, none")


class SteadyBox(QComboBox):
    def wheelEvent(self, event: Any) -> None:
        event.ignore()  # scrolling through the form must not change it


class ConditionRow(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._kinds: dict[str, tuple[str, dict[str, str]]] = {"Reference": (REFERENCE, {})}
        for name in usable_methods(lambda _: None):
            self._kinds[METHOD_WORDS.get(name, name).partition(" (")[0]] = name, {}
        self._kinds["SC-NDB, paper's model"] = "scndb", {"model": "paper"}
        self._kinds |= {_OWN_MODEL: ("scndb", {}), "Made elsewhere…": (OUTSIDE, {})}
        self._chosen: dict[str, str] = {}
        self.kind = narrow(SteadyBox())
        self.kind.addItems(list(self._kinds))
        self.kind.textActivated.connect(self.choose)
        tip = "By default a full scan is accelerated 4×, and an accelerated one stays as it is"
        self.rate = OptionalNumber("default rate", 1, 16, suffix="×", tip=tip)
        self.more = QLineEdit(placeholderText="optional: name=fast, mask=random")
        self.setLayout(column(row(self.kind, self.rate), self.more))
        self.choose("SC-NDB")

    def choose(self, entry: str) -> None:
        kind, self._chosen = self._kinds[entry]
        if entry == _OWN_MODEL:
            self._chosen = {"model": ask_file(self, "Open a checkpoint", "*.safetensors")}
        elif kind == OUTSIDE:
            self._chosen = {"folder": ask_folder(self, "The folder of reconstructions")}
        if not all(self._chosen.values()):
            self.choose("SC-NDB")
            return
        self.kind.setCurrentText(entry)
        self.kind.setToolTip("".join(self._chosen.values()))
        for widget in (self.rate, self.more):
            widget.setVisible(kind != REFERENCE)

    def condition(self) -> tuple[str, dict[str, str]]:
        """For :func:`parse_conditions`, with a name that says what was chosen."""
        entry = self.kind.currentText()
        kind, name = self._kinds[entry][0], entry
        if kind == REFERENCE:
            return kind, {"name": name}
        if entry.endswith("…"):
            name = Path(*self._chosen.values()).stem
        more, rate = read_assignments(self.more.text().split(",")), {}
        if self.rate.number:
            name, rate = f"{name} {self.rate.number:g}×", {"acceleration": f"{self.rate.number:g}"}
        name = ", ".join([name, *(f"{key} {Path(value).name}" for key, value in more.items())])
        return kind, {"name": name, **self._chosen, **rate, **more}


class QuestionRow(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.text = QLineEdit()
        self.scale = narrow(SteadyBox(editable=True, toolTip="2 to 9 answers, from worst to best"))
        self.scale.addItems(_SCALES)
        self.scale.lineEdit().setCursorPosition(0)
        self.setLayout(column(self.text, self.scale))

    def question(self, task: str) -> Question:
        text = self.text.text().strip() or TASKS[task]
        words = tuple(word.strip() for word in re.split("[,|]", self.scale.currentText()))
        return Question(text, words) if task == "score" else Question(text)

    def show_task(self, task: str) -> None:
        self.text.setPlaceholderText(TASKS[task])
        self.scale.setVisible(task == "score")
