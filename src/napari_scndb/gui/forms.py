"""The Run tab's two forms: how to undersample, and how to restore."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, FloatSpinBox, SpinBox
from numpy.typing import NDArray
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QLabel, QWidget

from napari_scndb.data.result import Settings
from napari_scndb.data.scan import Scan, acquire
from napari_scndb.data.volume import Volume
from napari_scndb.display.view import View
from napari_scndb.gui.widgets import button, choice, column, form, pixmap, row, text_label
from napari_scndb.io.mask_file import read_mask
from napari_scndb.methods.checkpoints import DEFAULT_WEIGHTS, earlier_weights, load_model
from napari_scndb.methods.devices import available_devices
from napari_scndb.methods.model import Model
from napari_scndb.methods.scndb.config import GUIDES, MAX_SAMPLES
from napari_scndb.physics.masks import MASK_KINDS, MAX_ACCELERATION, MIN_ACCELERATION, Mask
from napari_scndb.physics.simulate import SIMULATIONS

_THUMBNAIL_SIZE = (160, 40)


def _add_file(box: ComboBox, path: Path) -> None:
    if path not in box.choices:
        # Every training run calls its checkpoint the same, so the folder tells them apart.
        box.set_choice(f"{len(box.choices) + 1}: {path.parent.name}/{path.name}", path)
    box.value = path


@contextmanager
def _quietly(form: QWidget) -> Iterator[None]:
    was_blocked = form.blockSignals(True)
    try:
        yield
    finally:
        form.blockSignals(was_blocked)


def _watch(form: "MaskForm | ModelForm", *fields: Any) -> None:
    for field in fields:
        field.changed.connect(lambda: form.changed.emit())
        if isinstance(field, SpinBox | FloatSpinBox):
            field.native.setKeyboardTracking(False)
            # A focused spin box would swallow the review's keys.
            field.native.editingFinished.connect(field.native.clearFocus)


class MaskForm(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.kind = choice(MASK_KINDS, "Which phase-encoding lines are kept")
        self.acceleration = FloatSpinBox(
            value=4, min=MIN_ACCELERATION, max=MAX_ACCELERATION, step=1
        )
        self.center = FloatSpinBox(
            max=0.99, step=0.01, tooltip="Fully sampled share; auto is 0.32/R"
        )
        self.center.native.setDecimals(3)
        self.center.native.setSpecialValueText("auto")
        self.seed = SpinBox(max=2**31 - 1, tooltip="Sets the mask, the simulation and the noise")
        self.simulation = choice(SIMULATIONS, "coils adds phase and coils; plain has neither")
        self.phase_axis = choice(("last", "first"), "One mask entry per column (last) or row")
        self.browse = button("File…", self._choose_file, "Your own mask: .npy, .h5 or text")
        self.thumbnail = QLabel()
        self.thumbnail.setFixedSize(*_THUMBNAIL_SIZE)
        self.rate = text_label()
        _watch(
            self,
            self.kind,
            self.acceleration,
            self.center,
            self.seed,
            self.simulation,
            self.phase_axis,
        )
        fields = {
            "Mask": row(self.kind.native, self.browse),
            "Acceleration": self.acceleration.native,
            "Centre": self.center.native,
            "Seed": self.seed.native,
            "Phase axis": self.phase_axis.native,
            "Simulation": self.simulation.native,
        }
        self.setLayout(column(form(fields), row(self.thumbnail, self.rate)))

    @property
    def mask_file(self) -> Path | None:
        return self.kind.value if isinstance(self.kind.value, Path) else None

    def use_file(self, path: Path) -> None:
        with _quietly(self):
            _add_file(self.kind, path)
        self.changed.emit()

    def restore(self, settings: Settings, mask_file: Path | None) -> None:
        with _quietly(self):
            if mask_file:
                _add_file(self.kind, mask_file)
            elif settings.acceleration:
                self.kind.value, self.acceleration.value = settings.mask, settings.acceleration
                is_default = (
                    settings.center_fraction == Mask(acceleration=settings.acceleration).center
                )
                self.center.value = 0 if is_default else settings.center_fraction or 0
            self.seed.value, self.phase_axis.value = settings.seed, settings.phase_axis
            self.simulation.value = settings.simulation or self.simulation.value

    def adopt(self, volume: Volume) -> None:
        with _quietly(self):
            self.phase_axis.value = volume.phase_axis

    def acquire(self, volume: Volume) -> Scan:
        """``volume`` under the form's mask. Fields that do not apply to it are greyed out."""
        volume.require_magnitude()
        masked = volume.source != "undersampled"
        self.kind.enabled = masked
        self.browse.setEnabled(masked)
        self.acceleration.enabled = self.center.enabled = masked and not self.mask_file
        self.simulation.enabled = volume.source == "magnitude"
        self.phase_axis.enabled = masked or not volume.raw
        self.thumbnail.clear()
        self.rate.clear()
        mask: Mask | NDArray | None = None
        if masked and self.mask_file:
            mask = read_mask(self.mask_file)
        elif masked:
            mask = Mask(self.kind.value, self.acceleration.value, self.center.value or None)
        axis = self.phase_axis.value
        scan = acquire(
            volume,
            mask,
            simulation=self.simulation.value,
            seed=self.seed.value,
            phase_axis=None if axis == volume.phase_axis else axis,
        )
        self.show_scan(scan)
        return scan

    def show_scan(self, scan: Scan) -> None:
        if scan.lines is None:
            self.rate.setText("Acceleration unknown")
            return
        lines = scan.lines
        self.rate.setText(
            f"True rate {scan.true_acceleration:.2f}×\n{lines.sum()} of {len(lines)} lines"
        )
        white = np.broadcast_to(lines.astype(np.uint8) * 255, (3, 1, len(lines)))
        turned = View.of(scan.volume.geometry)(scan.turned(white))
        self.thumbnail.setPixmap(pixmap(turned, *_THUMBNAIL_SIZE))

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a mask")[0]:
            self.use_file(Path(name))


class ModelForm(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.checkpoint = choice(("packaged",), "The trained weights")
        self.guide = choice(
            ("auto", *GUIDES), "What the model is told; auto uses all that is known"
        )
        self.device = choice(available_devices(), "The best is first")
        self.steps = SpinBox(value=1, min=1, tooltip="Bridge steps; one is deterministic")
        self.samples = SpinBox(value=1, min=1, max=MAX_SAMPLES, tooltip="Needs 2 or more steps")
        self._key: tuple[Path | None, int] | None = None
        self._models: dict[tuple[Path | None, int], Model] = {}
        _watch(self, self.checkpoint, self.guide, self.device, self.steps, self.samples)
        browse = button("File…", self._choose_file, "Your own checkpoint")
        fields = {
            "Model": row(self.checkpoint.native, browse),
            "Guide": self.guide.native,
            "Steps": self.steps.native,
            "Samples": self.samples.native,
            "Device": self.device.native,
        }
        self.setLayout(column(form(fields)))

    def use_file(self, path: Path) -> None:
        with _quietly(self):
            _add_file(self.checkpoint, path)
        self.changed.emit()

    def restore(self, settings: Settings, model_file: Path | None) -> None:
        with _quietly(self):
            if not model_file or model_file.name == DEFAULT_WEIGHTS.name:
                model_file = earlier_weights(settings.model_sha256)
            if model_file:
                _add_file(self.checkpoint, model_file)
            else:
                self.checkpoint.value = "packaged"
            self._key = self._file_key()
            self.steps.value, self.samples.value = settings.steps, settings.samples
            self.guide.value = settings.guide
            if settings.device in self.device.choices:
                self.device.value = settings.device

    def model(self) -> Model:
        """The chosen model, read again if training has replaced its file since."""
        key = self._file_key()
        if key not in self._models:
            self._models = {key: load_model(key[0])}
        if self._key is None or key[0] != self._key[0]:
            with _quietly(self):
                self.steps.value = self._models[key].default_steps
        self._key, model = key, self._models[key]
        self.steps.enabled = self.samples.enabled = model.max_steps > 1
        if model.max_steps == 1:
            with _quietly(self):
                self.steps.value = self.samples.value = 1
        return model

    def _file_key(self) -> tuple[Path | None, int]:
        path = self.checkpoint.value if isinstance(self.checkpoint.value, Path) else None
        return path, path.stat().st_mtime_ns if path and path.is_file() else 0

    def options(self) -> dict[str, Any]:
        """Arguments for :class:`napari_scndb.pipeline.run.Run`."""
        return {
            "guide": self.guide.value,
            "steps": self.steps.value,
            "samples": self.samples.value,
            "device": self.device.value,
        }

    def _choose_file(self) -> None:
        name = QFileDialog.getOpenFileName(self, "Open a checkpoint", filter="*.safetensors")[0]
        if name:
            self.use_file(Path(name))
