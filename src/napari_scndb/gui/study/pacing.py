"""Tells a reader's answer from a held key, a double tap, and a tap on an unseen image."""

import time
from typing import Any

from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QWidget

LOOK_SECONDS = 0.7
"""How long a trial is on screen before it takes an answer."""
PAUSE_SECONDS = 0.25
"""How long a key or a button rests before it counts again."""


class Pacing(QObject):
    """Some desktops send a held key as separate taps, so Qt's flag for repeats is not enough."""

    def __init__(self, panel: QWidget) -> None:
        super().__init__(panel)
        self._shown_at: float | None = None
        self._chosen: tuple[object, float] = (None, 0)
        self._released: tuple[int, float] = (0, 0)
        self._is_bounce = False

    def watch_keys(self) -> None:
        """Call it once the panel has a window."""
        if handle := self.parent().window().windowHandle():
            handle.installEventFilter(self)

    def eventFilter(self, window: QObject, event: Any) -> bool:
        if event.type() in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyRelease):
            # The desktop's own clock, since events may have waited while an image was drawn.
            key, at = event.key(), event.timestamp() / 1000 or time.monotonic()
            if event.type() == QEvent.Type.KeyRelease:
                self._released, self._is_bounce = (key, at), False
            else:
                last_key, last_at = self._released
                self._is_bounce = key == last_key and 0 <= at - last_at < PAUSE_SECONDS
        return False

    def trial_changed(self) -> None:
        self._shown_at = None

    def trial_drawn(self) -> None:
        self._shown_at = self._shown_at or time.monotonic()

    @property
    def has_looked(self) -> bool:
        return self._shown_at is not None and time.monotonic() - self._shown_at >= LOOK_SECONDS

    def allows(self, choice: object) -> bool:
        """Ask once for each press, since a refused one counts as a press too."""
        (last, last_at), now = self._chosen, time.monotonic()
        self._chosen = choice, now
        is_double = choice == last and now - last_at < PAUSE_SECONDS
        return self.has_looked and not (is_double or self._is_bounce)
