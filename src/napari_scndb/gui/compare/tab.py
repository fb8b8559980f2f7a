"""Comparing: kept runs, error maps, flicker, measurements and the scores."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QWidget

from napari_scndb.data.captions import short_name
from napari_scndb.display.listing import input_title
from napari_scndb.display.measures import Shape
from napari_scndb.gui.common.widgets import button, column, fill_box, form, narrow, row
from napari_scndb.gui.compare.score_table import ScoreTable
from napari_scndb.gui.compare.slice_plot import SlicePlot
from napari_scndb.gui.workspace import Workspace


class CompareTab(QWidget):
    run_picked = Signal(object)
    run_closed = Signal()

    def __init__(
        self, workspace: Workspace, measure: Callable[[Shape], None], outlines: QWidget
    ) -> None:
        super().__init__()
        self.workspace, self.panes = workspace, workspace.panes
        self.runs = narrow(QComboBox(placeholderText="none kept yet"))
        self.runs.activated.connect(lambda index: self.run_picked.emit(workspace.runs[index]))
        self.close_button = button("Close", self.run_closed.emit, "Free this run's memory")
        self.error_maps = narrow(QComboBox())
        self.error_maps.textActivated.connect(workspace.show_error)
        self.table, self.plot = ScoreTable(), SlicePlot()
        self.plot.clicked.connect(self.panes.go_to)
        self.keys = {
            "F": self.flicker,
            "G": self.show_grid,
            "W": self.go_to_worst,
            "E": self.next_error_map,
            "T": self.next_run,
        }
        views = row(
            button("Flicker", self.flicker, "F: swap reference and result"),
            button("Grid", self.show_grid, "G: back to all panes"),
            button("Worst slice", self.go_to_worst, "W: the slice with the lowest tissue PSNR"),
        )
        measures = row(
            button("ROI", lambda: measure("rectangle"), "R: then drag in any pane"),
            button("Ruler", lambda: measure("ruler"), "D: then drag in any pane"),
            button("Reset window", self.panes.reset_window, "H: undo the right-drags"),
        )
        fields = form({"Run (T)": row(self.runs, self.close_button), "Map (E)": self.error_maps})
        self.setLayout(column(fields, views, measures, outlines, self.table, self.plot, None))
        workspace.run_changed.connect(self._show_run)
        self.panes.arranged.connect(self._show_run)
        workspace.progressed.connect(self._show_run)
        workspace.marks_changed.connect(self._show_slice)
        self.panes.index_changed.connect(self._show_slice)

    def flicker(self) -> None:
        """Against the reference or, where there is none, the zero-filled image."""
        if "result" in self.panes.layers:
            other = "reference" if "reference" in self.panes.layers else "zero_filled"
            self.panes.show_only("result" if self.panes.alone != "result" else other)

    def show_grid(self) -> None:
        self.panes.show_only(None)

    def go_to_worst(self) -> None:
        result = self.workspace.result
        if result and (worst := result.worst_slice()) is not None:
            self.panes.go_to(worst)

    def next_error_map(self) -> None:
        if names := self.workspace.error_maps:
            self.workspace.show_error(
                names[(names.index(self.workspace.error_map) + 1) % len(names)]
            )

    def next_run(self) -> None:
        if runs := self.workspace.runs:
            current = runs.index(self.workspace.run) if self.workspace.run in runs else -1
            self.run_picked.emit(runs[(current + 1) % len(runs)])

    def showEvent(self, event: Any) -> None:
        self._show_run()

    def _show_run(self) -> None:
        if not self.isVisible():
            return
        workspace, result = self.workspace, self.workspace.result
        names = [
            f"{place}: {short_name(run.result)}" for place, run in enumerate(workspace.runs, 1)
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
        title = (
            f"{result.finished.sum()} of {len(result.finished)}" if result and partly else "Volume"
        )
        if result:
            self.table.name_rows(input_title(result.volume), result.method)
        self.table.fill("volume", title, result.metrics if result else None)
        self.plot.show_result(result)
        self._show_slice()

    def _show_slice(self) -> None:
        if not self.isVisible():
            return
        result, index, region = self.workspace.result, self.panes.index, self.workspace.region
        self.table.fill(
            "slice", f"Slice {index + 1}", result.slice_metrics(index) if result else None
        )
        self.table.fill(
            "region", "ROI", result.region_metrics(index, region) if result and region else None
        )
        self.plot.marker.setValue(index + 1)
