"""The top of the panel: what is open, and which of its volumes is in use."""

import html
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from napari.layers import Image
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QCheckBox, QComboBox, QFileDialog, QMenu, QPushButton, QWidget

from napari_scndb.data.echoes import are_one_scan
from napari_scndb.data.options import Options
from napari_scndb.data.reference import find_reference
from napari_scndb.data.volume import Volume
from napari_scndb.display.listing import exam_of, list_entries, one_line, patient_of
from napari_scndb.gui.canvas.panes import Panes
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.layers import VOLUMES_KEY, volume_reader
from napari_scndb.gui.common.widgets import (
    button,
    column,
    fill_box,
    narrow,
    row,
    set_text,
    text_label,
)
from napari_scndb.gui.run.array_dialog import ArrayDialog
from napari_scndb.gui.run.purpose import PurposeChoice
from napari_scndb.io import SAMPLE_PATH, PathLike, open_volumes
from napari_scndb.io.formats import UnclearArray, is_bare
from napari_scndb.pipeline.settings import as_meant
from napari_scndb.review.findings import Review
from napari_scndb.review.resume import find_scan

_MAX_NOTES = 3


class SourceBox(QWidget):
    """Reads in the background. A file that fails leaves the current volume as it is."""

    changed = Signal()
    purpose_changed = Signal()
    """The same accelerated raw data are now to be masked further, or no longer."""
    said = Signal(str)
    failed = Signal(str)

    def __init__(self, panes: Panes) -> None:
        super().__init__()
        self.panes, self.viewer = panes, panes.viewer
        self.job = Job(self)
        self.volume: Volume | None = None
        self.reference: Volume | None = None
        self.echoes: list[Volume] = []
        """All echoes or frames of the scan in use, as they were opened."""
        self.layer: Any = None
        """The user's layer that the volume was taken from, if any."""
        self._adopted: WeakSet[Any] = WeakSet()
        self._volumes: list[Volume] = []
        self._opened: Volume | None = None
        self._opened_index = -1
        self._skipped: list[str] = []
        self._dropped: list[Path] = []

        self.picker = narrow(QComboBox(placeholderText="Choose a volume"))
        self.picker_row = row(self.picker)
        self.picker.activated.connect(lambda index: self.pick(index))
        self.summary, self.notes = text_label(), text_label("color: orange")
        self.summary.setText("Open a scan, or drop a file or folder here.")
        self.purpose = PurposeChoice()
        self.purpose.chosen.connect(self._purpose_chosen)
        self.reference_button = QPushButton("Reference", toolTip="A full scan to compare with")
        menu = QMenu(self)
        menu.addAction("From a file…", lambda: self._ask(self.open_reference, folder=False))
        menu.addAction("From a folder…", lambda: self._ask(self.open_reference, folder=True))
        menu.addAction("From the open series", lambda: self.open_reference([]))
        self.reference_button.setMenu(menu)
        self.layer_button = QPushButton("Layer", toolTip="Take an Image layer that is open here")
        self.layer_button.setMenu(QMenu(self))
        self.layer_button.menu().aboutToShow.connect(self._list_layers)
        self.sample_button = button("Sample", lambda: self.open([SAMPLE_PATH]))
        buttons = row(
            button("Open file…", lambda: self._ask(self.open, folder=False)),
            button("Folder…", lambda: self._ask(self.open, folder=True), "Open a DICOM folder"),
            self.layer_button,
            self.sample_button,
        )
        self.axes_button = button("Axes…", self._change_axes, "Say what the array holds")
        self.hide_patient = QCheckBox("Hide patient", toolTip="The name, the ID and the date")
        self.hide_patient.toggled.connect(self._show_patients)
        self.marks_row = marks = row(self.hide_patient, self.reference_button, self.axes_button)
        self.setLayout(
            column(buttons, self.picker_row, self.summary, self.notes, self.purpose, marks)
        )
        for widget in (self.picker, self.notes, self.purpose, self.reference_button):
            widget.hide()
        self.axes_button.hide()
        self.hide_patient.hide()

        # Several dropped files arrive as several layers, so wait until all are in.
        self._adoption = QTimer(self, singleShot=True, interval=50)
        self._adoption.timeout.connect(self._adopt_layers)
        self.viewer.layers.events.inserted.connect(self._layer_inserted)
        self._adoption.start()

    @property
    def is_simulating(self) -> bool:
        return bool(self.volume and self.volume.kind == "magnitude" and not self.purpose.restores)

    def open(self, paths: Sequence[PathLike]) -> None:
        def read() -> Iterator[Callable[[], None]]:
            skipped: list[str] = []
            try:
                volumes = open_volumes(paths, skipped.append)
            except UnclearArray as error:
                yield partial(self._ask_axes, error.path)
                return
            if len(volumes) == 1:
                _ = volumes[0].image
            yield partial(self.offer, volumes, skipped)

        self._dropped = []
        self._start(read(), lambda go_on: go_on())

    def open_reviewed(self, review: Review, then: Callable[[], object]) -> None:
        """Open a review's scan, or none if that is gone, and go on with ``then``."""

        def read() -> Iterator[tuple[Volume | None, Volume | None]]:
            yield find_scan(review)

        def use(found: tuple[Volume | None, Volume | None]) -> None:
            volume, reference = found
            self._list([volume] if volume else [], [])
            self.purpose.select(restores=bool(volume and volume.source == "undersampled"))
            self.layer, self.echoes = None, []
            self._use(volume, 0 if volume else -1)
            self.reference = reference
            then()

        self._start(read(), use)

    def open_layer(self, layer: Any) -> None:
        """The panes lie where the layer does, so that what was drawn on it stays in place."""
        get_volume = volume_reader(layer, self.viewer.dims.point)

        def read() -> Iterator[Volume]:
            volume = get_volume()
            _ = volume.image
            yield volume

        self._start(read(), lambda volume: self.offer([volume], [], layer))

    def substitute(self, volume: Volume, reference: Volume | None = None) -> None:
        """Go on with the open scan in another guise, such as with lesions."""
        if volume.source != "undersampled" or volume.raw:
            self._opened = volume
        if not (volume.is_accelerated_raw and self.volume and self.volume.is_accelerated_raw):
            self.purpose.select(restores=volume.source == "undersampled")
        self.volume, self.reference = volume, reference
        self._describe()
        self.changed.emit()

    def _purpose_chosen(self) -> None:
        volume = self.volume
        if not (volume and volume.is_accelerated_raw):
            self._use(self._opened, self._opened_index)
        elif self.purpose.restores or self.reference:
            self.purpose_changed.emit()
        else:
            self._make_reference(volume)

    def _make_reference(self, volume: Volume) -> None:
        """The choice takes effect once there is one, which needs every slice."""

        def complete() -> Iterator[object]:
            yield volume.completed.image

        def simulate(_: object) -> None:
            if self.volume is volume:
                self.purpose.select(restores=False)
                self.purpose_changed.emit()

        self.purpose.select(restores=True)
        self._start(complete(), simulate, "Making the reference from all measured lines…")

    def _list_layers(self) -> None:
        menu = self.layer_button.menu()
        menu.clear()
        for layer in reversed(self.panes.others):
            if isinstance(layer, Image):
                menu.addAction(layer.name.replace("&", "&&"), partial(self.open_layer, layer))
        if menu.isEmpty():
            menu.addAction("No Image layer of yours is open").setEnabled(False)

    def _ask_axes(self, path: Path) -> None:
        self.said.emit("")
        dialog = ArrayDialog(self, path)
        dialog.opened.connect(lambda volumes: self.offer(volumes, []))
        dialog.open()

    def _change_axes(self) -> None:
        if self._opened:
            self._ask_axes(self._opened.files[0])

    def offer(self, volumes: list[Volume], skipped: list[str], layer: Any = None) -> None:
        """Use a lone volume at once; among several, the user picks."""
        self._list(volumes, skipped)
        if len(volumes) == 1:
            self.pick(0, layer)
        else:
            self.forget()
            self.summary.setText(f"{len(volumes)} volumes: choose one above.")

    def pick(self, index: int, layer: Any = None) -> None:
        def read(volume: Volume) -> Iterator[tuple[Volume, bool, list[Volume]]]:
            _ = volume.image, volume.kind
            alike = (other for other in volumes if other.labelled_kind == volume.kind)
            echoes = [other for other in alike if other is listed or are_one_scan([listed, other])]
            meant = as_meant(volume, Options()) if volume.kind == "magnitude" else volume
            yield volume, meant.source == "undersampled", echoes

        def use(found: tuple[Volume, bool, list[Volume]]) -> None:
            volume, restores, self.echoes = found
            self.purpose.select(restores)
            self.layer = layer
            self._use(volume, index)

        volumes, listed = self._volumes, self._volumes[index]
        # A copy, so that the list does not keep the pixels of every volume that was looked at.
        self._start(read(listed if len(self._volumes) == 1 else replace(listed)), use)

    def open_reference(self, paths: Sequence[PathLike]) -> None:
        """With no paths, look among the other open volumes."""
        others = [v for index, v in enumerate(self._volumes) if index != self._opened_index]

        def read(volume: Volume) -> Iterator[Volume]:
            reference = find_reference(volume, open_volumes(paths) if paths else others)
            _ = reference.image
            yield reference

        def use(reference: Volume) -> None:
            self.reference = reference
            self._describe()
            self.changed.emit()

        if self.volume:
            self._start(read(self.volume), use)

    def forget(self) -> None:
        self.echoes = []
        self._use(None, -1)

    def release(self) -> None:
        self.job.abandon()
        self._adoption.stop()
        self.viewer.layers.events.inserted.disconnect(self._layer_inserted)

    def _start(self, work: Iterator[Any], on_value: Any, doing: str = "Reading…") -> None:
        self.said.emit(doing)
        self.job.start(work, on_value, self._ended)

    def _ended(self, failure: str | None) -> None:
        if failure:
            self.picker.setCurrentIndex(self._opened_index)
            self.failed.emit(failure)

    def _use(self, opened: Volume | None, index: int) -> None:
        self._opened, self._opened_index = opened, index
        self.picker.setCurrentIndex(index)
        is_marked = opened and opened.source == "magnitude" and self.purpose.restores
        self.volume = opened.as_undersampled() if opened and is_marked else opened
        self.reference = None
        self._describe()
        self.changed.emit()

    def show_exam(self) -> None:
        """Put the patient and the date on the panes, unless they are hidden."""
        is_shown = self.volume and not self.hide_patient.isChecked()
        self.panes.annotate(exam=exam_of(self.volume) if self.volume and is_shown else "")

    def _list(self, volumes: list[Volume], skipped: list[str]) -> None:
        self._volumes, self._skipped = volumes, skipped
        self._show_patients()
        self.picker.setCurrentIndex(-1)
        self.picker.setVisible(len(volumes) > 1)

    def _show_patients(self) -> None:
        entries = list_entries(self._volumes, identify=not self.hide_patient.isChecked())
        numbered = [f"{index}: {entry}" for index, entry in enumerate(entries)]
        fill_box(self.picker, numbered, self.picker.currentIndex())
        self.hide_patient.setVisible(any(map(exam_of, self._volumes)))
        self.show_exam()

    def _describe(self) -> None:
        volume, opened = self.volume, self._opened
        notes = self._skipped  # the volume's own are among the panel's cautions
        more = [f"and {len(notes) - _MAX_NOTES} more"] if len(notes) > _MAX_NOTES else []
        set_text(self.notes, "\n".join(notes[:_MAX_NOTES] + more))
        self.notes.setToolTip("".join(f"<p>{html.escape(note)}</p>" for note in notes))
        self.purpose.adopt(opened)
        self.reference_button.setVisible(bool(volume and volume.source == "undersampled"))
        self.axes_button.setVisible(bool(opened and opened.files and is_bare(opened.files[0])))
        text = f"{volume.name}: {one_line(volume)}" if volume else "No scan is open."
        if volume and self.reference:
            is_other = len({patient_of(volume), patient_of(self.reference)} - {""}) > 1
            text += (
                f"\nReference{', of ANOTHER PATIENT' if is_other else ''}: {self.reference.name}"
            )
        self.summary.setText(text)

    def _ask(self, action: Any, folder: bool) -> None:
        if folder:
            names = [QFileDialog.getExistingDirectory(self, "Open a DICOM folder")]
        else:
            names = QFileDialog.getOpenFileNames(self, "Open raw data, NIfTI or DICOM files")[0]
        if any(names):
            action([Path(name) for name in names])

    def _layer_inserted(self, event: Any) -> None:
        if VOLUMES_KEY in event.value.metadata:
            self._adoption.start()

    def _adopt_layers(self) -> None:
        """Show what our reader opened through napari's own menus. Its layers stay the user's."""
        ours = (layer for layer in self.viewer.layers if VOLUMES_KEY in layer.metadata)
        layers = [layer for layer in ours if layer not in self._adopted]
        if not layers:
            return
        readings = {layer.metadata[VOLUMES_KEY]: None for layer in layers}
        volumes = [volume for get_volumes in readings for volume in get_volumes()]
        self._adopted.update(layers)
        files = [file for volume in volumes for file in volume.files]
        # napari reads dropped files one by one, and runs our timer in between.
        if all(volume.dicom and len(volume.files) == 1 for volume in volumes):
            files = [file for file in self._dropped if file.parent == files[0].parent] + files
        files = list(dict.fromkeys(files))
        if len(readings) > 1 or not set(files) <= {f for volume in volumes for f in volume.files}:
            self.open(files)
        else:
            self.offer(volumes, [], layers[0] if len(volumes) == 1 else None)
        self._dropped = files if all(volume.dicom for volume in volumes) else []
