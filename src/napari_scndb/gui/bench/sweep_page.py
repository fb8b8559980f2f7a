"""Running a sweep, reading its answer, and exporting it."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path
from qtpy.QtCore import Signal
from qtpy.QtWidgets import (
    QComboBox,
    QMenu,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QWidget,
)

from napari_scndb import __version__
from napari_scndb.display.answer import CURVES, Answer, curves_of
from napari_scndb.display.sweep_report import SweepReport, failures
from napari_scndb.errors import InputError
from napari_scndb.gui.bench.sweep_form import SweepForm
from napari_scndb.gui.bench.sweep_plot import SweepPlot
from napari_scndb.gui.bench.threshold_button import ThresholdButton
from napari_scndb.gui.common.exporting import Exporter
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import (
    as_sentence,
    button,
    column,
    narrow,
    row,
    scrolling,
    text_label,
)
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io.tables import write_table
from napari_scndb.pipeline.rows import Row
from napari_scndb.pipeline.sweep import Sweep
from napari_scndb.pipeline.sweep_folder import TABLE_COLUMNS, SweepFolder
from napari_scndb.review.exports import FIGURE_SUFFIXES

_KEPT_SWEEPS, _ANSWER_HEIGHT = 20, 40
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
        self.limits = ThresholdButton()
        self.scan_time = QSpinBox(
            maximum=100, singleStep=5, prefix="Best in ", suffix="% of the time"
        )
        self.scan_time.setSpecialValueText("Best in a scan time")
        self.scan_time.setToolTip("Recommend a protocol for this fraction of a full scan's time")
        text = QWidget()
        text.setLayout(column(self.answer, None))
        answer = scrolling(text)
        answer.setMinimumHeight(_ANSWER_HEIGHT)
        answer.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        actions = row(self.start_button, self.curve, self.export_button)
        wishes = row(self.limits, self.scan_time)
        self.setLayout(column(self.form, wishes, actions, self.progress, self.plot, answer))
        self.layout().setStretchFactor(answer, 1)

        self.plot.picked.connect(self._open)
        for signal in (
            self.curve.currentIndexChanged,
            self.scan_time.valueChanged,
            self.limits.changed,
        ):
            signal.connect(lambda: self._show())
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
            settings, scattering = self.form.settings(volume), self.form.scattering()
        except InputError as error:
            self.workspace.failed.emit(str(error))
            return

        rule = self.limits.threshold.rule

        def work() -> Iterator[tuple[Sweep, SweepFolder] | Row | None]:
            sweep = Sweep(volume, settings, reference, most_slices, scattering)
            folder = cached_folder(sweep)
            yield sweep, folder
            yield from sweep.run(folder, rule)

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
        scan = volume, reference = self.workspace.volume, self.workspace.reference
        # With no full scan beside them, accelerated raw data can be swept only by further masks.
        needs_mask = volume is None or (volume.is_accelerated_raw and reference is None)
        self.form.adopt(volume, self.workspace.is_simulating or needs_mask)
        if scan != self._scan:
            self.job.abandon()
            self._scan, self.rows, self._work = scan, [], None
            self._show()

    def _show(self) -> None:
        answer = Answer(self.rows, self.limits.threshold)
        done = answer.protocols
        total, is_running = len(self._work[0].settings) if self._work else 0, self.job.is_running
        self.start_button.setText("Cancel" if is_running else "Sweep")
        self.start_button.setEnabled(self.workspace.volume is not None)
        self.export_button.setEnabled(bool(done))
        self.progress.setVisible(is_running or len(self.rows) < total)
        self.progress.setMaximum(total)
        self.progress.setValue(len(self.rows))
        filled = curves_of(done)
        if filled and self.curve.currentData() not in filled:
            self.curve.setCurrentIndex(self.curve.findData(next(iter(filled))))
        name = self.curve.currentData()
        self.plot.show_rows(done, CURVES[name], answer.threshold.limit(name))
        self.answer.setText("\n".join(self._lines(answer)))

    def _lines(self, answer: Answer) -> list[str]:
        done = answer.protocols
        if not (done and self._work):
            return ["The highest rate that each method allows comes here."]
        lines = answer.recommendations(self._scan_time) if self._scan_time else []
        lines += [*answer.headlines, answer.caveat, *map(as_sentence, self._work[0].notes)]
        if any(row["simulation"] for row in done):
            lines.append("SIMULATED from a magnitude image.")
        if method := next((row["reference"] for row in done if row.get("reference")), None):
            lines.append(f"The reference is {method}'s image of all measured lines.")
        if n_failed := len(failures(self.rows)):
            lines.append(f"Settings that could not run: {n_failed}.")
        return [*lines, answer.noise] if answer.noise else lines

    @property
    def _scan_time(self) -> float | None:
        return self.scan_time.value() / 100 or None

    def _open(self, key: str) -> None:
        assert self._work
        sweep = self._work[0]
        if sweep.volume.lesions:
            self.workspace.panes.go_to(sweep.shown_slice)
        self.run_picked.emit(sweep.open(key))

    def _save(self, suffixes: tuple[str, ...]) -> None:
        assert self._work
        view = (self.workspace.region, self.workspace.window)
        report = SweepReport(
            *self._work, list(self.rows), self.limits.threshold, *view, self._scan_time
        )
        rows = [row | report.threshold.rule.columns(row) for row in report.rows]
        writers = {
            ".html": report.write_page,
            ".csv": lambda draft: write_table(draft, TABLE_COLUMNS, rows),
        }
        write = writers.get(suffixes[0], lambda draft: report.figure().savefig(draft, dpi=300))
        self._export(suffixes, report.sweep.input_files, write)
