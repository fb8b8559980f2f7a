"""Computes the slow panes' slices in the background, nearest to the screen first."""

from collections.abc import Callable, Iterator

from napari_scndb.display.slices import Slices
from napari_scndb.gui.canvas.state import PaneState
from napari_scndb.gui.common.job import Job

Wanted = tuple[Slices, int]


class Fetcher:
    def __init__(
        self,
        panes: PaneState,
        on_fetched: Callable[[Slices, int], object],
        on_failure: Callable[[str], object],
    ) -> None:
        self._on_fetched, self._on_failure = on_fetched, on_failure
        self._panes, self.job = panes, Job(panes)
        self.tried: set[Wanted] = set()
        """Slices that could not be had yet."""

    def go_on(self, failure: str | None = None) -> None:
        if failure:
            self._on_failure(failure)
        elif not self.job.is_running and self._pending():
            self.job.start(self._work(), lambda item: self._on_fetched(*item), self.go_on)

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
