"""The Review tab's export buttons."""

from collections.abc import Callable, Iterator
from pathlib import Path

from qtpy.QtWidgets import QCheckBox, QWidget

from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import ask_output, button, column, row
from napari_scndb.gui.workspace import Workspace
from napari_scndb.review.measurements import measures_of


class ReviewExports(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.job = workspace, Job(self)
        self.identify = QCheckBox("Name the scan and patient ID in the report")
        self.buttons = {
            ".csv": button("CSV…", lambda: self._export(".csv"), "All findings on this scan"),
            ".png": button(
                "Figure…", lambda: self._export(".png"), "This slice: PNG, PDF, SVG or TIFF"
            ),
            ".html": button(
                "Report…", lambda: self._export(".html"), "One self-contained web page"
            ),
        }
        self.setLayout(column(row(*self.buttons.values()), self.identify))
        # A yes holds for one scan.
        workspace.opened.connect(lambda: self.identify.setChecked(False))

    def _export(self, suffix: str) -> None:
        from napari_scndb.review import exports

        workspace, result = self.workspace, self.workspace.result
        suffixes = exports.FIGURE_SUFFIXES if suffix == ".png" else (suffix,)
        if result is None or not (chosen := ask_output(self, "Export", suffixes)):
            return
        path, overwrite = chosen
        # Read now: the worker must not touch the viewer.
        index, window, identify = workspace.panes.index, workspace.window, self.identify.isChecked()
        view = {
            "error_map": workspace.error_map,
            "region": workspace.region,
            "points": workspace.points,
            "measures": workspace.panes.measures_here,
        }
        writers: dict[str, Callable[[Path], None]] = {
            ".csv": lambda to: exports.export_findings(result, to, overwrite=overwrite),
            ".png": lambda to: exports.export_figure(
                result, index, to, overwrite=overwrite, window=window, **view
            ),
            ".html": lambda to: exports.export_report(
                result, to, overwrite=overwrite, identify=identify, window=window
            ),
        }

        def write() -> Iterator[str]:
            writers[suffix](path)
            has_second = suffix == ".csv" and measures_of(result)
            also = f" and {exports.measurements_file(path).name}" if has_second else ""
            yield f"Saved {path}{also}"

        workspace.said.emit("Exporting…")
        self.job.start(write(), workspace.said.emit, workspace.report)
