"""The measured k-space, the coils' images and GRAPPA's noise amplification."""

from functools import partial

from qtpy.QtWidgets import QCheckBox, QSpinBox, QWidget

from napari_scndb.display.acquisition import AMPLIFICATION_LIMITS, KSPACE_LIMITS, AcquisitionViews
from napari_scndb.display.slices import Slices
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.run_panes import pane_name, stamp_of
from napari_scndb.gui.common.widgets import column, form, text_label
from napari_scndb.gui.workspace import Workspace
from napari_scndb.methods.grappa import Grappa

_KSPACE = "K-space is shown over all coils, in dB below its peak. Skipped lines are black."
_SPECTRUM = "This file holds no k-space. The pane shows its magnitude image's spectrum."
_AMPLIFICATION = (
    "The g-factor is GRAPPA's noise over a full scan's, divided by the root of the true rate. It "
    "takes the coils' noise as equal and independent. Regularisation can bring it below 1."
)


class AcquisitionPage(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.about = workspace, text_label()
        self.coil = QSpinBox(specialValueText="all", keyboardTracking=False)
        self.as_measured = QCheckBox("Under the mask, with its aliasing")
        self.setLayout(column(form({"Coil": self.coil}), self.as_measured, self.about, None))
        self._made: tuple[AcquisitionViews, dict[str, Pane]] | None = None
        for signal in (self.coil.valueChanged, self.as_measured.toggled):
            signal.connect(lambda: workspace.rearrange())
        workspace.run_changed.connect(self._forget)

    def layout_panes(self) -> dict[str, Pane] | None:
        if self.workspace.scan is None:
            return None
        views, fixed = self._made = self._made or self._fixed_panes()
        panes = {"zero_filled": self.workspace.usual_panes()["zero_filled"]}
        panes["kspace"] = fixed["kspace"]
        if views.has_coils:
            panes["coils"] = self._coil_pane(views)
        return panes | fixed

    def _forget(self) -> None:
        self._made = None

    def _fixed_panes(self) -> tuple[AcquisitionViews, dict[str, Pane]]:
        scan, run = self.workspace.scan, self.workspace.run
        assert scan
        views, volume, stamp = AcquisitionViews(scan), scan.volume, stamp_of(scan)
        name = pane_name("K-space, dB" if views.has_coils else "Spectrum, dB", volume)
        pixels = Slices((len(scan), *views.kspace_shape), views.kspace, slow=True)
        panes = {"kspace": Pane(name, pixels, KSPACE_LIMITS, "gray", stamp, is_anatomy=False)}
        if not (reason := views.why_no_amplification):
            grappa = run.method if run and isinstance(run.method, Grappa) else Grappa()
            pixels = Slices(volume.shape, partial(views.amplification, grappa=grappa), slow=True)
            name = pane_name("GRAPPA's g-factor", volume)
            panes["amplification"] = Pane(name, pixels, AMPLIFICATION_LIMITS, "viridis", stamp)
        self.about.setText(
            f"{_KSPACE if views.has_coils else _SPECTRUM}\n\n{reason or _AMPLIFICATION}"
        )
        self.coil.blockSignals(True)
        self.coil.setMaximum(views.n_coils)
        self.coil.blockSignals(False)
        self.coil.setEnabled(views.has_coils)
        self.as_measured.setEnabled(views.has_coils and volume.source != "undersampled")
        return views, panes

    def _coil_pane(self, views: AcquisitionViews) -> Pane:
        scan, number = views.scan, self.coil.value()
        as_measured = self.as_measured.isChecked() or scan.volume.source == "undersampled"
        unmasked = "SIMULATED" if scan.simulation else ""
        stamp = stamp_of(scan) if as_measured else unmasked
        name = pane_name(f"Coil {number}" if number else "Coils", scan.volume)
        if number:
            one = partial(views.coil, coil=number - 1, as_measured=as_measured)
            return Pane(name, Slices(scan.volume.shape, one, slow=True), (0, 1), "gray", stamp)
        every = partial(views.mosaic, as_measured=as_measured)
        pixels = Slices((len(scan), *views.tiling.shape), every, slow=True)
        places = views.tiling.caption_places
        return Pane(
            name, pixels, (0, 1), "gray", stamp, is_anatomy=False, is_turned=True, captions=places
        )
