"""What a sweep varies, and the lesions that it scatters."""

from collections.abc import Iterable
from typing import Any

from qtpy.QtWidgets import (
    QCheckBox,
    QLabel,
    QLineEdit,
    QMenu,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QWidget,
)

from napari_scndb.data.lesions import lesion_unit
from napari_scndb.data.options import LATTICE_SETTINGS, MASK_SETTINGS, Options, read_assignments
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.gui.common.widgets import column, form, row
from napari_scndb.gui.run.mask_form import MASK_WORDS
from napari_scndb.gui.run.method_form import METHOD_WORDS, MODEL_WORDS
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.methods.packaged import PACKAGED
from napari_scndb.physics.masks import MASK_KINDS
from napari_scndb.pipeline.grid import NETWORK_FIELDS, crossed, method_grid, numbers, sampling_grid
from napari_scndb.pipeline.sweep_lesions import Scattering
from napari_scndb.pipeline.sweep_plan import default_rates, lattice_settings

_RATES = (2, 3, 4, 5, 6)
_AS_ACQUIRED = "as acquired"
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
            entry.toggled.connect(lambda: self.show_ticked())
            entry.setChecked(name in ticked)

    @property
    def values(self) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.isChecked()]

    def show_ticked(self, instead: str = "") -> None:
        ticked = (self.entries[name].text().partition(" (")[0] for name in self.values)
        self.setText(instead or "; ".join(ticked) or "none")


class SweepForm(QWidget):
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
            f"Lists for {', '.join((*_CONDITIONS[1:], *LATTICE_SETTINGS))},\n"
            "or a method's parameter. "
            "The rest is as in the Run tab."
        )
        self.slices.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
        self.slices.setStyleSheet("min-width: 40px; padding: 1px")
        self.scatters = QCheckBox(checked=True, toolTip="Scatter lesions in ever new places")
        self.sizes = QLineEdit(_listed(Scattering.diameters), toolTip="Diameters", maximumWidth=40)
        self.contrasts = QLineEdit(",".join(f"{100 * own:g}" for own in Scattering.contrasts))
        self.contrasts.setToolTip("Contrasts; a negative one is darker")
        self.unit = QLabel()
        for field in (self.sizes, self.contrasts):
            self.scatters.toggled.connect(field.setEnabled)
        lesions = row(self.scatters, self.sizes, self.unit, self.contrasts, QLabel("%"))
        self._fields = form(
            {
                "Methods": self.methods,
                "Masks": self.masks,
                "Rates": row(self.rates, self.slices),
                "Lesions": lesions,
                "Also vary": self.also,
            },
            label_width=0,
        )
        self.setLayout(column(self._fields))
        self._offered_rates = ""
        self.adopt(None, varies_mask=True)

    def adopt(self, volume: Volume | None, varies_mask: bool) -> None:
        """Accelerated raw data can only be masked at multiples of their own rate."""
        self._varies_mask = varies_mask
        for field in (self.masks, self.rates):
            field.setEnabled(varies_mask)
        self.masks.show_ticked("" if varies_mask else _AS_ACQUIRED)
        self.unit.setText(lesion_unit(volume) if volume else "mm")
        rates = _AS_ACQUIRED
        if varies_mask:
            rates = _listed(
                default_rates(volume) if volume and volume.is_accelerated_raw else _RATES
            )
        if rates != self._offered_rates:
            self._offered_rates = rates
            self.rates.setText(rates)

    def scattering(self) -> Scattering | None:
        if not self.scatters.isChecked():
            return None
        sizes = numbers(self.sizes.text(), "a lesion's size")
        percentages = numbers(self.contrasts.text(), "a lesion's contrast")
        if not (sizes and percentages):
            raise InputError("scattered lesions need a size and a contrast")
        return Scattering(sizes, [own / 100 for own in percentages], is_required=False)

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
        conditions = (*_CONDITIONS, *lattice_settings(lists.get("mask")))
        for name, values in read_assignments(self.also.text().split(";")).items():
            (lists if name in conditions else parameters)[name] = values
        if "factors" in lists:  # they set the rate
            del lists["acceleration"]
        ticked = self.methods.values
        models: list[Any] = [method_form.model()] if "scndb" in ticked else []
        models += [PACKAGED[name] for name in ticked if name in PACKAGED]
        methods = list(dict.fromkeys("scndb" if name in PACKAGED else name for name in ticked))
        choices = method_grid(methods, parameters, models, method_form.device.value)
        return crossed(choices, sampling_grid(**lists))


def _listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)
