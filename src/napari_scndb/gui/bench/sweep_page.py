"""Running a sweep, reading its answer, and exporting it."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QMenu, QProgressBar, QPushButton, QWidget

from napari_scndb import __version__
from napari_scndb.display.answer import CURVES, answers, finished
from napari_scndb.display.sweep_report import SweepReport, failures
from napari_scndb.errors import InputError
from napari_scndb.gui.bench.sweep_form import SweepForm
from napari_scndb.gui.bench.sweep_plot import SweepPlot
from napari_scndb.gui.common.exporting import Exporter
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import button, column, narrow, row, text_label
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io.tables import write_table
from napari_scndb.pipeline.rows import Row
from napari_scndb.pipeline.sweep import Sweep
from napari_scndb.pipeline.sweep_folder import TABLE_COLUMNS, SweepFolder
from napari_scndb.review.exports import FIGURE_SUFFIXES

_KEPT_SWEEPS = 20
_EXPORTS = {"Report…": (".html",), "Figure…": FIGURE_SUFFIXES, "Table…": (".csv",)}


def sweeps_folder() -> Path:
    return user_cache_path("napari-scndb") / "sweeps"


def cached_folder(sweep: Sweep) -> SweepFolder:
    """The same for the same scan and lesions, so that a sweep goes on after napari has closed."""
    name = hashlib.sha256(json.dumps([__version__, sweep.identity]).encode()).hexdigest()[:16]
    folder = sweep.folder_at(sweeps_folder() / name)
    folder.path.touch()
    by_age = sorted(sweeps_folder().glob("[0-9a-f]" * 16), key=lambda path: -path.stat().st_mtime)
    for path in by_age[_KEPT_SWEEPS:]:
        shutil.rmtree(path, ignore_errors=True)
    return folder


class SweepPage(QWidget):
    run_picked = Signal(object)

    def __init__(self, workspace: Workspace, run_tab: RunTab) -> None:
        super().__init__()
        self.workspace, self.job = workspace, Job(self, in_turn=True)
        self.rows: list[Row] = []
        self._scan = (workspace.volume, workspace.reference)
        self._work: tuple[Sweep, SweepFolder] | None = None
        self.form, self.plot, self.answer = SweepForm(run_tab), SweepPlot(), text_label()
        self.start_button = button("Sweep", self._start_or_cancel, "Finished settings are kept")
        self.export_button, self._export = QPushButton("Export"), Exporter(self, workspace)
        self.export_button.setMenu(QMenu(self))
        for label, suffixes in _EXPORTS.items():
            self.export_button.menu().addAction(label, partial(self._save, suffixes))
        self.curve = narrow(QComboBox(toolTip="Plotted against the true rate and the scan time"))
        for name, curve in CURVES.items():
            self.curve.addItem(curve.title, name)
        self.progress = QProgressBar(format="%v of %m settings", maximumHeight=16)
        actions = row(self.start_button, self.curve, self.export_button)
        self.setLayout(column(self.form, actions, self.progress, self.plot, self.answer, None))

        self.plot.picked.connect(self._open)
        self.curve.currentIndexChanged.connect(lambda: self._show())
        self.form.threshold_changed.connect(self._show)
        workspace.run_changed.connect(self._run_changed)
        self._show()

    def layout_panes(self) -> None:
        """The usual ones."""

    def _start_or_cancel(self) -> None:
        if self.job.is_running:
            self.job.cancel()
            return
        volume, most_slices = self.workspace.volume, self.form.slices.value()
        assert volume
        reference = self.workspace.reference if volume.source == "undersampled" else None
        try:
            settings = self.form.settings(volume)
        except InputError as error:
            self.workspace.failed.emit(str(error))
            return

        def work() -> Iterator[tuple[Sweep, SweepFolder] | Row | None]:
            sweep = Sweep(volume, settings, reference, most_slices)
            folder = cached_folder(sweep)
            yield sweep, folder
            yield from sweep.run(folder)

        self.rows, self._work = [], None
        self.workspace.said.emit("")
        self.job.start(work(), self._advanced, self._ended)
        self._show()

    def _advanced(self, news: tuple[Sweep, SweepFolder] | Row | None) -> None:
        if isinstance(news, tuple):
            self._work = news
        elif news:
            self.rows.append(news)
        if news:
            self._show()

    def _ended(self, failure: str | None) -> None:
        self._show()
        self.workspace.report(failure or "\n".join(failures(self.rows)[:1]))

    def _run_changed(self) -> None:
        """Rows of another scan, or of other lesions, must not stay beside this one."""
        scan = (self.workspace.volume, self.workspace.reference)
        self.form.adopt(self.workspace.volume, self.workspace.is_simulating)
        if scan != self._scan:
            self.job.abandon()
            self._scan, self.rows, self._work = scan, [], None
            self._show()

    def _show(self) -> None:
        done, threshold, name = finished(self.rows), self.form.threshold, self.curve.currentData()
        total, is_running = len(self._work[0].settings) if self._work else 0, self.job.is_running
        self.start_button.setText("Cancel" if is_running else "Sweep")
        self.start_button.setEnabled(self.workspace.volume is not None)
        self.export_button.setEnabled(bool(done))
        self.progress.setVisible(is_running or len(self.rows) < total)
        self.progress.setMaximum(total)
        self.progress.setValue(len(self.rows))
        self.plot.show_rows(done, CURVES[name], threshold.limits(done).get(name))
        lines = answers(done, threshold) or ["The highest rate that each method allows comes here."]
        if any(row["simulation"] for row in done):
            lines.append("SIMULATED from a magnitude image.")
        if method := next((row["reference"] for row in done if row.get("reference")), None):
            lines.append(f"The reference is {method}'s image of all measured lines.")
        if n_failed := len(self.rows) - len(done):
            lines.append(f"Settings that could not run: {n_failed}.")
        self.answer.setText("\n".join(lines))

    def _open(self, key: str) -> None:
        assert self._work
        sweep = self._work[0]
        if sweep.volume.lesions:
            self.workspace.panes.go_to(sweep.shown_slice)
        self.run_picked.emit(sweep.open(key))

    def _save(self, suffixes: tuple[str, ...]) -> None:
        assert self._work
        view = (self.workspace.region, self.workspace.window)
        report = SweepReport(*self._work, list(self.rows), self.form.threshold, *view)
        writers = {
            ".html": report.write_page,
            ".csv": lambda draft: write_table(draft, TABLE_COLUMNS, report.rows),
        }
        write = writers.get(suffixes[0], lambda draft: report.figure().savefig(draft, dpi=300))
        self._export(suffixes, report.sweep.input_files, write)
