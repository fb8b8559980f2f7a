"""Which step of the slice on screen is on show: the newest while it is sampled, or any later on."""

from collections.abc import Iterator

from qtpy.QtCore import QObject, Qt, QTimer, Signal
from qtpy.QtWidgets import QLabel, QSlider, QWidget

from napari_scndb.display.trace import Trace
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import button, row
from napari_scndb.gui.workspace import Workspace
from napari_scndb.methods.method import Step
from napari_scndb.pipeline.run import BatchStep

_MILLISECONDS_A_PLAY, _MILLISECONDS_A_STEP = 3000, 200


class Playback(QObject):
    """It keeps the steps that the run makes anyway, for the slices on screen and in work."""

    changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.workspace, self.panes = workspace, workspace.panes
        self._traces: dict[int, Trace] = {}
        self._sampled: dict[int, Trace] = {}
        """Those that the run is adding to, one for each of its batches."""
        self._chosen: int | None = None
        """None follows the newest step."""
        self._job, self._player = Job(self, in_turn=True), QTimer(self)
        self._player.timeout.connect(self._play_on)
        # Steps may come faster than they are drawn.
        self._news = QTimer(self, singleShot=True, interval=0)
        self._news.timeout.connect(self.changed)
        workspace.run_changed.connect(self._forget)
        workspace.stepped.connect(self._record)
        self.panes.index_changed.connect(self._slice_changed)

    @property
    def n_steps(self) -> int:
        return self.workspace.result.settings.steps if self.workspace.result else 1

    @property
    def is_playing(self) -> bool:
        return self._player.isActive()

    def trace(self, index: int) -> Trace | None:
        return self._traces.get(index)

    def number(self, index: int) -> int:
        """Of the step on show, from 1; 0 before the first is known."""
        trace = self.trace(index)
        return min(self._chosen or self.n_steps, len(trace.steps)) if trace else 0

    def step(self, index: int) -> Step | None:
        number = self.number(index)
        return self._traces[index].steps[number - 1] if number else None

    def go_to(self, number: int) -> None:
        self._player.stop()
        self._choose(number)

    def play_or_pause(self) -> None:
        if self.is_playing:
            self.go_to(self.number(self.panes.index))
        else:
            self._player.start(max(_MILLISECONDS_A_STEP, _MILLISECONDS_A_PLAY // self.n_steps))
            self._choose(self._chosen or 1)

    def require_steps(self) -> None:
        """Sample the slice on screen again if it was finished out of sight. The seed repeats it."""
        run, index = self.workspace.run, self.panes.index
        trace = self.trace(index)
        # A slice counts as finished a moment before its last steps are handed over.
        is_coming = (
            trace and trace is self._sampled.get(index) and self.workspace.run_job.is_running
        )
        is_known = is_coming or self._job.is_running or (trace and trace.is_complete)
        if run and run.result.finished[index] and not is_known:
            trace = self._begin(index)

            def sample() -> Iterator[Step]:
                yield from run.trace(index)  # a review whose model is gone refuses

            def add(step: Step) -> None:
                trace.steps.append(step)
                self._news.start()

            self._job.start(sample(), add, self.workspace.report)

    def _choose(self, number: int) -> None:
        self._chosen = max(number, 1) if number < self.n_steps else None
        self._news.start()

    def _play_on(self) -> None:
        self._choose(self.number(self.panes.index) + 1)
        if self._chosen is None:
            self._player.stop()

    def _begin(self, index: int) -> Trace:
        assert self.workspace.run
        shown = self.panes.index
        self._sampled = {at: own for at, own in self._sampled.items() if not own.is_complete}
        kept = {at: own for at, own in self._traces.items() if at == shown or at in self._sampled}
        self._traces = kept | {index: Trace(self.workspace.run, index)}
        return self._traces[index]

    def _record(self, made: BatchStep) -> None:
        if made.sample > 0 or made.are_planes:
            return
        if made.number == 1:
            index = self.panes.index if self.panes.index in made.indices else made.indices[0]
            for other in made.indices:
                self._sampled.pop(other, None)
            trace = self._begin(index)
            self._sampled[index] = trace
        for index in self._sampled.keys() & made.indices:
            self._sampled[index].steps.append(made.of_slice(index))
            if index == self.panes.index:
                self._news.start()

    def _slice_changed(self) -> None:
        self._job.abandon()
        self._news.start()

    def _forget(self) -> None:
        self._job.abandon()
        self._traces, self._sampled = {}, {}
        self.go_to(self.n_steps)


class StepControls(QWidget):
    def __init__(self, playback: Playback) -> None:
        super().__init__()
        self.playback = playback
        self.play_button = button("Play", playback.play_or_pause, "Show the steps in turn")
        self.slider = QSlider(Qt.Orientation.Horizontal, minimum=1, pageStep=1)
        self.slider.valueChanged.connect(playback.go_to)
        self.count = QLabel(minimumWidth=95)
        self.setLayout(row(self.play_button, self.slider, self.count))
        playback.changed.connect(self._show)

    def _show(self) -> None:
        playback = self.playback
        number, last = playback.number(playback.panes.index), playback.n_steps
        self.slider.blockSignals(True)
        self.slider.setMaximum(last)
        self.slider.setValue(number)
        self.slider.blockSignals(False)
        self.count.setText(f"Step {number or '–'} of {last}")
        self.play_button.setText("Pause" if playback.is_playing else "Play")
        for widget in (self.play_button, self.slider):
            widget.setEnabled(last > 1)
