"""One question of a study, with a button for each answer."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QWidget

from napari_scndb.gui.common.widgets import button, column, row, text_label
from napari_scndb.study.questions import Question

_SIDES = {"A": "Image A", "B": "Image B", "S": "No difference"}


class QuestionBox(QWidget):
    """``on_choice`` gets the place of the pressed button. A ``compact`` box has one row of them."""

    def __init__(
        self, question: Question, task: str, compact: bool, on_choice: Callable[[int], object]
    ) -> None:
        super().__init__()
        scale = {str(score): word for score, word in enumerate(question.scale, start=1)}
        words = scale if task == "score" else _SIDES
        self.keys = list(words)
        self.title, legend = text_label(), text_label("color: #9aa0a6")
        self.title.setText(question.text)
        self.buttons = [
            button(
                key if compact else f"{word[:1].upper()}{word[1:]} ({key})".replace("&", "&&"),
                partial(on_choice, place),
                checkable=True,
            )
            for place, (key, word) in enumerate(words.items())
        ]
        if compact:
            legend.setText(", ".join(f"{key}\N{NO-BREAK SPACE}{w}" for key, w in words.items()))
            self.setLayout(column(self.title, row(*self.buttons), legend))
        else:
            self.setLayout(column(self.title, *self.buttons))

    def show_state(self, chosen: int | None, takes_keys: bool) -> None:
        self.title.setStyleSheet("font-weight: bold; color: #ffd479" if takes_keys else "")
        for place, widget in enumerate(self.buttons):
            widget.setChecked(place == chosen)
