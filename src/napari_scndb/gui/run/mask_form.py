"""How to undersample."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from magicgui.widgets import FloatSpinBox, SpinBox
from qtpy.QtWidgets import QFileDialog

from napari_scndb.data.options import Options
from napari_scndb.data.record import Settings
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import MAX_SIDE, Volume
from napari_scndb.display.view import View
from napari_scndb.gui.common.widgets import button, choice, column, form
from napari_scndb.gui.run.fields import Form, add_file, offer
from napari_scndb.gui.run.mask_preview import MaskPreview
from napari_scndb.io.mask_file import read_mask
from napari_scndb.physics.masks import MASK_KINDS, MAX_ACCELERATION, PLANE_KINDS, Mask
from napari_scndb.physics.patterns import Lattice
from napari_scndb.physics.simulate import NOISY_COILS
from napari_scndb.pipeline.sweep_plan import default_rates

_AUTO_LINES = -1
_OWN = "own"
"""What an undersampled scan has by itself: its mask, or its phase direction."""
MASK_WORDS = {
    "equispaced_fraction": "Evenly spaced, exact rate",
    "regular": "Every R-th line (scanner)",
    "equispaced": "Every R-th line, shifted",
    "random": "Random lines",
    "variable_density": "Random, denser centre",
    "magic": "Every R-th line, not mirrored",
    "magic_fraction": "Not mirrored, exact rate",
    "caipirinha": "2-D: CAIPIRINHA",
    "poisson": "2-D: Poisson disc",
    "gaussian_2d": "2-D: random, denser centre",
    "radial": "2-D: radial spokes",
    "spiral": "2-D: spiral",
}
_SIMULATIONS = [
    ("Coils and phase", "coils"),
    ("Raw data with noise", NOISY_COILS),
    ("The image alone", "plain"),
]
_KINDS = [(MASK_WORDS.get(kind, kind), kind) for kind in dict.fromkeys([*MASK_WORDS, *MASK_KINDS])]


class MaskForm(Form):
    def __init__(self) -> None:
        super().__init__()
        self.kind = choice(_KINDS, "Which parts of k-space are measured")
        self.acceleration = FloatSpinBox(
            value=Mask.acceleration,
            min=1,
            max=MAX_ACCELERATION,
            step=1,
            tooltip="The rate to aim for",
        )
        self.acceleration.native.setSuffix(" ×")
        self.lattice = choice(
            [], "The steps between lines and between partitions, and the shift from line to line"
        )
        self.phase_axis = choice(
            [("horizontal", "last"), ("vertical", "first")], "The direction in which ghosts lie"
        )
        self.center = FloatSpinBox(
            max=0.99, step=0.01, tooltip="The fully sampled middle of k-space; auto is 8% at 4×"
        )
        self.center_lines = FloatSpinBox(
            value=_AUTO_LINES,
            min=_AUTO_LINES,
            max=MAX_SIDE,
            step=1,
            tooltip="The calibration lines, in place of the fraction; a 2-D mask has a square",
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
            _SIMULATIONS, "What is made up for a magnitude image before it is undersampled"
        )
        self.browse = button("File…", self._choose_file, "Your own mask: .npy, .h5 or text")
        self.preview = MaskPreview()
        self._details = (
            self.center,
            self.center_lines,
            self.partial_fourier,
            self.phase_resolution,
        )
        self._kind_for_full_scans: Any = self.kind.value
        self._shows_full_scan = True
        for field in (self.kind, self.acceleration):  # first, so that a change has its lattice
            field.changed.connect(self._offer_lattices)
        self.watch(self.kind, self.acceleration, self.lattice, self.phase_axis)
        self.watch(*self._details, self.seed, self.simulation, is_under_more=True)
        leading = {
            "Mask": self.kind.native,
            "Acceleration": self.acceleration.native,
            "Pattern": self.lattice.native,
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
        self._leading = form(leading)
        self.setLayout(column(self._leading, self.preview))
        self.more.setLayout(column(form(more)))
        self._offer_lattices()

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
                used = replace(usual, factors=settings.factors, shift=settings.shift)
                if used.lattice:
                    self.lattice.value = used.lattice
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
            # The simulation that a method or a 2-D mask picks must not stick to the next one.
            needs_raw = settings.sampled_plane or (settings.guide == "raw" and not settings.model)
            if settings.simulation and not (needs_raw and settings.simulation == NOISY_COILS):
                self.simulation.value = settings.simulation
            elif settings.simulation and self.simulation.value == "plain":
                self.simulation.value = Options.simulation

    def settings(self, volume: Volume) -> dict[str, Any]:
        """For :meth:`Options.of`. Fields that do not apply to ``volume`` are greyed out."""
        is_free = not (volume.is_accelerated_raw and self.kind.value == _OWN)
        has_rule, count = self.kind.value in MASK_KINDS, self.center_lines.value
        is_on_planes = self.kind.value in PLANE_KINDS and volume.planes is not None
        self.kind.enabled = is_free
        self.phase_axis.enabled = not (volume.is_accelerated_raw or is_on_planes)
        self.browse.setEnabled(is_free)
        for field in (self.acceleration, *self._details):
            field.enabled = has_rule
        # Greyed out, its last value would read as this scan's rate, which the preview gives.
        self._leading.setRowVisible(self.acceleration.native, has_rule)
        self.center.enabled = has_rule and count == _AUTO_LINES
        self.simulation.enabled = volume.source == "magnitude"
        axis = self.phase_axis.value
        # Left open, a 2-D mask file or the image's own spectrum may settle the axis.
        unsaid = _OWN if _OWN in self.phase_axis.choices else volume.phase_axis
        settings: dict[str, Any] = {
            "simulation": self.simulation.value,
            "seed": self.seed.value,
            "phase_axis": None if axis == unsaid or is_on_planes else axis,
        }
        if self.mask_file:
            return settings | {"mask": read_mask(self.mask_file), "mask_file": self.mask_file}
        if not has_rule:
            return settings
        if self.lattice.choices:
            lattice = self.lattice.value
            settings["factors"] = lattice.line_step, lattice.partition_step
            settings["shift"] = lattice.shift
        return settings | {
            "mask": self.kind.value,
            "acceleration": self.acceleration.value,
            "center_fraction": self.center.value or None if count == _AUTO_LINES else None,
            "center_lines": None if count == _AUTO_LINES else count,
            "partial_fourier": self.partial_fourier.value,
            "phase_resolution": self.phase_resolution.value,
        }

    def show_scan(self, scan: Scan | None) -> None:
        self.preview.show_scan(scan)

    def _offer_lattices(self) -> None:
        """CAIPIRINHA's, for the rate that is set."""
        is_lattice, rate = self.kind.value == "caipirinha", self.acceleration.value
        self._leading.setRowVisible(self.lattice.native, is_lattice)
        lattices = _lattices(int(rate)) if is_lattice and rate == int(rate) else []
        if list(self.lattice.choices) != lattices:
            with self.quietly():
                offer(self.lattice, [(_lattice_name(one), one) for one in lattices])

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a mask")[0]:
            self.use_file(Path(name))


def _lattices(rate: int) -> list[Lattice]:
    """The usual one comes first."""
    steps = [step for step in range(1, rate + 1) if rate % step == 0]
    every = (Lattice(rate // step, step, shift) for step in steps for shift in range(step))
    return list(dict.fromkeys([Lattice.usual(rate), *every]))


def _lattice_name(lattice: Lattice) -> str:
    return f"{lattice.line_step} × {lattice.partition_step}, shift {lattice.shift}"
