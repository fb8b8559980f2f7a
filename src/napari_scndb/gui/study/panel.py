"""One reader's window onto a blinded study. It never learns a condition, so it can show none."""

import time
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import Qt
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
from napari_scndb.gui.study.pacing import Pacing
from napari_scndb.gui.study.questions import QuestionBox
from napari_scndb.review.findings import MAX_NOTE_LENGTH
from napari_scndb.review.journal import moment_text
from napari_scndb.study.blinded import CONFIDENCE, Mark, Response, Study, Trial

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
        self.sittings, self.sitting = study.sittings(reader), 0
        own = {key: said for (name, key), said in study.responses().items() if name == reader}
        self.responses = defaultdict(Response, own)
        self.trials: list[Trial] = []
        """Those of this sitting, and none during a washout. No other can be reached."""
        self.place = self.question = 0
        self._asked_at, self._is_loading = time.monotonic(), False
        self._pending: set[int] = set()
        self.panes, self.pacing = Panes(viewer, self), Pacing(self)
        self._navigation = Navigation(self.panes, self)

        self.boxes = [
            QuestionBox(
                question, study.task, len(study.questions) > 1, partial(self._choose, place)
            )
            for place, question in enumerate(study.questions)
        ]
        self.confidence = QuestionBox(CONFIDENCE, "score", True, partial(self._choose, None))
        self.title, self.marks, self.status = text_label(), text_label(), StatusLine()
        self.viewed = text_label("color: #9aa0a6")
        self.next_sitting = button("Begin the next sitting", self.start)
        self.note = QLineEdit(placeholderText="Note (N), then Enter", maxLength=MAX_NOTE_LENGTH)
        # Or it would inherit the focus of a button that is hidden, and swallow the keys.
        self.note.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.note.returnPressed.connect(self.note.clearFocus)
        self.note.editingFinished.connect(self._save_note)
        self.progress = QProgressBar(format="%v of %m answered")
        self._lay_out()
        self._bind_keys()
        self.panes.broken.connect(lambda: self.show_trial(self.place))
        self.panes.index_changed.connect(self._show_slice)
        self.panes.drawn.connect(self._drawn)

    @property
    def response(self) -> Response:
        return self.responses[self.trials[self.place].key]

    def start(self) -> None:
        """Go to the first unanswered trial, unless its sitting is not open yet."""
        self._save_note()
        self.pacing.watch_keys()
        standing = self.study.standing(self.reader)
        if standing.opens:
            self.title.setText(self.reader)
            self.confidence.hide()
            self._show_end()
        else:
            self.sitting, self.trials = standing.sitting, self.sittings[standing.sitting]
            responses = (self.responses[trial.key] for trial in self.trials)
            self._pending = {n for n, r in enumerate(responses) if not self.study.is_complete(r)}
            self.show_trial(min(self._pending, default=0))
        for widget in (self._scroller, self.note, self.progress):
            widget.setEnabled(bool(self.trials))

    def show_trial(self, place: int) -> None:
        self._save_note()
        self.place, trial, self._is_loading = place, self.trials[place], True
        self.pacing.trial_changed()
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
                name: Pane(f"Image {name}".strip(), image, trial.window, stamp=stamp)
                for name, image in zip("AB" if images[1:] else [""], images, strict=True)
            }
            self.panes.show(View.of(trial.geometry), panes)
        self._asked_at, self._is_loading = time.monotonic(), False
        self.panes.annotate()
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
        elif self._unrated():
            self._ask_for_confidence()
        elif mark not in self.response.marks:
            self._save(marks=[*self.response.marks, mark])
        self._show_slice()
        self._show_answers()

    def rate(self, choice: int) -> None:
        """Give the mark that waits for it its confidence."""
        if mark := self._unrated():
            self._save(mark=mark, confidence=choice + 1)
        self._show_slice()
        self._show_answers()

    def unmark(self) -> None:
        """Only on the slice on screen, where the reader sees it go."""
        if not self.panes.layers:
            return
        marks = self.response.marks
        if here := [mark for mark in marks if mark[0] == self.panes.index]:
            self._save(marks=[mark for mark in marks if mark != here[-1]])
        self._show_slice()
        self._show_answers()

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
        top = (self.title, self.viewed, self.marks, self.confidence)
        bottom = (self.status, self.next_sitting, self.note, steps, self.progress)
        self.setLayout(column(*top, self._scroller, *bottom))
        self.confidence.setVisible(self.study.asks_for_confidence)
        self.next_sitting.hide()
        self.layout().setContentsMargins(6, 6, 6, 6)

    def _bind_keys(self) -> None:
        boxes = [*self.boxes, self.confidence] if self.study.asks_for_confidence else self.boxes
        keys: dict[str, Any] = {k: partial(self._press, k) for box in boxes for k in box.keys}
        keys |= {",": partial(self._move, -1), ".": partial(self._move, 1)}
        keys |= {"N": self.note.setFocus, "Q": self._next_question}
        keys |= {"F": self._flicker, "G": partial(self.panes.show_only, None)}
        if self.study.asks_for_marks:
            keys |= {"M": self.mark, "Shift+M": self.unmark}
        bind_keys(self, keys)

    def _press(self, key: str) -> None:
        question = None if self._unrated() else self.question
        if key in (keys := (self.confidence if question is None else self.boxes[question]).keys):
            self._choose(question, keys.index(key))

    def _choose(self, question: int | None, choice: int) -> None:
        """A key or a button of a question, or of the confidence if that is None."""
        if not self.panes.layers:
            pass  # the status line says why there is no image
        elif not self.pacing.allows(choice):
            self.status.say("Not taken: that came too soon." if self._pending else "")
        elif question is None:
            self.rate(choice)
        elif self._unrated():
            self._ask_for_confidence()
        else:
            self.answer(question, choice)
        self._show_answers()

    def _unrated(self) -> Mark | None:
        if not (self.study.asks_for_confidence and self.trials):
            return None
        return next((m for m in self.response.marks if m not in self.response.confidences), None)

    def _ask_for_confidence(self) -> None:
        if mark := self._unrated():
            self.panes.go_to(mark[0])
            self.status.fail("First say how sure you are of the last mark.")

    def _drawn(self) -> None:
        if self._is_loading or not self.panes.layers:
            return
        self.pacing.trial_drawn()
        viewed, n_slices = self.response.viewed, self.panes.shape[0]
        viewed.add(self.panes.index)
        set_text(self.viewed, f"Viewed {len(viewed)} of {n_slices} slices" if n_slices > 1 else "")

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
        change["viewed"] = sorted(self.response.viewed)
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
        sitting = (
            f" sitting {self.sitting + 1} of {len(self.sittings)}," if self.sittings[1:] else ""
        )
        title = f"{self.reader}:{sitting} trial {self.place + 1} of {len(self.trials)}"
        if panes.layers:
            title += f", slice {panes.index + 1} of {panes.shape[0]}"
            here = np.reshape([point for index, *point in marks if index == panes.index], (-1, 2))
            panes.annotate(points=panes.view.to_screen(here, panes.shape[1:]))
        self.title.setText(title)
        words = {m: f" ({CONFIDENCE.scale[n - 1]})" for m, n in self.response.confidences.items()}
        listed = ", ".join(f"{mark[0] + 1}{words.get(mark, '')}" for mark in sorted(marks))
        text = f"Marks on slice {listed}" if marks else "Mark any lesions (M) before you answer."
        set_text(self.marks, text if self.study.asks_for_marks else "")

    def _show_answers(self) -> None:
        if not self.trials:
            return
        is_rating = self._unrated() is not None
        self.confidence.setEnabled(is_rating)
        self.confidence.show_state(None, is_rating)
        for place, box in enumerate(self.boxes):
            given = self.response.answers.get(place)
            choices = self.study.choices(self.trials[self.place], place)
            takes_keys = place == self.question and not is_rating
            box.show_state(choices.index(given["answer"]) if given else None, takes_keys)
        self._scroller.ensureWidgetVisible(self.boxes[self.question])
        self.progress.setMaximum(len(self.trials))
        self.progress.setValue(len(self.trials) - len(self._pending))
        if self._pending:
            self.next_sitting.hide()
        elif not self.status.text():
            self._show_end()

    def _show_end(self) -> None:
        standing = self.study.standing(self.reader)
        is_finished = standing.n_answered == self.study.n_trials
        text = (
            "Every trial" if is_finished else f"Sitting {standing.sitting} of {len(self.sittings)}"
        )
        text += " is answered and saved."
        if standing.opens:
            text += f" The next opens on {moment_text(standing.opens)}."
        can_go_on = not (is_finished or standing.opens)
        self.status.say(text if can_go_on else f"{text} You can close the window.")
        self.next_sitting.setVisible(can_go_on)
