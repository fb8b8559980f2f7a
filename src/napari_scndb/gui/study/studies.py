"""The Studies dock: create, read and export, on the same code as the commands."""

from pathlib import Path

from qtpy.QtCore import QEvent, QSize, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QCheckBox, QLineEdit, QPlainTextEdit, QSizePolicy, QTabWidget, QWidget

from napari_scndb.errors import InputError, describe
from napari_scndb.gui.common.docks import share_place
from napari_scndb.gui.common.widgets import (
    StatusLine,
    as_sentence,
    ask_output,
    button,
    column,
    form,
    text_label,
)
from napari_scndb.gui.launch import open_reading
from napari_scndb.gui.study.create_page import CreatePage
from napari_scndb.gui.study.fields import PathField, ask_file, ask_folder
from napari_scndb.gui.study.task_bar import Reporter, TaskBar, Work
from napari_scndb.review.journal import MAX_READER_LENGTH, reader_name
from napari_scndb.study.blinded import Study
from napari_scndb.study.exports import export_study
from napari_scndb.study.wording import summary_lines

_WIDTH = 380


def _study_field(parent: QWidget) -> PathField:
    return PathField("its folder", {"Choose…": lambda: ask_folder(parent, "The study's folder")})


class ReadPage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.folder, self.status = _study_field(self), StatusLine()
        self.reader = QLineEdit(placeholderText="your name", maxLength=MAX_READER_LENGTH)
        self.reader.returnPressed.connect(self._read)
        self.read_button, hint = button("Read", self._read), text_label("color: #9aa0a6")
        hint.setText(
            "The study opens in a window of its own. The same name goes on where you stopped."
        )
        fields = form({"Study": self.folder, "Reader": self.reader}, 50)
        self.setLayout(column(fields, self.read_button, self.status, hint, None))

    def _read(self) -> None:
        self.status.say("")
        try:
            open_reading(Study(self.folder.required("the study")), reader_name(self.reader.text()))
        except (InputError, OSError) as error:
            self.status.fail(describe(error))


class ExportPage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.folder = _study_field(self)
        self.key = PathField(
            "beside the study", {"Choose…": lambda: ask_file(self, "The key", "*.json")}
        )
        self.identify = QCheckBox("Name each case's file in the tables")
        self.results = QPlainTextEdit(
            readOnly=True, placeholderText="Exporting unblinds the study."
        )
        self.report_button = button("Open the report", self._open_report)
        self.bar = TaskBar("Export…", "%p%", self._prepare)
        self._lines, self._report = list[str](), Path()
        fields = form({"Study": self.folder, "Key": self.key}, 50)
        self.setLayout(column(fields, self.identify, self.results, self.report_button, self.bar))
        self.bar.succeeded.connect(self._show_results)
        self.folder.line.textChanged.connect(self._study_changed)
        self._study_changed()

    def _study_changed(self) -> None:
        self.identify.setChecked(False)  # a yes holds for one study
        self.results.clear()
        self.report_button.setEnabled(False)

    def _prepare(self) -> Work | None:
        study = Study(self.folder.required("the study"))
        key, identify = self.key.path, self.identify.isChecked()
        if not (chosen := ask_output(self, "Export the study", (".csv",))):
            return None
        output, overwrite = chosen

        def work(reporter: Reporter) -> str:
            reporter.total = 2 * (len(study.questions) + study.asks_for_marks)
            analysis, paths = export_study(
                study, output, key, identify=identify, overwrite=overwrite, on_step=reporter.advance
            )
            reporter.notes += [as_sentence(caution) for caution in analysis.cautions()]
            self._lines, self._report = list(summary_lines(analysis)), paths[-1]
            return f"Saved {len(paths) - 1} tables and {paths[-1].name} in {output.parent}"

        return work

    def _show_results(self) -> None:
        self.results.setPlainText("\n".join(self._lines))
        self.report_button.setEnabled(True)

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._report.absolute())))


class Studies(QTabWidget):
    def __init__(self) -> None:
        super().__init__(minimumWidth=_WIDTH)
        self.create_page, self.read_page, self.export_page = CreatePage(), ReadPage(), ExportPage()
        pages: dict[str, QWidget] = {
            "Create": self.create_page,
            "Read": self.read_page,
            "Export": self.export_page,
        }
        for name, page in pages.items():
            page.layout().setContentsMargins(4, 4, 4, 4)
            self.addTab(page, name)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.create_page.created.connect(self.use)

    def use(self, folder: Path) -> None:
        for page in (self.read_page, self.export_page):
            page.folder.line.setText(str(folder))

    def sizeHint(self) -> QSize:
        return QSize(_WIDTH, super().sizeHint().height())

    def showEvent(self, event: QEvent) -> None:
        super().showEvent(event)
        share_place(self)

    def changeEvent(self, event: QEvent) -> None:
        # The dock's close button only takes the parent away.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            for bar in self.findChildren(TaskBar):
                bar.cancel()
        super().changeEvent(event)
