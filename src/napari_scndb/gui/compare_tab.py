"""Comparing: kept runs, error maps, flicker, an ROI and the scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QWidget

from napari_scndb.gui.score_table import ScoreTable
from napari_scndb.gui.slice_plot import SlicePlot
from napari_scndb.gui.widgets import button, column, fill_box, form, narrow, row, text_label
from napari_scndb.gui.workspace import Workspace


class CompareTab(QWidget):
    run_picked = Signal(object)
    run_closed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.panes = workspace, workspace.panes
        self.runs = narrow(QComboBox(placeholderText="none yet"))
        self.runs.activated.connect(lambda index: self.run_picked.emit(workspace.runs[index]))
        self.close_button = button("Close", self.run_closed.emit, "Free this run's memory")
        self.error_maps = narrow(QComboBox(placeholderText="needs a reference or samples"))
        self.error_maps.textActivated.connect(workspace.show_error)
        self.table, self.plot, self.caption = (
            ScoreTable(),
            SlicePlot(),
            text_label("color: #9aa0a6"),
        )
        self.plot.clicked.connect(self.panes.go_to)
        self.keys = {
            "F": self.flicker,
            "G": self.show_grid,
            "R": self.toggle_region,
            "W": self.go_to_worst,
            "E": self.next_error_map,
            "T": self.next_run,
        }
        actions = row(
            button("Flicker", self.flicker, "F: swap reference and result"),
            button("Grid", self.show_grid, "G: back to all panes"),
            button("ROI", self.toggle_region, "R: then drag in any pane; again to remove it"),
            button("Worst", self.go_to_worst, "W: the slice with the lowest tissue PSNR"),
        )
        fields = form({"Run (T)": row(self.runs, self.close_button), "Map (E)": self.error_maps})
        self.setLayout(column(fields, actions, self.table, self.plot, self.caption, None))
        self._drawing = False
        self.panes.viewer.mouse_drag_callbacks.append(self._drag)
        workspace.run_changed.connect(self._show_run)
        workspace.progressed.connect(self._show_run)
        workspace.marks_changed.connect(self._show_slice)
        self.panes.index_changed.connect(self._show_slice)

    def release(self) -> None:
        self.panes.viewer.mouse_drag_callbacks.remove(self._drag)

    def flicker(self) -> None:
        """Against the reference or, where there is none, the zero-filled image."""
        if "result" in self.panes.layers and self.panes.alone != "mosaic":
            other = "reference" if "reference" in self.panes.layers else "zero_filled"
            self._switch("result" if self.panes.alone != "result" else other)

    def show_grid(self) -> None:
        if self.panes.alone in self.panes.layers:
            self._switch(None)

    def go_to_worst(self) -> None:
        result = self.workspace.result
        if result and (worst := result.worst_slice()) is not None:
            self.panes.go_to(worst)

    def next_error_map(self) -> None:
        if names := self.workspace.error_maps:
            self.workspace.show_error(
                names[(names.index(self.workspace.error_map) + 1) % len(names)]
            )
            self._show_run()

    def next_run(self) -> None:
        if runs := self.workspace.runs:
            current = runs.index(self.workspace.run) if self.workspace.run in runs else -1
            self.run_picked.emit(runs[(current + 1) % len(runs)])

    def toggle_region(self) -> None:
        self._drawing = not self._drawing and self.workspace.region is None
        self.workspace.set_marks(None, self.workspace.points)
        self.workspace.said.emit("Drag in any pane to draw the ROI." * self._drawing)

    def _switch(self, role: str | None) -> None:
        """Keep the same part of the anatomy in view as the panes change size."""
        viewer = self.panes.viewer
        camera, before = viewer.scene.camera, min(viewer.canvas.viewbox_size(viewer.layers))
        center, zoom = camera.center, camera.zoom
        self.panes.show_only(role)
        camera.center = center
        camera.zoom = zoom * min(viewer.canvas.viewbox_size(viewer.layers)) / before

    def _drag(self, viewer: Any, event: Any) -> Iterator[None]:
        wanted = self._drawing or "Shift" in event.modifiers
        if (
            event.button != 1
            or not wanted
            or self.workspace.scan is None
            or self.panes.alone == "mosaic"
        ):
            return
        self._drawing, start = False, self.panes.pixel_at(event.position)
        self.workspace.said.emit("")
        event.handled = True
        yield
        while event.type == "mouse_move":
            corners = np.clip(
                [start, self.panes.pixel_at(event.position)], 0, np.array(self.panes.shape[1:]) - 1
            )
            (top, left), (bottom, right) = np.sort(corners, axis=0).tolist()
            self.workspace.set_marks(
                (slice(top, bottom + 1), slice(left, right + 1)), self.workspace.points
            )
            event.handled = True
            yield

    def showEvent(self, event: Any) -> None:
        self._show_run()

    def _show_run(self) -> None:
        if not self.isVisible():
            return
        workspace, result = self.workspace, self.workspace.result
        names = [
            f"{place}: {run.result.short_name()}" for place, run in enumerate(workspace.runs, 1)
        ]
        is_kept = workspace.run in workspace.runs
        fill_box(
            self.runs,
            names,
            workspace.runs.index(workspace.run) if workspace.run and is_kept else -1,
        )
        self.close_button.setEnabled(is_kept)
        maps = workspace.error_maps
        fill_box(self.error_maps, maps, maps.index(workspace.error_map) if maps else -1)
        partly = result and result.finished.any() and not result.finished.all()
        title = f"{result.finished.sum()} slices" if result and partly else "Volume"
        self.table.name_method(result.method if result else "SC-NDB")
        self.table.fill("volume", title, result.metrics if result else None)
        self.caption.setText(result.caption() if result else "")
        self.plot.show_result(result)
        self._show_slice()

    def _show_slice(self) -> None:
        if not self.isVisible():
            return
        result, index, region = self.workspace.result, self.panes.index, self.workspace.region
        self.table.fill("slice", f"Slice {index}", result.slice_metrics(index) if result else None)
        self.table.fill(
            "region", "ROI", result.region_metrics(index, region) if result and region else None
        )
        self.plot.marker.setValue(index)
