"""Asks what a bare array holds, and shows what each answer makes of it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QComboBox, QDialog, QFormLayout, QLabel, QWidget

from napari_scndb.data.volume import Volume
from napari_scndb.display.listing import one_line
from napari_scndb.display.view import window_of
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import StatusLine, button, column, pixmap, row, text_label
from napari_scndb.io import open_volumes
from napari_scndb.io.formats import reader_of
from napari_scndb.io.raw.arrays.layout import AXES, likely_axes
from napari_scndb.io.raw.arrays.stored_array import Array
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image

_PREVIEW_SIDE = 280
_DOMAINS = {"As its values show": None, "K-space": "kspace", "An image": "image"}


class ArrayDialog(QDialog):
    """``opened`` carries the volumes that the preview shows, once the user agrees."""

    opened = Signal(list)

    def __init__(self, parent: QWidget, path: Path) -> None:
        super().__init__(parent, windowTitle=f"What does {path.name} hold?")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.path, self.job = path, Job(self)
        self.axes: list[QComboBox] = []
        self._arrays: dict[str, Array] = {}
        self._volumes: list[Volume] = []

        self.variable, self.domain = QComboBox(), QComboBox()
        self.domain.addItems(list(_DOMAINS))
        self.variable.activated.connect(self._list_axes)
        self.domain.activated.connect(self._show_preview)
        self._form = QFormLayout()
        self._form.addRow("Variable", self.variable)
        self._form.addRow("Holds", self.domain)
        self.preview = QLabel(alignment=Qt.AlignmentFlag.AlignCenter)
        self.preview.setMinimumSize(_PREVIEW_SIDE, _PREVIEW_SIDE)
        self.status = StatusLine()
        self.open_button = button("Open", self.accept)
        hint = text_label()
        hint.setText("Name each axis. Slices taken for coils lie on top of each other.")
        buttons = row(button("Cancel", self.reject), self.open_button)
        self.open_button.setDefault(True)
        layout = column(hint, self._form, self.preview, self.status, None, buttons)
        layout.setContentsMargins(10, 10, 10, 10)
        self.setLayout(layout)
        self.resize(360, 560)

        self.accepted.connect(lambda: self.opened.emit(self._volumes))
        self.finished.connect(lambda _: self.job.abandon())
        self._start(_variables(path), self._list_variables)

    def _start(self, work: Iterator[Any], on_value: Callable[[Any], object]) -> None:
        self.open_button.setEnabled(False)
        self.preview.clear()
        self.status.say("Reading…")
        self.job.start(work, on_value, self._ended)

    def _ended(self, failure: str | None) -> None:
        if failure:
            self.status.fail(failure.removeprefix(f"{self.path}: "))

    def _list_variables(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        for name, array in arrays.items():
            self.variable.addItem(f"{name}: {' × '.join(map(str, array.shape))}", name)
        self._list_axes()

    def _list_axes(self) -> None:
        def fill(names: list[str]) -> None:
            for size, name in zip([n for n in array.shape if n > 1], names, strict=True):
                box = QComboBox()
                box.addItems(AXES)
                box.setCurrentText(name)
                box.activated.connect(self._show_preview)
                self._form.addRow(f"Axis of {size}", box)
                self.axes.append(box)
            self._show_preview()

        while self.axes:
            self._form.removeRow(self.axes.pop())
        array = self._arrays[self.variable.currentData()]
        self._start((likely_axes(one).split(",") for one in [array]), fill)

    def _show_preview(self) -> None:
        def read() -> Iterator[tuple[list[Volume], NDArray, str]]:
            volumes = open_volumes(self.path, axes=axes, variable=variable, domain=domain)
            count = f"{len(volumes)} volumes, each " if len(volumes) > 1 else ""
            yield volumes, _middle_slice(volumes[0]), count + one_line(volumes[0])

        def show(reading: tuple[list[Volume], NDArray, str]) -> None:
            self._volumes, image, summary = reading
            grey = np.interp(image, window_of(image), (0, 255)).astype(np.uint8)
            height, width = (_PREVIEW_SIDE * side // max(image.shape) for side in image.shape)
            self.preview.setPixmap(pixmap(np.stack([grey] * 3), width, height))
            self.status.say(summary)
            self.open_button.setEnabled(True)

        axes = ",".join(box.currentText() for box in self.axes)
        variable, domain = self.variable.currentData(), _DOMAINS[self.domain.currentText()]
        self._start(read(), show)


def _variables(path: Path) -> Iterator[dict[str, Array]]:
    list_arrays = reader_of(path).arrays
    assert list_arrays
    yield list_arrays(path)


def _middle_slice(volume: Volume) -> NDArray:
    index = volume.shape[0] // 2
    if not volume.raw:
        return volume.image[index]
    return center_crop(root_sum_of_squares(to_image(volume.raw.read(index))), volume.shape[1:])
