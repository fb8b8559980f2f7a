"""All kept runs in one table, and the ticked ones side by side."""

import html
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QHeaderView, QTreeWidget, QTreeWidgetItem, QWidget

from napari_scndb.data.captions import caption_of
from napari_scndb.data.result import Metrics, Result
from napari_scndb.display.answer import CURVES, Curve
from napari_scndb.display.comparison import Comparison, cells_of
from napari_scndb.display.error_maps import map_for
from napari_scndb.display.row_names import RowNames
from napari_scndb.gui.bench.outside_button import OutsideButton
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common import run_panes
from napari_scndb.gui.common.exporting import Exporter
from napari_scndb.gui.common.widgets import button, column, narrow, row, text_label
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io.tables import write_table
from napari_scndb.pipeline.rows import COLUMNS, Row, scored_row
from napari_scndb.pipeline.run import Run
from napari_scndb.review.exports import FIGURE_SUFFIXES

MOST_SHOWN = 6
_FIGURES = {
    "Rate": Curve("true_acceleration", "True rate", "{:.2f}"),
    "PSNR": CURVES["psnr"],
    "SSIM": CURVES["ssim"],
}
_SCOPES = ("This slice", "The ROI", "The volume")


class RunItem(QTreeWidgetItem):
    """Sorts by its numbers, not by their text."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, self.keys = run, [0.0] * (1 + len(_FIGURES))

    def __lt__(self, other: Any) -> bool:
        place = self.treeWidget().sortColumn()
        return self.keys[place] < other.keys[place]


class RunsPage(QWidget):
    def __init__(self, workspace: Workspace, run_tab: RunTab) -> None:
        super().__init__()
        self.workspace, self.panes = workspace, workspace.panes
        self.items: dict[Run, RunItem] = {}
        self.table = QTreeWidget(rootIsDecorated=False, sortingEnabled=True, minimumHeight=120)
        self.table.setHeaderLabels(["Run", *_FIGURES])
        self.table.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.table.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        header = self.table.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.scope = narrow(QComboBox(toolTip="Where the tissue scores are taken"))
        self.scope.addItems(_SCOPES)
        self.with_errors = QCheckBox("Error maps", checked=True)
        self.outside_button, self._export = (
            OutsideButton(workspace, run_tab),
            Exporter(self, workspace),
        )
        self.figure_button = button("Figure…", self._save_figure, "The ticked runs, on this slice")
        self.table_button = button("Table…", self._save_table, "All runs, as they are listed")
        hint = text_label("color: #9aa0a6")
        hint.setText(f"Keep runs, or open them from a sweep. Tick up to {MOST_SHOWN} to see them.")
        actions = row(self.outside_button, self.figure_button, self.table_button)
        self.setLayout(column(row(self.scope, self.with_errors), self.table, actions, hint))

        self.table.itemChanged.connect(self._ticked)
        self.with_errors.toggled.connect(lambda: workspace.rearrange())
        self.scope.currentIndexChanged.connect(lambda: self._fill())
        for signal in (workspace.progressed, workspace.marks_changed, self.panes.index_changed):
            signal.connect(self._fill)
        self.panes.arranged.connect(self._fill)

    @property
    def shown(self) -> list[Run]:
        ticked = [
            r for r, item in self.items.items() if item.checkState(0) == Qt.CheckState.Checked
        ]
        return [run for run in self.workspace.runs if run in ticked]

    def layout_panes(self) -> dict[str, Pane] | None:
        """The reference and the runs, then their input, if they share one, and their errors."""
        self._list_runs()
        workspace, runs = self.workspace, self.shown
        if not runs:
            return None
        workspace.companions, first = runs, runs[0]
        volume, reference = first.result.volume, first.result.reference
        upper = {"reference": run_panes.reference_pane(reference)} if reference else {}
        lower = {"zero_filled": run_panes.waiting_pane("Masks differ", volume)}
        if all(run.scan.is_same(first.scan) for run in runs):
            pixels = run_panes.input_slices(first.scan)
            lower["zero_filled"] = run_panes.input_pane(first.scan, pixels, first.result)
        for run in runs:
            number, result = workspace.runs.index(run) + 1, run.result
            error = run_panes.error_pane(result, map_for(result, workspace.error_map))
            for panes, role, pane in (
                (upper, "run", run_panes.result_pane(result)),
                (lower, "error", error),
            ):
                panes[f"{role} {number}"] = replace(pane, name=f"{number}: {pane.name}")
        if not (reference and self.with_errors.isChecked()):
            return upper
        return upper | {
            role: replace(pane, starts_row=role == "zero_filled") for role, pane in lower.items()
        }

    def showEvent(self, event: Any) -> None:
        self._fill()

    def _list_runs(self) -> None:
        """A new run is ticked while there is room."""
        self.table.blockSignals(True)
        for run in self.items.keys() - set(self.workspace.runs):
            self.table.takeTopLevelItem(self.table.indexOfTopLevelItem(self.items.pop(run)))
        for run in self.workspace.runs:
            if run not in self.items:
                item, states = RunItem(run), (Qt.CheckState.Unchecked, Qt.CheckState.Checked)
                item.setCheckState(0, states[len(self.shown) < MOST_SHOWN])
                self.items[run] = item
                self.table.addTopLevelItem(item)
        self.table.blockSignals(False)

    def _fill(self) -> None:
        if not self.isVisible():
            return
        if self.items.keys() != set(self.workspace.runs):
            self._list_runs()
            self.workspace.rearrange()
        runs = self.workspace.runs
        rows = [self._row(run.result, self.scope.currentText()) for run in runs]
        names = RowNames(rows)
        self.table.blockSignals(True)
        for number, (run, own) in enumerate(zip(runs, rows, strict=True), 1):
            item, values = self.items[run], [figure.value(own) for figure in _FIGURES.values()]
            item.keys = [number, *(-math.inf if math.isnan(value) else value for value in values)]
            texts = [f"{number}: {names.method(own)}\n{names.mask(own)}"]
            for place, text in enumerate(texts + [f.text(own) for f in _FIGURES.values()]):
                item.setText(place, text)
            item.setToolTip(0, f"<p>{html.escape(caption_of(run.result))}</p>")
        self.table.blockSignals(False)
        is_ready = self.shown and all(run.result.finished[self.panes.index] for run in self.shown)
        has_reference = all(run.result.reference for run in self.shown)
        self.figure_button.setEnabled(bool(is_ready and has_reference))
        self.table_button.setEnabled(bool(runs))

    def _row(self, result: Result, scope: str) -> Row:
        """Unfinished runs get no scores for the volume, as theirs would cover other slices."""
        index, region = self.panes.index, self.workspace.region
        metrics: Metrics | None = result.slice_metrics(index)
        if scope == "The ROI":
            metrics = result.region_metrics(index, region) if region else None
        elif scope == "The volume":
            return scored_row(result, result.metrics if result.finished.all() else None)
        return scored_row(result, metrics) | {"slices": 1}

    def _ticked(self, item: RunItem) -> None:
        if len(self.shown) > MOST_SHOWN:
            item.setCheckState(0, Qt.CheckState.Unchecked)
            self.workspace.failed.emit(f"The panes have room for {MOST_SHOWN} runs.")
        self.workspace.rearrange()

    def _inputs(self) -> list[Path]:
        return [file for run in self.workspace.runs for file in run.result.input_files]

    def _save_figure(self) -> None:
        index, results = self.panes.index, [run.result for run in self.shown]
        rows = [self._row(r, _SCOPES[0]) | {"image": r.image[index]} for r in results]
        reference, view = results[0].reference, (self.workspace.region, self.workspace.window)
        assert reference
        figure = Comparison(reference, index, cells_of(rows, lambda row: row["image"]), *view)
        self._export(
            FIGURE_SUFFIXES, self._inputs(), lambda to: figure.figure().savefig(to, dpi=300)
        )

    def _save_table(self) -> None:
        scope = self.scope.currentText()
        where = {"scored": scope if scope == _SCOPES[2] else f"{scope}: {self.panes.index + 1}"}
        listed = map(self.table.topLevelItem, range(self.table.topLevelItemCount()))
        rows = [self._row(item.run.result, scope) | where for item in listed]
        columns = ["title", "scored", *(name for name in COLUMNS if name in rows[0])]
        self._export((".csv",), self._inputs(), lambda to: write_table(to, columns, rows))
