"""How much of the estimated noise to remove."""

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QLabel, QSlider, QWidget

from napari_scndb.gui.common.widgets import row

_N_STEPS = 20


class DenoiseSlider(QWidget):
    """Its ``value`` is None until the user moves it, since the default depends on the scan."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__(toolTip="The fraction of the estimated noise that is removed")
        self.value: float | None = None
        self.slider = QSlider(Qt.Orientation.Horizontal, maximum=_N_STEPS, pageStep=2)
        self.slider.wheelEvent = lambda event: event.ignore()
        self.slider.valueChanged.connect(self._moved)
        self.readout = QLabel(minimumWidth=40)
        self.setLayout(row(self.slider, self.readout))
        # A drag moves it faster than the pictures can follow.
        self._news = QTimer(self, singleShot=True, interval=0)
        self._news.timeout.connect(self.changed)

    def show_strength(self, strength: float) -> None:
        self.slider.blockSignals(True)
        self.slider.setValue(round(strength * _N_STEPS))
        self.slider.blockSignals(False)
        self.readout.setText(f"{strength:.2f}")

    def _moved(self, position: int) -> None:
        self.value = position / _N_STEPS
        self._news.start()
