"""One reader's window onto a blinded study. It never learns a condition, so it can show none."""

import time
from functools import partial
from typing import Any

from qtpy.QtWidgets import QLineEdit, QProgressBar, QWidget

from napari_scndb.display.view import View
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.navigation import Navigation, bind_keys
from napari_scndb.gui.panes import Pane, Panes
from napari_scndb.gui.widgets import StatusLine, button, column, row, text_label
from napari_scndb.review.findings import MAX_NOTE_LENGTH, SCORES
from napari_scndb.study.blinded import SAME, WHITE, Study

_HINTS = (
    "An answer is saved at once and brings the next trial.\n\nWheel: slice\nRight-drag: window\n"
    "Shift+wheel: zoom\nN: note\nComma and full stop: previous and next trial"
)


class StudyPanel(QWidget):
    def __init__(self, viewer: Any, study: Study, reader: str) -> None:
        super().__init__(minimumWidth=260, maximumWidth=320)
        self.study, self.reader = study, reader
        self.trials = study.trials(reader)
        self.answers = {
            key: entry for (name, key), entry in study.answers().items() if name == reader
        }
        self.place = 0
        self.panes = Panes(viewer, self)
        self._navigation = Navigation(self.panes, self)

        labels = {"A": "Image A", "B": "Image B", "S": "No difference"}
        if study.task == "score":
            labels = {str(score): word.capitalize() for score, word in SCORES.items()}
        self.choices = {
            key: button(f"{label} ({key})", partial(self.answer, key), checkable=True)
            for key, label in labels.items()
        }
        question, hints = text_label("font-weight: bold"), text_label("color: #9aa0a6")
        question.setText(study.question)
        hints.setText(_HINTS + "\nF: flicker A and B; G: side by side" * (study.task == "ab"))
        self.title, self.status = text_label(), StatusLine()
        self.note = QLineEdit(placeholderText="Note (N), then Enter", maxLength=MAX_NOTE_LENGTH)
        self.note.returnPressed.connect(self._note_entered)
        self.progress = QProgressBar(format="%v of %m answered", maximum=len(self.trials))
        moves: dict[str, Any] = {",": partial(self._move, -1), ".": partial(self._move, 1)}
        steps = row(button("Previous", moves[","]), button("Next", moves["."]))
        parts = (self.title, question, *self.choices.values(), self.note, steps, self.progress)
        self.setLayout(column(*parts, self.status, hints, None))
        self.layout().setContentsMargins(6, 6, 6, 6)
        keys: dict[str, Any] = {key: partial(self.answer, key) for key in labels}
        views: dict[str, Any] = {"F": self._flicker, "G": partial(self.panes.show_only, None)}
        bind_keys(self, keys | moves | views | {"N": self.note.setFocus})
        self.panes.broken.connect(lambda: self.show_trial(self.place))

    def start(self) -> None:
        unanswered = self._unanswered()
        self.show_trial(unanswered[0] if unanswered else 0)

    def answer(self, key: str) -> None:
        images = self.trials[self.place].images
        answer = int(key) if key.isdigit() else SAME if key == "S" else images["AB".index(key)]
        if self._save(answer):
            unanswered = self._unanswered()
            later = [place for place in unanswered if place > self.place] or unanswered
            if later:
                self.show_trial(later[0])
        self._show_answer()

    def show_trial(self, place: int) -> None:
        self.place, trial = place, self.trials[place]
        self.title.setText(f"{self.reader}: trial {place + 1} of {len(self.trials)}")
        names = "AB" if len(trial.images) == 2 else [""]
        try:
            images = [self.study.load(image) for image in trial.images]
        except InputError:
            self.panes.clear()
            self.status.fail("This trial's image is missing or damaged; tell the study's owner.")
            return
        panes = {
            name: Pane(f"Image {name}".strip(), image, (0, WHITE))
            for name, image in zip(names, images, strict=True)
        }
        self.panes.show(View.of(trial.geometry), panes)
        self.note.setText(self.answers.get(trial.key, {}).get("note", ""))
        self.status.say("")
        self._shown_at = time.monotonic()
        self._show_answer()

    def _save(self, answer: int | str) -> bool:
        if not self.panes.layers:
            return False
        trial, note = self.trials[self.place], self.note.text()
        try:
            self.study.answer(self.reader, trial, answer, note, time.monotonic() - self._shown_at)
        except OSError as error:
            self.status.fail(f"Not saved: {describe(error)}")
            return False
        self.answers[trial.key] = {"answer": answer, "note": note}
        return True

    def _note_entered(self) -> None:
        self.note.clearFocus()
        if given := self.answers.get(self.trials[self.place].key):
            self._save(given["answer"])
        else:
            self.status.say("The note is saved with your answer.")

    def _unanswered(self) -> list[int]:
        return [place for place, trial in enumerate(self.trials) if trial.key not in self.answers]

    def _move(self, by: int) -> None:
        if 0 <= self.place + by < len(self.trials):
            self.show_trial(self.place + by)

    def _flicker(self) -> None:
        if "B" in self.panes.layers:
            self.panes.show_only("B" if self.panes.alone == "A" else "A")

    def _show_answer(self) -> None:
        trial = self.trials[self.place]
        given = self.answers.get(trial.key, {}).get("answer", "")
        pressed = {SAME: "S", **dict(zip(trial.images, "AB", strict=False))}.get(given, str(given))
        for key, widget in self.choices.items():
            widget.setChecked(key == pressed)
        self.progress.setValue(len(self.answers))
        if not self._unanswered():
            self.status.say("Every trial is answered and saved. You can close the window.")
