"""The CDEM explorer: the subbands of the slice on screen, where they lie, and their errors."""

from typing import Any

import numpy as np
import pyqtgraph
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSlider, QWidget

from napari_scndb.display.mosaic import build_mosaic, edge_angles, frequency_plane, subband_errors
from napari_scndb.gui.job import Job
from napari_scndb.gui.mosaic_layer import MosaicLayer
from napari_scndb.gui.score_table import COLOURS
from napari_scndb.gui.slice_plot import still_plot
from napari_scndb.gui.widgets import choice, column, form, pixmap, row, text_label
from napari_scndb.gui.workspace import Workspace
from napari_scndb.methods.method import Step
from napari_scndb.physics.fourier import center_crop
from napari_scndb.physics.subbands import N_DIRECTIONS, N_LEVELS

SOURCES = ("Input", "Reference", "Result", "Result − reference")
_DIAGRAM_SIDE = 150


class SubbandsTab(QWidget):
    """The slider walks the bridge: the input is each step's state, the result its estimate."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.panes = workspace, workspace.panes
        self.canvas: MosaicLayer | None = None
        self.tile = 1
        self._steps: list[Step] = []
        self._traced: tuple[Any, int] | None = None
        self._job, self._active = Job(self), False

        self.source = choice(SOURCES, "The image whose subbands are shown")
        self.step = QSlider(Qt.Orientation.Horizontal, toolTip="Needs a run with 2 or more steps")
        self.step.setPageStep(1)
        self.diagram, self.about_tile, self.about_step = QLabel(), text_label(), text_label()
        self.diagram.setFixedSize(_DIAGRAM_SIDE, _DIAGRAM_SIDE)
        self.chart = still_plot(150, left="error, %")
        middles = [
            ((level + 0.5) * N_DIRECTIONS - 0.5, f"level {level}") for level in range(N_LEVELS)
        ]
        self.chart.getAxis("bottom").setTicks([middles])
        self.chart.setToolTip("Each subband's error: zero-filled in grey, the result in blue")
        places = np.arange(N_LEVELS * N_DIRECTIONS)
        self.bars = {
            name: pyqtgraph.BarGraphItem(
                x=places, height=0 * places, width=width, brush=colour, pen=None
            )
            for (name, colour), width in zip(COLOURS.items(), (0.85, 0.5), strict=True)
        }
        for bars in self.bars.values():
            self.chart.addItem(bars)
        self._marker = self.chart.addLine(x=self.tile, pen="orange")
        fields = form({"Subbands of": self.source.native, "Bridge step": self.step})
        self.setLayout(
            column(fields, self.about_step, row(self.diagram, self.about_tile), self.chart, None)
        )

        self.source.changed.connect(lambda: self._source_changed())
        self.step.valueChanged.connect(lambda: self._refresh())
        workspace.run_changed.connect(self._rebuild)
        workspace.progressed.connect(self._refresh)
        self.panes.index_changed.connect(self._refresh)

    def set_active(self, active: bool) -> None:
        self._active = active
        self._rebuild()

    def _rebuild(self) -> None:
        self._job.abandon()
        self._steps, self._traced = [], None
        if self.canvas:
            self.canvas.remove()
            self.canvas = None
        run = self.workspace.run
        if self._active and run:
            self.step.blockSignals(True)
            self.step.setRange(1, run.result.settings.steps)
            self.step.setEnabled(run.result.settings.steps > 1)
            self.step.blockSignals(False)
            self._source_changed()
            self._select(self.tile)

    def _source_changed(self) -> None:
        self.step.blockSignals(True)
        self.step.setValue(1 if self.source.value == "Input" else self.step.maximum())
        self.step.blockSignals(False)
        self._refresh()

    def _turn(self, images: NDArray) -> NDArray:
        assert self.workspace.scan
        return self.panes.view(self.workspace.scan.turned(images))

    def _refresh(self) -> None:
        run = self.workspace.run
        if not self._active or run is None:
            return
        index, result, turned = self.panes.index, run.result, run.scan.turned
        reference = turned(result.reference.image[index]) if result.reference else None
        zero_filled = turned(self.panes.arrays["zero_filled"][index])
        gauge = np.nan_to_num(zero_filled if reference is None else reference)
        estimate, about = self._estimate(gauge.shape)
        source = self.source.value
        if source == "Input":
            image = self._input()
        elif source == "Result":
            image = estimate
        elif reference is None:
            image, about = None, "This scan has no reference."
        elif source == "Reference":
            image = reference
        else:
            image = None if estimate is None else estimate - reference
        self.about_step.setText(about)
        self._draw(image, gauge)
        self._chart(reference, zero_filled, estimate)

    def _draw(self, image: NDArray | None, gauge: NDArray) -> None:
        mosaic = build_mosaic(gauge if image is None else image, gauge, self._turn)
        if image is None:
            mosaic.pixels[:] = np.nan
        if self.canvas and self.canvas.mosaic.tile_shape != mosaic.tile_shape:
            self.canvas.remove()  # raw data is wider before its crop
            self.canvas = None
        self.canvas = self.canvas or MosaicLayer(self.panes, mosaic, self._labels(), self._select)
        origin = self.panes.annotations.source.replace("\n", ", ")
        self.canvas.show(mosaic, f"Slice {self.panes.index}: {self.source.value} ({origin})")

    def _chart(self, reference: NDArray | None, *compared: NDArray | None) -> None:
        for bars, image in zip(self.bars.values(), compared, strict=True):
            if reference is None or image is None or np.isnan(image).any():
                bars.setOpts(height=np.zeros(N_LEVELS * N_DIRECTIONS))
            else:
                bars.setOpts(height=subband_errors(reference, image))

    def _input(self) -> NDArray | None:
        """The very image whose subbands the network receives at the chosen step."""
        assert self.workspace.scan
        if self.step.value() == 1:
            return self.workspace.scan[self.panes.index].zero_filled
        step = self._traced_step()
        return step.state if step else None

    def _estimate(self, shape: tuple[int, ...]) -> tuple[NDArray | None, str]:
        """The result as of the chosen step, and a line that says what is shown."""
        run, index = self.workspace.run, self.panes.index
        assert run
        number, last = self.step.value(), self.step.maximum()
        if number == last and run.result.finished[index]:
            return run.scan.turned(run.result.image[index]), f"Step {number} of {last}"
        if last == 1:
            return None, "This slice is not reconstructed yet."
        if step := self._traced_step():
            about = f"Step {number} of {last}, t = {step.t}, first sample"
            return center_crop(step.estimate, (shape[0], shape[1])), about
        return None, f"Walking the bridge to step {number}…"

    def _traced_step(self) -> Step | None:
        """The chosen step, once the background walk has come that far."""
        run, index = self.workspace.run, self.panes.index
        assert run
        if self._traced != (run, index):
            self._traced, self._steps = (run, index), []
            self._job.start(run.trace(index), self._stepped, self.workspace.report)
        return self._steps[self.step.value() - 1] if len(self._steps) >= self.step.value() else None

    def _stepped(self, step: Step) -> None:
        self._steps.append(step)
        if len(self._steps) == self.step.value():
            self._refresh()

    def _labels(self) -> list[str]:
        angles = edge_angles(self._turn)
        return [
            f"L{level} D{d} {angle:.0f}°"
            for level in range(N_LEVELS)
            for d, angle in enumerate(angles)
        ]

    def _select(self, tile: int) -> None:
        scan = self.workspace.scan
        assert scan
        self.tile = tile
        rows, columns = scan.turned(self.panes.arrays["result"][0]).shape
        lines = scan.sampling.measured[self.panes.index] if scan.sampling else None
        colours, share = frequency_plane(
            (rows, columns if lines is None else len(lines)), lines, tile
        )
        self.diagram.setPixmap(pixmap(self._turn(colours), _DIAGRAM_SIDE, _DIAGRAM_SIDE))
        sampled = (
            "The mask is unknown." if share is None else f"The mask samples {share:.0%} of it."
        )
        self.about_tile.setText(
            f"{self._labels()[tile]} in k-space.\n{sampled}\n\nClick a tile to pick and enlarge it."
        )
        self._marker.setValue(tile)
