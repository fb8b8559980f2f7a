"""What a sweep varies, and the threshold that it is judged by."""

from collections.abc import Iterable
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import (
    QDoubleSpinBox,
    QLineEdit,
    QMenu,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QWidget,
)

from napari_scndb.data.options import MASK_SETTINGS, Options, read_assignments
from napari_scndb.data.volume import Volume
from napari_scndb.display.answer import Threshold
from napari_scndb.errors import InputError
from napari_scndb.gui.common.widgets import column, form, row
from napari_scndb.gui.run.mask_form import MASK_WORDS
from napari_scndb.gui.run.method_form import METHOD_WORDS
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.methods import METHODS
from napari_scndb.physics.masks import MASK_KINDS
from napari_scndb.pipeline.grid import NETWORK_FIELDS, crossed, method_grid, sampling_grid

_CONDITIONS = (*MASK_SETTINGS, "phase_axis", "simulation", "seed", *NETWORK_FIELDS)


class Checklist(QPushButton):
    """A menu of names to tick, which shows those that are."""

    def __init__(
        self, names: Iterable[str], words: dict[str, str], ticked: tuple[str, ...]
    ) -> None:
        super().__init__()
        self.setMenu(QMenu(self))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.entries = {name: self.menu().addAction(words.get(name, name)) for name in names}
        for name, entry in self.entries.items():
            entry.setCheckable(True)
            entry.toggled.connect(lambda: self._show())
            entry.setChecked(name in ticked)

    @property
    def values(self) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.isChecked()]

    def _show(self) -> None:
        ticked = (self.entries[name].text().partition(" (")[0] for name in self.values)
        self.setText("; ".join(ticked) or "none")


class SweepForm(QWidget):
    threshold_changed = Signal()

    def __init__(self, run_tab: RunTab) -> None:
        super().__init__()
        self.run_tab = run_tab
        self.methods = Checklist(METHODS, METHOD_WORDS, ("scndb", "grappa"))
        self.masks = Checklist(MASK_KINDS, MASK_WORDS, ("regular",))
        self.rates = QLineEdit("2, 3, 4, 5, 6", toolTip="Nominal rates, with commas between")
        self.slices = QSpinBox(maximum=9999, specialValueText="all slices", suffix=" slices")
        self.slices.setToolTip("How many to score, evenly spread, besides those with lesions")
        self.also = QLineEdit(placeholderText="center_lines=16,24; seed=0,1")
        self.also.setToolTip(
            f"Lists for {', '.join(_CONDITIONS[1:])}, or a method's parameter.\n"
            "The rest is as in the Run tab."
        )
        self.least_psnr = QDoubleSpinBox(decimals=1, value=Threshold.psnr, suffix=" dB")
        self.least_ssim = QDoubleSpinBox(maximum=1, singleStep=0.01, specialValueText="any SSIM")
        self.least_contrast = QSpinBox(maximum=100, singleStep=5, suffix=" %")
        self.least_contrast.setValue(round(100 * Threshold.contrast))
        limits = {
            self.least_psnr: "The least tissue PSNR",
            self.least_ssim: "The least tissue SSIM",
            self.least_contrast: "The fraction of its contrast that every lesion must keep",
        }
        for box, tip in limits.items():
            box.setToolTip(f"{tip}; 0 asks for nothing")
            box.valueChanged.connect(lambda: self.threshold_changed.emit())
        for box in (*limits, self.slices):
            box.setButtonSymbols(box.ButtonSymbols.NoButtons)
            box.setStyleSheet("min-width: 40px; padding: 1px")
        fields = {
            "Methods": self.methods,
            "Masks": self.masks,
            "Rates": row(self.rates, self.slices),
            "Also vary": self.also,
            "At least": row(*limits),
        }
        self.setLayout(column(form(fields, label_width=0)))

    @property
    def threshold(self) -> Threshold:
        contrast = self.least_contrast.value() / 100
        return Threshold(self.least_psnr.value(), self.least_ssim.value(), contrast)

    def adopt(self, volume: Volume | None) -> None:
        for field in (self.masks, self.rates):
            field.setEnabled(not volume or volume.source != "undersampled")

    def settings(self, volume: Volume) -> list[Options]:
        method_form, is_full = self.run_tab.method_form, volume.source != "undersampled"
        if not self.methods.values or (is_full and not (self.masks.values and self.rates.text())):
            raise InputError("a sweep needs a method, a mask and a rate")
        given: dict[str, Any] = self.run_tab.mask_form.settings(volume) | method_form.settings()
        lists = {k: given.get(k) for k in _CONDITIONS if is_full or k not in MASK_SETTINGS}
        if is_full:
            lists |= {"mask": self.masks.values, "acceleration": self.rates.text()}
        parameters = dict(given["parameters"]) if given["method"] in self.methods.values else {}
        for name, values in read_assignments(self.also.text().split(";")).items():
            (lists if name in _CONDITIONS else parameters)[name] = values
        model, device = method_form.model(), method_form.device.value
        choices = method_grid(self.methods.values, parameters, model, device)
        return crossed(choices, sampling_grid(**lists))
