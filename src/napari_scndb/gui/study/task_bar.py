"""A button that starts long work, with its progress, its notes and Cancel."""

import threading
from collections.abc import Callable, Iterator

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QPlainTextEdit, QProgressBar, QWidget

from napari_scndb.display.listing import plain_words
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import StatusLine, button, column, row


class Reporter:
    """What the work and the window share. A ``total`` of 0 is not known yet."""

    def __init__(self) -> None:
        self.done = self.total = 0
        self.notes: list[str] = []
        self.is_cancelled = False

    def check(self) -> None:
        if self.is_cancelled or not threading.main_thread().is_alive():
            raise InputError("Cancelled; nothing was written.")

    def advance(self) -> None:
        self.done += 1
        self.check()


Work = Callable[[Reporter], str]
"""Runs in a thread, so it must not touch a widget. Gives what to say at the end."""


class TaskBar(QWidget):
    """``prepare`` reads the form and gives the work, or None if the user thought better of it."""

    succeeded = Signal()

    def __init__(self, verb: str, unit: str, prepare: Callable[[], Work | None]) -> None:
        super().__init__()
        self.job, self.reporter, self._prepare = Job(self), Reporter(), prepare
        self.start_button, self.cancel_button = (
            button(verb, self._start),
            button("Cancel", self.cancel),
        )
        self.progress, self.status = QProgressBar(format=unit), StatusLine()
        self.notes = QPlainTextEdit(readOnly=True, maximumHeight=80, styleSheet="color: #ffc266")
        self._timer = QTimer(self, interval=100)
        self._timer.timeout.connect(self._show)
        self.setLayout(
            column(
                self.notes, self.status, row(self.start_button, self.cancel_button), self.progress
            )
        )
        self._show()

    def cancel(self) -> None:
        if self.job.is_running:
            self.reporter.is_cancelled = True
            self.status.say("Cancelling…")

    def _start(self) -> None:
        def run(work: Work, reporter: Reporter) -> Iterator[str]:
            yield work(reporter)

        try:
            work = self._prepare()
        except InputError as error:
            self.status.fail(plain_words(describe(error)))
            return
        if work:
            self.reporter = Reporter()
            self.status.say("")
            self.job.start(run(work, self.reporter), self.status.say, self._ended)
            self._timer.start()
            self._show()

    def _ended(self, failure: str | None) -> None:
        self._timer.stop()
        self._show()
        if failure:
            (self.status.say if self.reporter.is_cancelled else self.status.fail)(
                plain_words(failure)
            )
        else:
            self.succeeded.emit()

    def _show(self) -> None:
        is_running = self.job.is_running
        self.start_button.setEnabled(not is_running)
        self.cancel_button.setEnabled(is_running)
        self.progress.setVisible(is_running)
        self.progress.setMaximum(self.reporter.total)
        self.progress.setValue(self.reporter.done)
        if (notes := plain_words("\n".join(self.reporter.notes))) != self.notes.toPlainText():
            self.notes.setPlainText(notes)
        self.notes.setVisible(bool(notes))
