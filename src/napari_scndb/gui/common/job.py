"""Background work. napari's own workers lose a RuntimeError, which is what torch raises."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from queue import SimpleQueue
from typing import Any

from qtpy.QtCore import QObject, QTimer

from napari_scndb.errors import describe


class Job(QObject):
    """Runs one generator at a time in a thread, and hands what it yields to the main thread.

    The thread touches no Qt object, so the window may close at any moment. With ``in_turn``, new
    work waits until the work that it replaces has stopped, so that quick changes do not pile up.
    """

    def __init__(self, parent: QObject, in_turn: bool = False) -> None:
        super().__init__(parent)
        self._turn = threading.Lock() if in_turn else nullcontext()
        self._stop = threading.Event()
        self._messages: SimpleQueue[tuple[bool, Any]] | None = None
        self._timer = QTimer(self, interval=20)
        self._timer.timeout.connect(self._deliver)

    @property
    def is_running(self) -> bool:
        return self._messages is not None

    def start(
        self,
        work: Iterator[Any],
        on_value: Callable[[Any], object],
        on_end: Callable[[str | None], object],
    ) -> None:
        """Replace any running work. ``on_end`` receives a failure's message, or None."""
        self.abandon()
        self._on_value, self._on_end = on_value, on_end
        stop = self._stop = threading.Event()
        self._messages = SimpleQueue()
        self._timer.start()
        arguments = (work, self._messages, stop, self._turn)
        threading.Thread(target=_run, args=arguments, name="scndb").start()

    def cancel(self) -> None:
        """Stop at the next yield, and still deliver what was done until then."""
        self._stop.set()

    def abandon(self) -> None:
        """Stop, and deliver nothing more."""
        self._stop.set()
        self._timer.stop()
        self._messages = None

    def _deliver(self) -> None:
        messages = self._messages
        while messages is not None and messages is self._messages and not messages.empty():
            ended, value = messages.get()
            if ended:
                self.abandon()
            (self._on_end if ended else self._on_value)(value)


def _run(
    work: Iterator[Any],
    messages: SimpleQueue[tuple[bool, Any]],
    stop: threading.Event,
    turn: AbstractContextManager,
) -> None:
    failure = None
    try:
        with turn:
            for value in () if stop.is_set() else work:
                messages.put((False, value))
                if stop.is_set() or not threading.main_thread().is_alive():
                    break
    except Exception as error:
        failure = describe(error)
    messages.put((True, failure))
