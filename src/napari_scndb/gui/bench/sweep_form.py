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
from napari_scndb.gui.run.method_form import METHOD_WORDS, MODEL_WORDS
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.methods.packaged import PACKAGED
from napari_scndb.physics.masks import MASK_KINDS
from napari_scndb.pipeline.grid import NETWORK_FIELDS, crossed, method_grid, sampling_grid
from napari_scndb.pipeline.sweep_plan import default_rates

_RATES = (2, 3, 4, 5, 6)
_WORDS = METHOD_WORDS | {name: f"SC-NDB {words}" for name, words in MODEL_WORDS.items()}
_WORDS["scndb"] = "SC-NDB (the Run tab's model)"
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
        others = [str(name) for name in run_tab.method_form.method.choices if name != "scndb"]
        self.methods = Checklist(["scndb", *PACKAGED, *others], _WORDS, ("scndb", "grappa"))
        self.masks = Checklist(MASK_KINDS, MASK_WORDS, ("regular",))
        self.rates = QLineEdit(toolTip="Nominal rates, with commas between")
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
        self._offered_rates: tuple[int, ...] = ()
        self.adopt(None, is_simulating=False)

    @property
    def threshold(self) -> Threshold:
        contrast = self.least_contrast.value() / 100
        return Threshold(self.least_psnr.value(), self.least_ssim.value(), contrast)

    def adopt(self, volume: Volume | None, is_simulating: bool) -> None:
        """Accelerated raw data can only be masked at multiples of their own rate."""
        self._varies_mask = is_simulating or volume is None
        for field in (self.masks, self.rates):
            field.setEnabled(self._varies_mask)
        rates = default_rates(volume) if volume and volume.is_accelerated_raw else _RATES
        if rates != self._offered_rates:
            self._offered_rates = rates
            self.rates.setText(", ".join(map(str, rates)))

    def settings(self, volume: Volume) -> list[Options]:
        method_form, varies_mask = self.run_tab.method_form, self._varies_mask
        if not self.methods.values or (
            varies_mask and not (self.masks.values and self.rates.text())
        ):
            raise InputError("a sweep needs a method, a mask and a rate")
        given: dict[str, Any] = self.run_tab.mask_form.settings(volume) | method_form.settings(
            volume
        )
        lists = {k: given.get(k) for k in _CONDITIONS if varies_mask or k not in MASK_SETTINGS}
        if varies_mask:
            lists |= {"mask": self.masks.values, "acceleration": self.rates.text()}
        parameters = dict(given["parameters"]) if given["method"] in self.methods.values else {}
        for name, values in read_assignments(self.also.text().split(";")).items():
            (lists if name in _CONDITIONS else parameters)[name] = values
        ticked = self.methods.values
        models: list[Any] = [method_form.model()] if "scndb" in ticked else []
        models += [PACKAGED[name] for name in ticked if name in PACKAGED]
        methods = list(dict.fromkeys("scndb" if name in PACKAGED else name for name in ticked))
        choices = method_grid(methods, parameters, models, method_form.device.value)
        return crossed(choices, sampling_grid(**lists))
