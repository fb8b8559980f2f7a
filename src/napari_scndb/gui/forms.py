"""The Run tab's two forms: how to undersample, and how to restore."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, FloatSpinBox, SpinBox
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QLabel, QWidget

from napari_scndb.data.options import GUIDES, MAX_SAMPLES, Options
from napari_scndb.data.record import Settings
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import MAX_SIDE, Volume
from napari_scndb.display.view import View
from napari_scndb.gui.parameter_form import ParameterForm
from napari_scndb.gui.widgets import button, choice, column, form, pixmap, row, text_label
from napari_scndb.io.mask_file import read_mask
from napari_scndb.methods import METHODS, method_class
from napari_scndb.methods.checkpoints import DEFAULT_WEIGHTS, earlier_weights, load_model
from napari_scndb.methods.devices import available_devices
from napari_scndb.methods.model import Model
from napari_scndb.physics.masks import MASK_KINDS, MAX_ACCELERATION, Mask
from napari_scndb.physics.simulate import SIMULATIONS

_THUMBNAIL_SIZE = (160, 40)
_AUTO_LINES = -1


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
            value=Mask.acceleration, min=1, max=MAX_ACCELERATION, step=1
        )
        self.center = FloatSpinBox(
            max=0.99, step=0.01, tooltip="Fully sampled share; auto is 0.32/R"
        )
        self.center_lines = FloatSpinBox(
            value=_AUTO_LINES,
            min=_AUTO_LINES,
            max=MAX_SIDE,
            step=1,
            tooltip="The centre as a count of lines, in place of the share",
        )
        self.center_lines.native.setDecimals(0)
        self.partial_fourier = FloatSpinBox(
            value=1, min=0.5, max=1, step=0.125, tooltip="The share kept from one side: 6/8 is 0.75"
        )
        self.phase_resolution = FloatSpinBox(
            value=1, min=0.01, max=1, step=0.05, tooltip="The share kept about the centre"
        )
        for box in (self.center, self.partial_fourier, self.phase_resolution):
            box.native.setDecimals(3)
        for center in (self.center, self.center_lines):
            center.native.setSpecialValueText("auto")
        self._rule_fields = (
            self.acceleration,
            self.center,
            self.center_lines,
            self.partial_fourier,
            self.phase_resolution,
        )
        self.seed = SpinBox(max=2**31 - 1, tooltip="Sets the mask, the simulation and the noise")
        self.simulation = choice(
            SIMULATIONS, "coils adds phase and coils; coils+noise makes raw data; plain has none"
        )
        self.phase_axis = choice(("last", "first"), "One mask entry per column (last) or row")
        self.browse = button("File…", self._choose_file, "Your own mask: .npy, .h5 or text")
        self.thumbnail = QLabel()
        self.thumbnail.setFixedSize(*_THUMBNAIL_SIZE)
        self.rate = text_label()
        _watch(self, self.kind, *self._rule_fields, self.seed, self.simulation, self.phase_axis)
        fields = {
            "Mask": row(self.kind.native, self.browse),
            "Acceleration": self.acceleration.native,
            "Centre": self.center.native,
            "Centre lines": self.center_lines.native,
            "Partial Fourier": self.partial_fourier.native,
            "Resolution": self.phase_resolution.native,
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
            elif settings.mask and settings.acceleration:
                self.kind.value, self.acceleration.value = settings.mask, settings.acceleration
                usual = Mask(settings.mask, settings.acceleration)
                share, count = settings.center_fraction, settings.center_lines
                self.center.value = 0 if share in (None, usual.center) else share
                self.center_lines.value = (
                    _AUTO_LINES if count in (None, usual.center_count) else count
                )
                self.partial_fourier.value = settings.partial_fourier
                self.phase_resolution.value = settings.phase_resolution
            self.seed.value, self.phase_axis.value = settings.seed, settings.phase_axis
            # Other methods pick their own simulation, which must not stick to the next one.
            if settings.simulation and (settings.guide != "raw" or settings.model):
                self.simulation.value = settings.simulation
            elif settings.simulation and self.simulation.value == "plain":
                self.simulation.value = Options.simulation

    def adopt(self, volume: Volume) -> None:
        with _quietly(self):
            self.phase_axis.value = volume.phase_axis

    def settings(self, volume: Volume) -> dict[str, Any]:
        """For :meth:`Options.of`. Fields that do not apply to ``volume`` are greyed out."""
        masked, count = volume.source != "undersampled", self.center_lines.value
        self.kind.enabled = masked
        self.browse.setEnabled(masked)
        for field in self._rule_fields:
            field.enabled = masked and not self.mask_file
        self.center.enabled = masked and not self.mask_file and count == _AUTO_LINES
        self.simulation.enabled = volume.source == "magnitude"
        self.phase_axis.enabled = masked or not volume.raw
        axis = self.phase_axis.value
        settings = {
            "simulation": self.simulation.value,
            "seed": self.seed.value,
            "phase_axis": None if axis == volume.phase_axis else axis,
        }
        if not masked:
            return settings
        if self.mask_file:
            return settings | {"mask": read_mask(self.mask_file), "mask_file": self.mask_file}
        return settings | {
            "mask": self.kind.value,
            "acceleration": self.acceleration.value,
            "center_fraction": self.center.value or None if count == _AUTO_LINES else None,
            "center_lines": None if count == _AUTO_LINES else count,
            "partial_fourier": self.partial_fourier.value,
            "phase_resolution": self.phase_resolution.value,
        }

    def show_scan(self, scan: Scan | None) -> None:
        if scan is None or scan.sampling is None:
            self.thumbnail.clear()
            self.rate.setText("Acceleration unknown" if scan else "")
            return
        lines = scan.sampling.measured[len(scan) // 2]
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
        self.method = choice(tuple(METHODS), "How the skipped lines are restored")
        self.parameters = ParameterForm()
        self.parameters.changed.connect(self.changed)
        self.checkpoint = choice(("packaged",), "The trained weights")
        self.guide = choice(
            ("auto", *GUIDES), "What the model is told; auto uses all that is known"
        )
        self.device = choice(available_devices(), "The best is first")
        self.steps = SpinBox(value=1, min=1, tooltip="Bridge steps; one is deterministic")
        self.samples = SpinBox(value=1, min=1, max=MAX_SAMPLES, tooltip="Needs 2 or more steps")
        self._key: tuple[Path | None, int] | None = None
        self._models: dict[tuple[Path | None, int], Model] = {}
        _watch(
            self, self.method, self.checkpoint, self.guide, self.device, self.steps, self.samples
        )
        browse = button("File…", self._choose_file, "Your own checkpoint")
        fields = {
            "Model": row(self.checkpoint.native, browse),
            "Guide": self.guide.native,
            "Steps": self.steps.native,
            "Samples": self.samples.native,
            "Device": self.device.native,
        }
        self._learned = QWidget()
        self._learned.setLayout(column(form(fields)))
        self.setLayout(column(form({"Method": self.method.native}), self.parameters, self._learned))

    def use_file(self, path: Path) -> None:
        with _quietly(self):
            _add_file(self.checkpoint, path)
        self.changed.emit()

    def restore(self, settings: Settings, model_file: Path | None) -> None:
        with _quietly(self):
            self.method.value = settings.method
            self._show_method()
            self.parameters.restore(settings.parameters)
            if settings.model_sha256 is None:
                return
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
                self.steps.value = self._models[key].default_steps("mask")
        self._key, model = key, self._models[key]
        self.steps.enabled = self.samples.enabled = model.max_steps > 1
        if model.max_steps == 1:
            with _quietly(self):
                self.steps.value = self.samples.value = 1
        return model

    def _file_key(self) -> tuple[Path | None, int]:
        path = self.checkpoint.value if isinstance(self.checkpoint.value, Path) else None
        return path, path.stat().st_mtime_ns if path and path.is_file() else 0

    def settings(self) -> dict[str, Any]:
        """For :meth:`Options.of`."""
        is_learned = self._show_method()
        settings = {"method": self.method.value, "parameters": self.parameters.values()}
        if not is_learned:
            return settings
        return settings | {
            "model": self.model(),
            "guide": self.guide.value,
            "steps": self.steps.value,
            "samples": self.samples.value,
            "device": self.device.value,
        }

    def _show_method(self) -> bool:
        """Show the chosen method's fields, and tell whether it takes a checkpoint."""
        method = method_class(self.method.value)
        self.parameters.offer(method.defaults())
        self._learned.setVisible(method.is_learned)
        return method.is_learned

    def _choose_file(self) -> None:
        name = QFileDialog.getOpenFileName(self, "Open a checkpoint", filter="*.safetensors")[0]
        if name:
            self.use_file(Path(name))
