"""The first choice about a scan: make it faster, or take it as it is."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.data.volume import Volume
from napari_scndb.gui.common.widgets import button, row


class PurposeChoice(QWidget):
    chosen = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.restores = False
        self.simulate_button = button(
            "Simulate a faster scan",
            lambda: self._choose(restores=False),
            "Leave out lines of k-space, restore them, and compare with this scan",
            checkable=True,
        )
        self.restore_button = button(
            "Restore this scan as it is",
            lambda: self._choose(restores=True),
            "Take it as the scanner made it: no line is left out, and nothing is simulated",
            checkable=True,
        )
        self.setLayout(row(self.simulate_button, self.restore_button))

    def adopt(self, volume: Volume | None) -> None:
        """Offer what can be done with this volume, as it was opened."""
        self.setVisible(bool(volume and volume.kind == "magnitude"))
        is_final = volume is None or volume.is_undersampled_image or volume.has_2d_mask
        self.simulate_button.setEnabled(not is_final)
        self.restore_button.setEnabled(bool(volume and volume.source != "kspace"))

    def select(self, restores: bool) -> None:
        self.restores = restores
        self.simulate_button.setChecked(not restores)
        self.restore_button.setChecked(restores)

    def _choose(self, restores: bool) -> None:
        is_new = restores != self.restores
        self.select(restores)
        if is_new:
            self.chosen.emit()
