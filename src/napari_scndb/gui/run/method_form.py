"""How to restore."""

from pathlib import Path
from typing import Any

from magicgui.widgets import FloatSpinBox, SpinBox
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_scndb.data.options import GUIDES, MAX_SAMPLES
from napari_scndb.data.record import Settings
from napari_scndb.gui.common.widgets import button, choice, column, form, row
from napari_scndb.gui.run.fields import Form, add_file
from napari_scndb.gui.run.parameter_form import ParameterForm
from napari_scndb.methods import METHODS, method_class
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.devices import available_devices
from napari_scndb.methods.model import Model
from napari_scndb.methods.packaged import checkpoint_file, earlier_weights

_DEFAULT_STEPS = 0
METHOD_WORDS = {
    "scndb": "SC-NDB (diffusion bridge)",
    "grappa": "GRAPPA (parallel imaging)",
    "bart": "BART (compressed sensing)",
    "zero-filled": "Zero-filled (none)",
}


class MethodForm(Form):
    def __init__(self) -> None:
        super().__init__()
        methods = [(METHOD_WORDS.get(name, name), name) for name in METHODS]
        self.method = choice(methods, "How the skipped lines are restored")
        self.parameters = ParameterForm()
        self.parameters.changed.connect(self.changed)
        self._packaged = load_model()
        self._loaded: dict[tuple[Path, int], Model] = {}
        # Under the name that captions and files give it.
        self.checkpoint = choice(
            [(self._packaged.card.name, checkpoint_file())], "The trained weights"
        )
        self.guide = choice(
            ("auto", *GUIDES), "What the model is told; auto uses all that is known"
        )
        self.device = choice(("auto", *available_devices()), "auto takes the best that works")
        # magicgui's box for whole numbers cannot show a word in place of one.
        self.steps = FloatSpinBox(min=_DEFAULT_STEPS, step=1, tooltip="Bridge steps")
        self.steps.native.setDecimals(0)
        self.steps.native.setSpecialValueText("default")
        self.samples = SpinBox(value=1, min=1, max=MAX_SAMPLES, tooltip="The result is their mean")
        self.watch(self.method)
        learned = (self.checkpoint, self.guide, self.device, self.steps, self.samples)
        self.watch(*learned, is_under_more=True)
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
        self.setLayout(column(form({"Method": self.method.native})))
        self.more.setLayout(column(self.parameters, self._learned))

    def use_file(self, path: Path) -> None:
        with self.quietly():
            add_file(self.checkpoint, path)
        self.changed.emit()

    def restore(self, settings: Settings, model_file: Path | None) -> None:
        """Guide and steps go back to their defaults; :meth:`pin` sets those that need it."""
        if settings.method not in METHODS:  # made elsewhere
            return
        with self.quietly():
            self.method.value = settings.method
            self._show_method()
            self.parameters.restore(settings.parameters)
            if settings.model_sha256 is None:
                return
            if not model_file or model_file.name == checkpoint_file().name:
                is_packaged = settings.model_sha256 == self._packaged.sha256
                model_file = None if is_packaged else earlier_weights(settings.model_sha256)
            add_file(self.checkpoint, model_file or checkpoint_file())
            self.guide.value, self.steps.value = "auto", _DEFAULT_STEPS
            self.samples.value = settings.samples
            if settings.device in self.device.choices:
                self.device.value = settings.device

    def pin(self, name: str, value: Any) -> None:
        with self.quietly():
            getattr(self, name).value = value

    def model(self) -> Model:
        """The chosen model, read again if training has replaced its file since."""
        path = self.checkpoint.value
        if path == checkpoint_file():
            return self._packaged
        key = (path, path.stat().st_mtime_ns if path.is_file() else 0)
        if key not in self._loaded:
            self._loaded = {key: load_model(path)}
        return self._loaded[key]

    def settings(self) -> dict[str, Any]:
        """For :meth:`Options.of`."""
        is_learned = self._show_method()
        settings = {"method": self.method.value, "parameters": self.parameters.values()}
        if not is_learned:
            return settings
        model = self.model()
        settings |= {"model": model, "guide": self.guide.value, "device": self.device.value}
        self.steps.enabled = self.samples.enabled = model.max_steps > 1
        if model.max_steps == 1:
            return settings
        return settings | {"steps": int(self.steps.value) or None, "samples": self.samples.value}

    def count_hidden_changes(self) -> int:
        if method_class(self.method.value).is_learned:
            return super().count_hidden_changes()
        return self.parameters.count_changes()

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
