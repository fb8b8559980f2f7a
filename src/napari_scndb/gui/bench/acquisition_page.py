"""The measured k-space, the coils' images and GRAPPA's noise amplification."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from numpy.typing import NDArray
from qtpy.QtWidgets import QCheckBox, QSpinBox, QWidget

from napari_scndb.display.acquisition import AMPLIFICATION_LIMITS, KSPACE_LIMITS, AcquisitionViews
from napari_scndb.display.slices import Slices
from napari_scndb.display.view import View
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.run_panes import pane_name, stamp_of
from napari_scndb.gui.common.widgets import column, form, text_label
from napari_scndb.gui.workspace import Workspace
from napari_scndb.methods.grappa import Grappa

_KSPACE = "K-space is shown over all coils, in dB below its peak. What is skipped is black."
_MIDDLE_PLANE = (
    "The mask of a 3-D scan lies on its planes across the readout. These panes show the middle "
    "one; click “Planes” above for the others."
)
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
        pixels = self._stack(views.kspace_shape, views.kspace)
        kspace = Pane(name, pixels, KSPACE_LIMITS, "gray", stamp, is_anatomy=False)
        panes = {"kspace": replace(kspace, is_turned=scan.planes is not None)}
        if not (reason := views.why_no_amplification):
            grappa = run.method if run and isinstance(run.method, Grappa) else Grappa()
            pane = self._image_pane(
                "GRAPPA's g-factor", partial(views.amplification, grappa=grappa)
            )
            panes["amplification"] = replace(
                pane, limits=AMPLIFICATION_LIMITS, colours="viridis", stamp=stamp
            )
        about = [_KSPACE if views.has_coils else _SPECTRUM, reason or _AMPLIFICATION]
        self.about.setText("\n\n".join([_MIDDLE_PLANE, *about] if scan.planes else about))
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
        if number:
            one = partial(views.coil, coil=number - 1, as_measured=as_measured)
            return replace(self._image_pane(f"Coil {number}", one), stamp=stamp)
        pixels = self._stack(views.tiling.shape, partial(views.mosaic, as_measured=as_measured))
        name, places = pane_name("Coils", scan.volume), views.tiling.caption_places
        return Pane(
            name, pixels, (0, 1), "gray", stamp, is_anatomy=False, is_turned=True, captions=places
        )

    def _image_pane(self, title: str, compute: Callable[[int], NDArray]) -> Pane:
        """A 3-D scan's plane does not lie on its slices, and is turned by its own directions."""
        scan = self.workspace.scan
        assert scan
        name = pane_name(title, scan.volume)
        if not scan.planes:
            return Pane(name, self._stack(scan.volume.shape[1:], compute), (0, 1), "gray")
        view = View.of(scan.planes.volume.geometry)
        shape = view.turned_shape(scan.planes.volume.shape[1:])
        pixels = self._stack(shape, lambda index: view(compute(index)))
        return Pane(name, pixels, (0, 1), "gray", is_anatomy=False, is_turned=True)

    def _stack(self, shape: tuple[int, ...], compute: Callable[[int], NDArray]) -> Slices:
        """Every slice of a 3-D scan under a 2-D mask shows the middle plane."""
        scan = self.workspace.scan
        assert scan
        if not scan.planes:
            return Slices((len(scan), *shape), compute, slow=True)
        middle = cache(partial(compute, len(scan.planes) // 2))
        return Slices((len(scan), *shape), lambda _: middle(), slow=True)
