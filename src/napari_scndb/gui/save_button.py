"""The panel's Save menu."""

from collections.abc import Callable, Iterator
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QMenu, QMessageBox, QPushButton

from napari_scndb.gui.job import Job
from napari_scndb.io import format_of, save
from napari_scndb.result import Result

_FORMATS = {"NIfTI…": ".nii.gz", "DICOM series…": "", "fastMRI submission…": ".h5"}


class SaveButton(QPushButton):
    said = Signal(str)
    failed = Signal(str)

    def __init__(self, get_result: Callable[[], Result | None]) -> None:
        super().__init__("Save", toolTip="Available once every slice is reconstructed")
        self._get_result = get_result
        self.job = Job(self)
        menu = QMenu(self)
        for label, suffix in _FORMATS.items():
            menu.addAction(label, lambda suffix=suffix: self.ask(suffix))
        self.setMenu(menu)

    def ask(self, suffix: str) -> None:
        title = "Save the reconstruction" if suffix else "Name a new folder for the series"
        # We ask about replacing ourselves, once the suffix has been added.
        options = QFileDialog.Option.DontConfirmOverwrite
        name = QFileDialog.getSaveFileName(self, title, f"scndb{suffix}", options=options)[0]
        if not name:
            return
        path = Path(name + suffix if format_of(Path(name)) == "dicom" else name)
        replace = path.exists()
        question = f"{path.name} exists. Replace it?"
        if (
            not replace
            or QMessageBox.question(self, title, question) == QMessageBox.StandardButton.Yes
        ):
            self.save(path, overwrite=replace)

    def save(self, path: Path, overwrite: bool = False) -> None:
        def write(result: Result) -> Iterator[str]:
            yield f"Saved {save(result, path, overwrite=overwrite)}"

        if result := self._get_result():
            self.said.emit("Saving…")
            self.job.start(write(result), self.said.emit, lambda why: why and self.failed.emit(why))
