"""Watching a slice being sampled, and playing its steps back with their scores."""

import math
from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from napari_scndb.display.explanations import about_steps
from napari_scndb.display.mosaic import Tiling
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.picture_export import Picture, PictureExport
from napari_scndb.gui.common.plots import COLOURS, still_plot
from napari_scndb.gui.common.widgets import Message, column
from napari_scndb.gui.steps.panes import StepPanes
from napari_scndb.gui.steps.playback import Playback, StepControls
from napari_scndb.gui.workspace import Workspace

_STEPS_IN_A_FIGURE = 6


class StepsTab(QWidget):
    def __init__(self, workspace: Workspace, playback: Playback) -> None:
        super().__init__()
        self.workspace, self.panes, self.playback = workspace, workspace.panes, playback
        self._shown: StepPanes | None = None
        self.about, self.controls = Message(), StepControls(playback)
        self.plot = still_plot(150, left="tissue, dB")
        self.plot.setToolTip("Each step's estimate in blue, the input in grey. Click for a step.")
        colour = COLOURS["reconstruction"]
        self.curve = self.plot.plot(pen=colour, symbol="o", symbolSize=5, symbolBrush=colour)
        self._input_score = self.plot.plot(pen=pyqtgraph.mkPen(COLOURS["zero_filled"], dash=(2, 3)))
        self._marker = self.plot.addLine(x=1, pen="orange")
        self.plot.scene().sigMouseClicked.connect(self._clicked)
        self.exports = PictureExport(workspace, self._picture)
        self.setLayout(column(self.about, self.controls, self.plot, self.exports, None))

        # A finished slice is sampled again only once the scrolling pauses.
        self._pause = QTimer(self, singleShot=True, interval=150)
        self._pause.timeout.connect(self._catch_up)
        for signal in (workspace.progressed, self.panes.index_changed, self.panes.arranged):
            signal.connect(self._wait_for_pause)
        playback.changed.connect(self._show_step)

    def layout_panes(self) -> dict[str, Pane] | None:
        run = self.workspace.run
        self.about.show_text(about_steps(run) if run else "")
        self._shown = StepPanes(run, self.playback) if run and not run.planes else None
        if self._shown is None:
            return None
        return self._shown.by_role(self.workspace.usual_panes()["zero_filled"])

    def _wait_for_pause(self) -> None:
        if "state" in self.panes.shown:
            self._pause.start()
        else:
            self._shown = None

    def _catch_up(self) -> None:
        if self._shown:
            self.playback.require_steps()
            self._show_scores()

    def _show_step(self) -> None:
        if self._shown:
            for stack in self._shown.changing:
                stack.forget()
            self.panes.refresh(self.panes.index)
            self._show_scores()

    def _show_scores(self) -> None:
        assert self._shown
        result, index, last = self._shown.result, self.panes.index, self.playback.n_steps
        trace, metrics = self.playback.trace(index), result.slice_metrics(index)
        scores = trace.scores if trace and np.isfinite(trace.scores).any() else []
        before = metrics and metrics.zero_filled.tissue_psnr
        self.plot.setVisible(result.reference is not None)
        self.curve.setData(np.arange(len(scores)) + 1, scores, connect="finite")
        self._input_score.setData(*(([0.5, last + 0.5], [before] * 2) if before else ([], [])))
        self.plot.setXRange(0.5, last + 0.5, padding=0)
        self.plot.getAxis("bottom").setTickSpacing(levels=[(math.ceil(last / 10), 0)])
        self._marker.setValue(self.playback.number(index))

    def _clicked(self, event: Any) -> None:
        self.playback.go_to(round(self.plot.getViewBox().mapSceneToView(event.scenePos()).x()))

    def _picture(self) -> Picture | None:
        """The states of evenly spread steps, and their estimates below."""
        trace = self.playback.trace(self.panes.index)
        if not (trace and trace.is_complete):
            return None
        count = min(_STEPS_IN_A_FIGURE, len(trace.steps))
        chosen = np.rint(np.linspace(0, len(trace.steps) - 1, count)).astype(int)
        steps, scores = [trace.steps[at] for at in chosen], [trace.scores[at] for at in chosen]
        captions = [f"State, t = {step.t}" for step in steps]
        captions += [
            "Estimate" if math.isnan(psnr) else f"Estimate, {psnr:.1f} dB" for psnr in scores
        ]
        images = [step.state for step in steps] + [step.estimate for step in steps]
        tiles = self.panes.view(trace.run.scan.to_volume_frame(np.array(images)))
        tiling = Tiling([divmod(at, count) for at in range(len(tiles))], tiles.shape[1:], captions)
        window = self.workspace.window
        pixels = tiling.picture(tiles, ground=window[0])
        return Picture("The steps of the first sample", tiling, pixels, window, trace.arrays())
