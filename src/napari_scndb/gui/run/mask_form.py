"""How to undersample."""

from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import FloatSpinBox, SpinBox
from qtpy.QtWidgets import QFileDialog, QLabel

from napari_scndb.data.options import Options
from napari_scndb.data.record import Settings
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import MAX_SIDE, Volume
from napari_scndb.display.view import View
from napari_scndb.gui.common.widgets import button, choice, column, form, pixmap, row, text_label
from napari_scndb.gui.run.fields import Form, add_file, offer
from napari_scndb.io.mask_file import read_mask
from napari_scndb.physics.masks import MASK_KINDS, MAX_ACCELERATION, Mask, true_acceleration
from napari_scndb.physics.simulate import SIMULATIONS
from napari_scndb.pipeline.settings import found_in
from napari_scndb.pipeline.sweep_plan import default_rates

_THUMBNAIL_SIZE = (160, 40)
_AUTO_LINES = -1
_OWN = "own"
"""What an undersampled scan has by itself: its mask, or its phase direction."""
MASK_WORDS = {
    "equispaced_fraction": "Evenly spaced, exact rate",
    "regular": "Every R-th line (scanner)",
    "equispaced": "Every R-th line, shifted",
    "random": "Random lines",
    "variable_density": "Random, denser centre",
    "magic": "Offset halves",
    "magic_fraction": "Offset halves, exact rate",
}
_KINDS = [(MASK_WORDS.get(kind, kind), kind) for kind in dict.fromkeys([*MASK_WORDS, *MASK_KINDS])]


class MaskForm(Form):
    def __init__(self) -> None:
        super().__init__()
        self.kind = choice(_KINDS, "Which phase-encoding lines are measured")
        self.acceleration = FloatSpinBox(
            value=Mask.acceleration, min=1, max=MAX_ACCELERATION, step=1, tooltip="The nominal rate"
        )
        self.acceleration.native.setSuffix(" ×")
        self.phase_axis = choice(
            [("horizontal", "last"), ("vertical", "first")], "The direction in which ghosts lie"
        )
        self.center = FloatSpinBox(
            max=0.99, step=0.01, tooltip="Fully sampled fraction; auto is 0.32/R"
        )
        self.center_lines = FloatSpinBox(
            value=_AUTO_LINES,
            min=_AUTO_LINES,
            max=MAX_SIDE,
            step=1,
            tooltip="The centre as a count of lines, in place of the fraction",
        )
        self.center_lines.native.setDecimals(0)
        self.partial_fourier = FloatSpinBox(
            value=1,
            min=0.5,
            max=1,
            step=0.125,
            tooltip="The fraction kept from one side: 6/8 is 0.75",
        )
        self.phase_resolution = FloatSpinBox(
            value=1, min=0.01, max=1, step=0.05, tooltip="The fraction kept about the centre"
        )
        for box in (self.center, self.partial_fourier, self.phase_resolution):
            box.native.setDecimals(3)
        for center in (self.center, self.center_lines):
            center.native.setSpecialValueText("auto")
        self.seed = SpinBox(max=2**31 - 1, tooltip="Sets the mask, the simulation and the noise")
        self.simulation = choice(
            SIMULATIONS, "coils adds phase and coils; coils+noise makes raw data; plain has none"
        )
        self.browse = button("File…", self._choose_file, "Your own mask: .npy, .h5 or text")
        self.thumbnail = QLabel(toolTip="K-space, with the measured lines in white")
        self.thumbnail.setFixedSize(*_THUMBNAIL_SIZE)
        self.rate = text_label()
        self._details = (
            self.center,
            self.center_lines,
            self.partial_fourier,
            self.phase_resolution,
        )
        self._kind_for_full_scans: Any = self.kind.value
        self._shows_full_scan = True
        self.watch(self.kind, self.acceleration, self.phase_axis)
        self.watch(*self._details, self.seed, self.simulation, is_under_more=True)
        leading = {
            "Mask": self.kind.native,
            "Acceleration": self.acceleration.native,
            "Phase direction": self.phase_axis.native,
        }
        more = {
            "Own mask": self.browse,
            "Centre fraction": self.center.native,
            "Centre lines": self.center_lines.native,
            "Partial Fourier": self.partial_fourier.native,
            "Resolution": self.phase_resolution.native,
            "Seed": self.seed.native,
            "Simulation": self.simulation.native,
        }
        self.setLayout(column(form(leading), row(self.thumbnail, self.rate)))
        self.more.setLayout(column(form(more)))

    @property
    def mask_file(self) -> Path | None:
        return self.kind.value if isinstance(self.kind.value, Path) else None

    @property
    def restores(self) -> bool:
        """Whether it is set up for a scan that is taken as it is."""
        return _OWN in self.kind.choices

    def use_file(self, path: Path) -> None:
        with self.quietly():
            add_file(self.kind, path)
        self.changed.emit()

    def adopt(self, volume: Volume, restores: bool) -> None:
        """Offer what fits this volume. One that is restored as it is starts on its own sampling."""
        view, own = View.of(volume.geometry), []
        if restores:
            own = [("As in the file" if volume.raw else "As found in the image", _OWN)]
        if self._shows_full_scan:
            self._kind_for_full_scans = self.kind.value
        self._shows_full_scan = volume.source != "undersampled"
        box = self.kind.native
        offered = [(box.itemText(place), kind) for place, kind in enumerate(self.kind.choices)]
        axes = [(view.direction_name(axis), axis) for axis in ("last", "first")]
        with self.quietly():
            offer(self.kind, own + [entry for entry in offered if entry[1] != _OWN])
            self.kind.value = _OWN if own else self._kind_for_full_scans
            if volume.is_accelerated_raw and not restores:
                # The lowest rate whose lines are among the scan's own.
                self.kind.value = "regular"
                self.acceleration.value = min(default_rates(volume), default=MAX_ACCELERATION)
            is_found = bool(own) and not volume.raw
            offer(self.phase_axis, own + axes if is_found else axes)
            self.phase_axis.value = _OWN if is_found else volume.phase_axis

    def restore(self, settings: Settings, mask_file: Path | None) -> None:
        with self.quietly():
            if mask_file:
                add_file(self.kind, mask_file)
            elif settings.mask and settings.acceleration:
                self.kind.value, self.acceleration.value = settings.mask, settings.acceleration
                usual = Mask(settings.mask, settings.acceleration)
                fraction, count = settings.center_fraction, settings.center_lines
                self.center.value = 0 if fraction in (None, usual.center) else fraction
                self.center_lines.value = (
                    _AUTO_LINES if count in (None, usual.center_count) else count
                )
                self.partial_fourier.value = settings.partial_fourier
                self.phase_resolution.value = settings.phase_resolution
            elif _OWN in self.kind.choices:
                self.kind.value = _OWN
            self.seed.value, self.phase_axis.value = settings.seed, settings.phase_axis
            # Other methods pick their own simulation, which must not stick to the next one.
            if settings.simulation and (settings.guide != "raw" or settings.model):
                self.simulation.value = settings.simulation
            elif settings.simulation and self.simulation.value == "plain":
                self.simulation.value = Options.simulation

    def settings(self, volume: Volume) -> dict[str, Any]:
        """For :meth:`Options.of`. Fields that do not apply to ``volume`` are greyed out."""
        is_free = not (volume.is_accelerated_raw and self.kind.value == _OWN)
        has_rule, count = self.kind.value in MASK_KINDS, self.center_lines.value
        self.kind.enabled, self.phase_axis.enabled = is_free, not volume.is_accelerated_raw
        self.browse.setEnabled(is_free)
        for field in (self.acceleration, *self._details):
            field.enabled = has_rule
        self.center.enabled = has_rule and count == _AUTO_LINES
        self.simulation.enabled = volume.source == "magnitude"
        axis = self.phase_axis.value
        # Left open, a 2-D mask file or the image's own spectrum may settle the axis.
        unsaid = _OWN if _OWN in self.phase_axis.choices else volume.phase_axis
        settings = {
            "simulation": self.simulation.value,
            "seed": self.seed.value,
            "phase_axis": None if axis == unsaid else axis,
        }
        if self.mask_file:
            return settings | {"mask": read_mask(self.mask_file), "mask_file": self.mask_file}
        if not has_rule:
            return settings
        return settings | {
            "mask": self.kind.value,
            "acceleration": self.acceleration.value,
            "center_fraction": self.center.value or None if count == _AUTO_LINES else None,
            "center_lines": None if count == _AUTO_LINES else count,
            "partial_fourier": self.partial_fourier.value,
            "phase_resolution": self.phase_resolution.value,
        }

    def show_scan(self, scan: Scan | None) -> None:
        is_found = scan and not scan.sampling and scan.volume.is_undersampled_image
        lines = found_in(scan).lines if scan and is_found else None
        if scan and scan.sampling:
            lines = scan.sampling.measured[len(scan) // 2]
        if scan is None or lines is None:
            self.thumbnail.clear()
            self.rate.setText("No skipped lines are known" if scan else "")
            return
        rate = scan.true_acceleration or true_acceleration(lines)
        title = "Found: about" if is_found else "True rate"
        self.rate.setText(f"{title} {rate:.2f}×\n{lines.sum()} of {len(lines)} lines")
        white = np.broadcast_to(lines.astype(np.uint8) * 255, (3, 1, len(lines)))
        turned = View.of(scan.volume.geometry)(scan.turned(white))
        self.thumbnail.setPixmap(pixmap(turned, *_THUMBNAIL_SIZE))

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a mask")[0]:
            self.use_file(Path(name))
