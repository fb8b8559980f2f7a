"""One reader's window onto a blinded study. It never learns a condition, so it can show none."""

import time
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtWidgets import QLineEdit, QProgressBar, QWidget

from napari_scndb.display.view import View
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.canvas.navigation import Navigation, bind_keys
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.canvas.panes import Panes
from napari_scndb.gui.common.widgets import (
    StatusLine,
    button,
    column,
    row,
    scrolling,
    set_text,
    text_label,
)
from napari_scndb.gui.study.questions import QuestionBox
from napari_scndb.review.findings import MAX_NOTE_LENGTH
from napari_scndb.study.blinded import WHITE, Response, Study

_LESION_NOTICE = "LESIONS MAY BE INSERTED"


def _hints(study: Study) -> str:
    lines = ["Each answer is saved at once; a trial's last brings the next trial.", ""]
    if study.asks_for_marks:
        lines += ["M: mark a lesion under the pointer", "Shift+M: take a mark back"]
    if len(study.questions) > 1:
        lines.append("Q: next question")
    if study.task == "ab":
        lines.append("F: flicker A and B; G: side by side")
    lines += ["Wheel: slice; Shift+wheel: zoom", "Right-drag: window; H: reset it"]
    return "\n".join([*lines, "Comma, full stop: previous, next trial"])


class StudyPanel(QWidget):
    def __init__(self, viewer: Any, study: Study, reader: str) -> None:
        super().__init__(minimumWidth=280, maximumWidth=340)
        self.study, self.reader = study, reader
        self.trials = study.trials(reader)
        own = {key: said for (name, key), said in study.responses().items() if name == reader}
        self.responses = defaultdict(Response, own)
        self.place = self.question = 0
        self._asked_at = time.monotonic()
        self._pending = {
            place
            for place, trial in enumerate(self.trials)
            if trial.key not in own or not study.is_complete(own[trial.key])
        }
        self.panes = Panes(viewer, self)
        self._navigation = Navigation(self.panes, self)

        self.boxes = [
            QuestionBox(question, study.task, len(study.questions) > 1, partial(self.answer, place))
            for place, question in enumerate(study.questions)
        ]
        self.title, self.marks, self.status = text_label(), text_label(), StatusLine()
        self.note = QLineEdit(placeholderText="Note (N), then Enter", maxLength=MAX_NOTE_LENGTH)
        self.note.returnPressed.connect(self.note.clearFocus)
        self.note.editingFinished.connect(self._save_note)
        self.progress = QProgressBar(format="%v of %m answered", maximum=len(self.trials))
        self._lay_out()
        self._bind_keys()
        self.panes.broken.connect(lambda: self.show_trial(self.place))
        self.panes.index_changed.connect(self._show_slice)

    @property
    def response(self) -> Response:
        return self.responses[self.trials[self.place].key]

    def start(self) -> None:
        self.show_trial(min(self._pending, default=0))

    def show_trial(self, place: int) -> None:
        self._save_note()
        self.place, trial = place, self.trials[place]
        self.question = (self._open_questions() or [0])[0]
        self.note.setText(self.response.note)
        self.status.say("")
        try:
            images = [self.study.load(image) for image in trial.images]
        except InputError:
            self.panes.clear()
            self.status.fail("This trial's image is missing or damaged; tell the study's owner.")
        else:
            stamp = _LESION_NOTICE if self.study.may_hold_lesions else ""
            panes = {
                name: Pane(f"Image {name}".strip(), image, (0, WHITE), stamp=stamp)
                for name, image in zip("AB" if images[1:] else [""], images, strict=True)
            }
            self.panes.show(View.of(trial.geometry), panes)
        self._asked_at = time.monotonic()
        self._show_slice()
        self._show_answers()

    def answer(self, question: int, choice: int) -> None:
        self._save_note()
        answer = self.study.choices(self.trials[self.place], question)[choice]
        seconds = round(time.monotonic() - self._asked_at, 1)
        if self._save(question=question, answer=answer, seconds=seconds):
            self._asked_at = time.monotonic()
            self._go_on(question)
        self._show_answers()

    def mark(self) -> None:
        if not self.panes.layers:
            return
        pixel = self.panes.pixel_at(self.panes.viewer.cursor.position)
        mark = (self.panes.index, *pixel.tolist())
        if not ((pixel >= 0) & (pixel < self.panes.shape[1:])).all():
            self.status.fail("Point at the image, then press M.")
        elif mark not in self.response.marks:
            self._save(marks=[*self.response.marks, mark])
        self._show_slice()

    def unmark(self) -> None:
        """Only on the slice on screen, where the reader sees it go."""
        marks = self.response.marks
        if here := [mark for mark in marks if mark[0] == self.panes.index]:
            self._save(marks=[mark for mark in marks if mark != here[-1]])
        self._show_slice()

    def hideEvent(self, event: Any) -> None:
        self._save_note()

    def _lay_out(self) -> None:
        hints, questions = text_label("color: #9aa0a6"), QWidget()
        hints.setText(_hints(self.study))
        questions.setLayout(column(*self.boxes, hints, None))
        questions.layout().setSpacing(10)
        self._scroller = scrolling(questions)
        steps = row(
            *(button(n, partial(self._move, by)) for n, by in (("Previous", -1), ("Next", 1)))
        )
        parts = (self.title, self.marks, self._scroller, self.status, self.note, steps)
        self.setLayout(column(*parts, self.progress))
        self.layout().setContentsMargins(6, 6, 6, 6)

    def _bind_keys(self) -> None:
        keys: dict[str, Any] = {k: partial(self._press, k) for box in self.boxes for k in box.keys}
        keys |= {",": partial(self._move, -1), ".": partial(self._move, 1)}
        keys |= {"N": self.note.setFocus, "Q": self._next_question}
        keys |= {"F": self._flicker, "G": partial(self.panes.show_only, None)}
        if self.study.asks_for_marks:
            keys |= {"M": self.mark, "Shift+M": self.unmark}
        bind_keys(self, keys)

    def _press(self, key: str) -> None:
        if key in (keys := self.boxes[self.question].keys):
            self.answer(self.question, keys.index(key))

    def _go_on(self, answered: int) -> None:
        is_revised = self.place not in self._pending
        if still_open := self._open_questions():
            self.question = next((q for q in still_open if q > answered), still_open[0])
        elif is_revised and answered + 1 < len(self.boxes):
            self.question = answered + 1
        else:
            self._pending.discard(self.place)
            if self._pending:
                self.show_trial(min(self._pending, key=lambda p: (p < self.place, p)))

    def _open_questions(self) -> list[int]:
        return [place for place in range(len(self.boxes)) if place not in self.response.answers]

    def _next_question(self) -> None:
        self.question = (self.question + 1) % len(self.boxes)
        self._show_answers()

    def _save(self, **change: Any) -> bool:
        if not self.panes.layers:
            return False
        try:
            self.study.record(self.reader, self.trials[self.place], **change)
        except OSError as error:
            self.status.fail(f"Not saved: {describe(error)}")
            return False
        self.response.apply(change)
        self.status.say("")
        return True

    def _save_note(self) -> None:
        if self.note.isModified() and self._save(note=self.note.text()):
            self.note.setModified(False)

    def _move(self, by: int) -> None:
        if 0 <= self.place + by < len(self.trials):
            self.show_trial(self.place + by)

    def _flicker(self) -> None:
        if "B" in self.panes.layers:
            self.panes.show_only("B" if self.panes.alone == "A" else "A")

    def _show_slice(self) -> None:
        panes, marks = self.panes, self.response.marks
        title = f"{self.reader}: trial {self.place + 1} of {len(self.trials)}"
        if panes.layers:
            title += f", slice {panes.index + 1} of {panes.shape[0]}"
            here = np.reshape([point for index, *point in marks if index == panes.index], (-1, 2))
            panes.annotate(points=panes.view.to_screen(here, panes.shape[1:]))
        self.title.setText(title)
        listed = ", ".join(str(index + 1) for index, _, _ in sorted(marks))
        text = f"Marks on slice {listed}" if marks else "Mark any lesions (M) before you answer."
        set_text(self.marks, text if self.study.asks_for_marks else "")

    def _show_answers(self) -> None:
        for place, box in enumerate(self.boxes):
            given = self.response.answers.get(place)
            choices = self.study.choices(self.trials[self.place], place)
            box.show_state(
                choices.index(given["answer"]) if given else None, place == self.question
            )
        self._scroller.ensureWidgetVisible(self.boxes[self.question])
        self.progress.setValue(len(self.trials) - len(self._pending))
        if not self._pending and not self.status.text():
            self.status.say("Every trial is answered and saved. You can close the window.")
