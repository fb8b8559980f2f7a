"""Computes the slow panes' slices in the background, nearest to the screen first."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from napari_scndb.display.slices import Slices
from napari_scndb.gui.common.job import Job

if TYPE_CHECKING:
    from napari_scndb.gui.canvas.panes import Panes

Wanted = tuple[Slices, int]


class Fetcher:
    def __init__(self, panes: "Panes") -> None:
        self._panes, self.job = panes, Job(panes)
        self.tried: set[Wanted] = set()
        """Slices that could not be had yet."""

    def go_on(self, failure: str | None = None) -> None:
        if failure:
            self._panes.failed.emit(failure)
        elif not self.job.is_running and self._pending():
            self.job.start(self._work(), self._show, self.go_on)

    def _pending(self) -> list[Wanted]:
        stacks = (pane.pixels for pane in list(self._panes.shown.values()))
        slow = [stack for stack in stacks if isinstance(stack, Slices) and stack.slow]
        wanted = [(stack, index) for stack in slow for index in stack.missing(self._panes.index)]
        return [item for item in wanted if item not in self.tried]

    def _work(self) -> Iterator[Wanted]:
        while pending := self._pending():
            stack, index = min(pending, key=lambda item: abs(item[1] - self._panes.index))
            tried = self.tried
            stack.fetch(index)
            if index in stack.missing(index):
                tried.add((stack, index))
            else:
                yield stack, index

    def _show(self, item: Wanted) -> None:
        panes = self._panes
        for role, pane in panes.shown.items():
            if pane.pixels is item[0] and item[1] == panes.index:
                panes.layers[role].refresh(extent=False)
                panes.annotate()
