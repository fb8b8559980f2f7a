"""Findings by keyboard, saved after every entry."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QFileDialog, QLineEdit, QWidget

from napari_scndb.data.differences import Difference
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.canvas.navigation import Navigation, bind_keys
from napari_scndb.gui.common.outlines import Outlines
from napari_scndb.gui.common.tools import Tools
from napari_scndb.gui.common.widgets import button, column, fill_box, form, narrow, row, text_label
from napari_scndb.gui.review.exports import ReviewExports
from napari_scndb.gui.review.measuring import Measuring
from napari_scndb.gui.workspace import Workspace
from napari_scndb.review.findings import FLAGS, MAX_NOTE_LENGTH, SCORES, Finding, Review
from napari_scndb.review.journal import MAX_READER_LENGTH, reader_name
from napari_scndb.review.resume import ResumedRun

_FLAG_KEYS = dict(zip("ALI", FLAGS, strict=True))


class ReviewTab(QWidget):
    """Its keys work only while it is in front, and no layer of the user's is selected."""

    resume_asked = Signal(object, object)
    """A review, and the checkpoint that the user has found for it or None."""
    new_review_asked = Signal()

    def __init__(self, workspace: Workspace, navigation: Navigation, tools: Tools) -> None:
        super().__init__()
        self.workspace, self.panes = workspace, workspace.panes
        self.review: Review | None = None
        self._saved: list[tuple[Review, str]] = []
        self._draft: tuple[Review, str, int] | None = None
        self.reader = QLineEdit("reader 1", maxLength=MAX_READER_LENGTH)
        self.reader.editingFinished.connect(self._reader_changed)
        self.earlier = narrow(QComboBox(placeholderText="saved reviews"))
        self.earlier.activated.connect(self._resume)
        self.weights_button = button(
            "Its checkpoint…", self._ask_for_weights, "For the slices that the review did not keep"
        )
        self.new_button = button(
            "New review", self.new_review_asked.emit, "With the model that the Run tab has now"
        )
        self.title, self.tally = text_label("font-weight: bold"), text_label()
        self.scores = {
            n: button(str(n), partial(self.score, n), word, checkable=True)
            for n, word in SCORES.items()
        }
        self.flags = {
            flag: button(
                f"{flag.split()[0].title()} ({key})", partial(self.flag, flag), flag, checkable=True
            )
            for key, flag in _FLAG_KEYS.items()
        }
        self.note = QLineEdit(placeholderText="Note (N), then Enter", maxLength=MAX_NOTE_LENGTH)
        self.note.textEdited.connect(self._start_draft)
        self.note.returnPressed.connect(self.note.clearFocus)
        self.note.editingFinished.connect(self.save_note)
        hints = text_label("color: #9aa0a6")
        hints.setText(
            "Keys 1 (unusable) to 5 (excellent) score; 0 clears. "
            "M marks the point under the pointer; Shift+M takes the last back."
        )
        self.exports, self.measuring = ReviewExports(workspace), Measuring(tools, self._name)
        self.navigation, self.outlines = navigation, Outlines(workspace, self.record_structure)
        tip = "While a layer of yours is selected, the keys are napari's"
        self.keys_button = button(
            "Keys are with your layer: take them back", navigation.take_keys, tip
        )
        navigation.keys_moved.connect(self._show_keys)
        self.setLayout(
            column(
                form({"Reader": self.reader, "Resume": self.earlier}),
                row(self.weights_button, self.new_button),
                self.title,
                self.keys_button,
                row(*self.scores.values()),
                row(*self.flags.values()),
                self.outlines.bar(),
                self.note,
                button("Next unread (U)", self.next_unread),
                self.tally,
                hints,
                self.measuring,
                self.exports,
                None,
            )
        )
        keys: dict[str, Any] = {str(n): partial(self.score, n) for n in SCORES}
        keys |= {key: partial(self.flag, flag) for key, flag in _FLAG_KEYS.items()}
        keys |= {"0": partial(self.score, None), "N": self.note.setFocus, "U": self.next_unread}
        bind_keys(self, keys | {"M": self.mark, "Shift+M": self.unmark})
        workspace.run_changed.connect(self._load)
        self.panes.index_changed.connect(self._show)

    def score(self, score: int | None) -> None:
        self._record(score=score)

    def flag(self, flag: str) -> None:
        self._record(flag=flag, raised=flag not in self._finding().flags)

    def mark(self) -> None:
        if not self.panes.layers:
            return
        pixel = self.panes.pixel_at(self.panes.viewer.cursor.position)
        if (pixel >= 0).all() and (pixel < self.panes.shape[1:]).all():
            self._record(mark=pixel.tolist())
        else:
            self.workspace.failed.emit("Point at the image, then press M.")

    def record_structure(self, found: Difference) -> None:
        """Flag its slice and mark its place, also from another tab."""
        assert self.workspace.result
        try:
            review = self.review or Review.of(self.workspace.result)
        except (InputError, OSError) as error:
            self.workspace.failed.emit(f"Not saved: {describe(error)}")
            return
        place = (found.row, found.column)
        mark = {} if place in review.finding(self._name(), found.slice).points else {"mark": place}
        flag = f"{found.kind} structure"
        self._write(review, self._name(), found.slice, flag=flag, raised=True, **mark)
        self._show()

    def unmark(self) -> None:
        if points := self._finding().points:
            self._record(unmark=points[-1])

    def next_unread(self) -> None:
        if not self.review:
            return
        index = self.review.next_unread(self._name(), self.panes.index, self.panes.shape[0])
        if index is None:
            self.workspace.said.emit("Every slice has a score.")
            return
        self.panes.go_to(index)

    def resume(self, review: Review, reader: str) -> None:
        self.save_note()
        self.reader.setText(reader)
        self.resume_asked.emit(review, None)
        self.measuring.reload()

    def save_note(self) -> None:
        """A typed note goes to the slice on which it was begun, even if that has scrolled away."""
        if self._draft:
            (review, reader, index), self._draft = self._draft, None
            self._write(review, reader, index, note=self.note.text())

    def showEvent(self, event: Any) -> None:
        self._load()

    def hideEvent(self, event: Any) -> None:
        self.save_note()

    def _show_keys(self) -> None:
        self.keys_button.setVisible(self.navigation.keys_holder is not None)

    def _name(self) -> str:
        return reader_name(self.reader.text().strip() or "reader 1")

    def _finding(self) -> Finding:
        return self.review.finding(self._name(), self.panes.index) if self.review else Finding()

    def _start_draft(self) -> None:
        if self.review and not self._draft:
            self._draft = (self.review, self._name(), self.panes.index)

    def _reader_changed(self) -> None:
        self.reader.clearFocus()
        self.measuring.reload()
        self._show()

    def _record(self, **change: Any) -> None:
        self.save_note()
        result = self.workspace.result
        if self.review and result and result.finished[self.panes.index]:
            self._write(self.review, self._name(), self.panes.index, **change)
        else:
            self.workspace.failed.emit("Not saved: this slice is not reconstructed yet.")
        self._show()

    def _write(self, review: Review, reader: str, index: int, **change: Any) -> None:
        try:
            review.record(reader, index, **change)
        except (InputError, OSError) as error:
            self.workspace.failed.emit(f"Not saved: {describe(error)}")
        else:
            self.workspace.said.emit(f"Saved for slice {index + 1}.")

    def _load(self) -> None:
        self.save_note()
        result, self.review, reviews, others = self.workspace.result, None, [], []
        if self.isVisible():
            try:
                if result:
                    self.review, reviews = Review.of(result), Review.all_of(result)
                others = Review.unmatched(result)
            except (InputError, OSError) as error:
                self.workspace.failed.emit(describe(error))
        self._saved = [(review, reader) for review in reviews + others for reader in review.readers]
        names = [f"{reader}: {review.title(review in others)}" for review, reader in self._saved]
        fill_box(self.earlier, names, -1)
        self.earlier.setEnabled(bool(names))
        run = self.workspace.run
        for widget in (self.weights_button, self.new_button):
            widget.setVisible(isinstance(run, ResumedRun) and run.lacks_weights)
        self._show()

    def _resume(self, index: int) -> None:
        self.resume(*self._saved[index])

    def _ask_for_weights(self) -> None:
        run, title = self.workspace.run, "Open the review's checkpoint"
        assert isinstance(run, ResumedRun)
        if name := QFileDialog.getOpenFileName(self, title, filter="*.safetensors")[0]:
            self.resume_asked.emit(run.review, Path(name))

    def _show(self) -> None:
        self.save_note()
        finding, index = self._finding(), self.panes.index
        if self.panes.layers:
            self.workspace.set_points(finding.points)
        if not self.isVisible():
            return
        self.title.setText(f"Slice {index + 1}: {SCORES.get(finding.score or 0, 'unread')}")
        for score, widget in self.scores.items():
            widget.setChecked(score == finding.score)
        for flag, widget in self.flags.items():
            widget.setChecked(flag in finding.flags)
        self.note.setText(finding.note)
        self.note.setEnabled(bool(self.review))
        self.tally.setText(self._tally(self.review) if self.review else "")

    def _tally(self, review: Review) -> str:
        findings = [review.finding(self._name(), index) for index in range(self.panes.shape[0])]
        flagged = ", ".join(str(n) for n, finding in enumerate(findings, 1) if finding.flags)
        scored = sum(bool(finding.score) for finding in findings)
        tally = f"{scored} of {len(findings)} slices scored"
        return f"{tally}; flags on {flagged}" if flagged else tally
