"""The CDEM explorer: the subbands of the slice on screen, and the bridge's steps."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QSlider, QWidget

from napari_scndb.data.captions import caption_of
from napari_scndb.display.mosaic import N_SUBBANDS
from napari_scndb.display.mosaic_export import draw_mosaic, save_arrays
from napari_scndb.display.slices import Slices
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.exporting import Exporter
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.run_panes import pane_name, stamp_of
from napari_scndb.gui.common.widgets import button, choice, column, form, row, text_label
from napari_scndb.gui.subbands.details import SubbandDetails
from napari_scndb.gui.subbands.mosaics import SOURCES, BridgeMosaic, Mosaic, SubbandMosaic
from napari_scndb.gui.workspace import Workspace
from napari_scndb.methods.method import Step
from napari_scndb.pipeline.run import Run
from napari_scndb.review.exports import FIGURE_SUFFIXES

BRIDGE = "Each step's estimate"
_ROLE = "mosaic"
_CLICK_PIXELS = 4


class SubbandsTab(QWidget):
    """The slider walks the bridge: the input is each step's state, the result its estimate."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.panes = workspace, workspace.panes
        self.mosaic: Mosaic | None = None
        self._traced: tuple[Run, int, list[Step]] | None = None
        self._is_enlarged = False
        self._trace_job = Job(self, in_turn=True)

        sources = [(f"Subbands of {name.lower()}", name) for name in SOURCES]
        self.source = choice([*sources, (BRIDGE, BRIDGE)], "What the picture shows")
        self.step = QSlider(Qt.Orientation.Horizontal, minimum=1, maximum=1, pageStep=1)
        self.step.setToolTip("Needs a run with 2 or more steps")
        self.about_step, self.details = text_label(), SubbandDetails()
        self.figure_button = button("Figure…", lambda: self._export(FIGURE_SUFFIXES))
        self.arrays_button = button("Arrays…", lambda: self._export((".npz",)), "For NumPy")
        fields = form({"Show": self.source.native, "Bridge step": self.step})
        exports = row(self.figure_button, self.arrays_button)
        self.setLayout(column(fields, self.about_step, self.details, exports, None))

        # Details and the walk along the bridge wait until the scrolling pauses.
        self._pause = QTimer(self, singleShot=True, interval=150)
        self._pause.timeout.connect(self._catch_up)
        self.source.changed.connect(lambda: self._source_changed())
        self.step.valueChanged.connect(lambda: workspace.rearrange())
        workspace.run_changed.connect(self._run_changed)
        for signal in (workspace.progressed, self.panes.index_changed, self.panes.arranged):
            signal.connect(self._wait_for_pause)
        self.panes.viewer.mouse_drag_callbacks.append(self._click)

    def release(self) -> None:
        self.panes.viewer.mouse_drag_callbacks.remove(self._click)

    def layout_panes(self) -> dict[str, Pane] | None:
        if not (run := self.workspace.run):
            return None
        mosaic = self.mosaic = self._mosaic_of(run)
        shape, result = (len(run.scan), *mosaic.tiling.shape), run.result
        pane = Pane(
            pane_name(mosaic.name, result.volume),
            Slices(shape, mosaic.pixels, slow=not mosaic.needs_trace),
            mosaic.limits,
            mosaic.limits and "gray",
            stamp_of(result),
            is_anatomy=False,
            is_turned=True,
            captions=mosaic.tiling.caption_places,
        )
        return {_ROLE: pane}

    def _mosaic_of(self, run: Run) -> Mosaic:
        if self.source.value == BRIDGE:
            return BridgeMosaic(run, self._steps_of)
        return SubbandMosaic(run, self._steps_of, self.source.value, self.step.value())

    def _steps_of(self, index: int) -> list[Step]:
        traced = self._traced
        return traced[2] if traced and traced[:2] == (self.workspace.run, index) else []

    def _run_changed(self) -> None:
        self._trace_job.abandon()
        self.mosaic = self._traced = None
        result = self.workspace.result
        self._set_step(result.settings.steps if result else 1)

    def _source_changed(self) -> None:
        self._set_step(self.step.maximum())
        self.workspace.rearrange()

    def _set_step(self, last: int) -> None:
        self.step.blockSignals(True)
        self.step.setMaximum(last)
        self.step.setValue(1 if self.source.value == "Input" else last)
        self.step.blockSignals(False)
        self.step.setEnabled(last > 1 and self.source.value != BRIDGE)

    def _wait_for_pause(self) -> None:
        if _ROLE in self.panes.shown:
            self._pause.start()
        else:
            self._trace_job.abandon()
            self.mosaic, self._traced, self._is_enlarged = None, None, False

    def _catch_up(self) -> None:
        mosaic, index = self.mosaic, self.panes.index
        if mosaic is None:
            return
        run, number, last = mosaic.run, self.step.value(), self.step.maximum()
        is_traced = self._traced is not None and self._traced[:2] == (run, index)
        if (mosaic.needs_trace or number < last) and not is_traced:
            self._traced = (run, index, [])
            self._trace_job.start(run.trace(index), self._stepped, self.workspace.report)
        if isinstance(mosaic, SubbandMosaic):
            self.details.show_slice(mosaic, index)
            lacks = mosaic.source not in ("Input", "Result") and not run.result.reference
            about = "This scan has no reference" if lacks else f"Step {number} of {last}"
        else:
            about = f"The first sample: {len(self._steps_of(index))} of {last} steps"
        self.details.setVisible(isinstance(mosaic, SubbandMosaic))
        self.about_step.setText(f"{about}. Click a tile to enlarge it.")

    def _stepped(self, step: Step) -> None:
        assert self._traced
        self._traced[2].append(step)
        if self.mosaic and self.mosaic.needs_trace:
            self.workspace.rearrange()
        self._catch_up()

    def _click(self, viewer: Any, event: Any) -> Iterator[None]:
        """A click enlarges a tile and picks it; the next goes back."""
        if not self.mosaic or event.button != 1 or self.panes.user_is_drawing:
            return
        tiling, start = self.mosaic.tiling, np.array(event.pos)
        tile = tiling.tile_at(self.panes.layers[_ROLE].world_to_data(event.position)[1:])
        yield
        while event.type == "mouse_move":
            yield
        if not self.mosaic or np.abs(np.array(event.pos) - start).max() > _CLICK_PIXELS:
            return  # a drag pans instead
        self._is_enlarged = not self._is_enlarged
        if not self._is_enlarged:
            self.panes.fit()
            return
        size = np.array(tiling.tile_shape)
        self.panes.zoom_to(_ROLE, tiling.corners[tile] + size / 2, 1.3 * size)
        if isinstance(self.mosaic, SubbandMosaic) and tile < N_SUBBANDS:
            self.details.tile = tile
            self._catch_up()

    def _export(self, suffixes: tuple[str, ...]) -> None:
        mosaic, index, workspace = self.mosaic, self.panes.index, self.workspace
        pixels = mosaic.pixels(index) if mosaic else None
        if mosaic is None or pixels is None or np.isnan(pixels).any():
            workspace.failed.emit("There is no finished picture to export yet.")
            return
        # Taken now: the slice on screen may change while the file is written.
        arrays, limits, result = (
            mosaic.arrays(index),
            mosaic.limits or workspace.window,
            mosaic.result,
        )
        step = f", step {mosaic.step}" if isinstance(mosaic, SubbandMosaic) else ""

        def write(draft: Path) -> None:
            if draft.suffix.lower() == ".npz":
                save_arrays(draft, result, index, arrays)
            else:
                _, dy, dx = mosaic.view.spacing
                caption = f"{mosaic.name}{step}. Slice {index + 1}. {caption_of(result)}"
                draw_mosaic(mosaic.tiling, pixels, limits, dy / dx, caption).savefig(draft, dpi=300)

        Exporter(self, workspace)(suffixes, result.input_files, write)
