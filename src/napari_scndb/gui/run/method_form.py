"""How to restore."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, FloatSpinBox, SpinBox
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_scndb.data.captions import GUIDE_WORDS
from napari_scndb.data.options import GUIDES, MAX_SAMPLES
from napari_scndb.data.record import Settings
from napari_scndb.data.volume import Volume
from napari_scndb.gui.common.widgets import Message, as_sentence, button, choice, column, form
from napari_scndb.gui.run.denoise_slider import DenoiseSlider
from napari_scndb.gui.run.fields import Form, add_file, offer
from napari_scndb.gui.run.parameter_form import ParameterForm
from napari_scndb.methods import method_class, usable_methods
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.devices import available_devices
from napari_scndb.methods.model import Model
from napari_scndb.methods.packaged import DESCRIPTIONS, PACKAGED

_DEFAULT_STEPS = 0
_PHASE_TIP = "Show the phase of the restored coil images, and save it or their k-space"
_packaged_model = cache(load_model)
METHOD_WORDS = {
    "scndb": "SC-NDB (learned)",
    "grappa": "GRAPPA (parallel imaging)",
    "sense": "SENSE (parallel imaging)",
    "bart": "BART (compressed sensing)",
    "zero-filled": "Zero-filled (none)",
}
MODEL_WORDS = {"default": "default (unrolled cascade)", "paper": "paper (diffusion bridge)"}


def _guide_entries(guides: Iterable[str]) -> list[tuple[str, str]]:
    return [("auto", "auto"), *((GUIDE_WORDS[guide], guide) for guide in guides)]


class MethodForm(Form):
    def __init__(self) -> None:
        super().__init__()
        notes: list[str] = []
        methods = [(METHOD_WORDS.get(name, name), name) for name in usable_methods(notes.append)]
        self.unusable = Message("color: orange")
        self.unusable.show_text("\n".join(map(as_sentence, notes)))
        self.method = choice(methods, "How the skipped lines are restored")
        self.parameters = ParameterForm()
        self.parameters.changed.connect(self.changed)
        self._loaded: dict[tuple[Path, int], Model] = {}
        # Under the names that captions and files give them.
        models = [(MODEL_WORDS[name], path) for name, path in PACKAGED.items()]
        self.checkpoint = choice(models, "The trained weights")
        self.about_model = Message("color: #9aa0a6")
        self.guide = choice(
            _guide_entries(GUIDES), "What the model works from; auto uses all that is known"
        )
        self.device = choice(("auto", *available_devices()), "auto takes the best that works")
        # magicgui's box for whole numbers cannot show a word in place of one.
        self.steps = FloatSpinBox(min=_DEFAULT_STEPS, step=1, tooltip="Sampling steps")
        self.steps.native.setDecimals(0)
        self.steps.native.setSpecialValueText("default")
        self.samples = SpinBox(value=1, min=1, max=MAX_SAMPLES, tooltip="The result is their mean")
        self.phase = CheckBox(text="Keep the phase too", tooltip=_PHASE_TIP)
        self.denoise = DenoiseSlider()
        self.denoise.changed.connect(self.changed)
        self.watch(self.method, self.checkpoint, self.phase)
        self.watch(self.guide, self.device, self.steps, self.samples, is_under_more=True)
        fields = {
            "Own model": button("File…", self._choose_file, "Your own checkpoint"),
            "Reconstruct": self.guide.native,
            "Steps": self.steps.native,
            "Samples": self.samples.native,
            "Device": self.device.native,
        }
        self._model_fields, self._learned = QWidget(), QWidget()
        self._model_fields.setLayout(
            column(
                form({"Model": self.checkpoint.native}),
                self.about_model,
                form({"Denoise": self.denoise}),
            )
        )
        self._learned.setLayout(column(form(fields)))
        self.setLayout(
            column(
                form({"Method": self.method.native}),
                self.unusable,
                self._model_fields,
                self.phase.native,
            )
        )
        self.more.setLayout(column(self.parameters, self._learned))
        self.phase.visible = False
        self.changed.connect(self._show_method)
        self._show_method()

    def use_file(self, path: Path) -> None:
        with self.quietly():
            add_file(self.checkpoint, path)
        self.changed.emit()

    def restore(self, settings: Settings, model_file: Path | None) -> None:
        """Guide, steps and denoise go back to their defaults, unless :meth:`pin` sets them."""
        if settings.method not in self.method.choices:  # made elsewhere, or uninstalled
            return
        with self.quietly():
            self.method.value, self.phase.value = settings.method, settings.complex_output
            self._show_method()
            self.parameters.restore(settings.parameters)
            if not self._takes_model:
                return
            if model_file:  # a stored review's may be gone
                add_file(self.checkpoint, model_file)
            self.guide.value, self.steps.value = "auto", _DEFAULT_STEPS
            self.samples.value, self.denoise.value = settings.samples, None

    def pin(self, name: str, value: Any) -> None:
        if name != "guide" or value in self.guide.choices:
            with self.quietly():
                getattr(self, name).value = value

    def model(self) -> Model:
        """The chosen model, read again if training has replaced its file since."""
        path = self.checkpoint.value
        if path in PACKAGED.values():
            return _packaged_model(path)
        key = (path, path.stat().st_mtime_ns if path.is_file() else 0)
        if key not in self._loaded:
            self._loaded = {key: load_model(path)}
        return self._loaded[key]

    def settings(self, volume: Volume) -> dict[str, Any]:
        """For :meth:`Options.of`."""
        self.phase.visible = volume.raw is not None
        settings = {
            "method": self.method.value,
            "parameters": self.parameters.values(),
            "complex_output": self.phase.value and volume.raw is not None,
        }
        if not self._takes_model:
            return settings
        model = self.model()
        self._fit_to(model)
        settings["denoise"] = self.denoise.value
        settings |= {"model": model, "guide": self.guide.value, "device": self.device.value}
        if model.max_steps == 1:
            return settings
        return settings | {"steps": int(self.steps.value) or None, "samples": self.samples.value}

    def count_hidden_changes(self) -> int:
        if self._takes_model:
            return super().count_hidden_changes()
        return len(self.parameters.values())

    def _fit_to(self, model: Model) -> None:
        """Offer what this model takes. A choice that it does not goes back to the default."""
        guides = ("auto", *(guide for guide in GUIDES if guide in model.guides))
        with self.quietly():
            if self.guide.choices != guides:
                chosen = self.guide.value
                offer(self.guide, _guide_entries(guides[1:]))
                self.guide.value = chosen if chosen in guides else "auto"
            if self.steps.value > model.max_steps:
                self.steps.value = _DEFAULT_STEPS
            self.steps.max = model.max_steps
        self.steps.enabled = self.samples.enabled = model.max_steps > 1

    @property
    def _takes_model(self) -> bool:
        return self.method.value == "scndb"

    def _show_method(self) -> None:
        self.parameters.offer(self.method.value, method_class(self.method.value).defaults())
        for fields in (self._model_fields, self._learned):
            fields.setVisible(self._takes_model)
        name = next((name for name, path in PACKAGED.items() if path == self.checkpoint.value), "")
        self.about_model.show_text(as_sentence(DESCRIPTIONS[name]) if name else "")

    def _choose_file(self) -> None:
        name = QFileDialog.getOpenFileName(self, "Open a checkpoint", filter="*.safetensors")[0]
        if name:
            self.use_file(Path(name))
