"""The settings: mask, rate and method first, and the rest under "More"."""

from contextlib import suppress
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.data.captions import caption_of
from napari_scndb.data.options import Options
from napari_scndb.data.result import Result
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.gui.common.widgets import button, column, text_label
from napari_scndb.gui.run.mask_form import MaskForm
from napari_scndb.gui.run.method_form import MethodForm
from napari_scndb.gui.workspace import Workspace
from napari_scndb.pipeline.run import Run


class RunTab(QWidget):
    changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.mask_form, self.method_form = forms = MaskForm(), MethodForm()
        self.more_button = button("", self._show_more, checkable=True)
        self.more_button.setStyleSheet("text-align: left; background: transparent")
        self.caption = text_label("color: #9aa0a6")
        more = (self.method_form.more, self.mask_form.more)
        self.setLayout(column(*forms, self.more_button, *more, self.caption, None))
        for form in forms:
            form.changed.connect(self.changed)
        workspace.run_changed.connect(self._show_run)
        self._show_more()

    def adopt(self, volume: Volume, restores: bool) -> None:
        """Start afresh on what depends on the kind of scan."""
        self.mask_form.adopt(volume, restores)
        self.method_form.denoise.value = None

    def sampling(self, volume: Volume) -> Options:
        """The mask's settings alone, which hold even if the method cannot run."""
        return Options.of(**self.mask_form.settings(volume))

    def options(self, volume: Volume) -> Options:
        settings: dict[str, Any] = self.mask_form.settings(volume) | self.method_form.settings(
            volume
        )
        return Options.of(**settings)

    def restore(self, result: Result) -> None:
        """Fill the forms from a run. What its defaults would give again stays at the default."""
        settings = result.settings
        self.mask_form.restore(settings, result.mask_file)
        self.method_form.restore(settings, result.model_file)
        # A stored review's model or mask file may be gone.
        with suppress(InputError):
            for name in ("guide", "steps", "denoise") if settings.model else ():
                by_default = Run(result.volume, self.options(result.volume)).result.settings
                if getattr(by_default, name) != getattr(settings, name):
                    self.method_form.pin(name, getattr(settings, name))
            self.options(result.volume)  # greys out what does not apply

    def _show_run(self) -> None:
        result = self.workspace.result
        self.mask_form.show_scan(self.workspace.scan)
        if result:
            self.method_form.denoise.show_strength(result.settings.denoise)
        self.caption.setText(caption_of(result) if result else "")
        self._show_more()

    def _show_more(self) -> None:
        is_open, forms = self.more_button.isChecked(), (self.mask_form, self.method_form)
        count = sum(form.count_hidden_changes() for form in forms)
        title = "▾ More" if is_open else "▸ More"
        self.more_button.setText(f"{title} ({count} changed)" if count else title)
        for form in forms:
            form.more.setVisible(is_open)
