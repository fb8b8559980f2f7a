"""A sweep's threshold: a button that opens its limits, each with its name."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QDoubleSpinBox, QMenu, QPushButton, QWidget, QWidgetAction

from napari_scndb.display.answer import Threshold
from napari_scndb.gui.common.widgets import form

# By the threshold's field: the label, the suffix, the decimals and the highest value.
_LIMITS = {
    "contrast": ("A lesion passes if it keeps", " % of its contrast", 0, 100),
    "detectability": ("and has a detectability of at least", "", 1, 1000),
    "passing": ("Lesions that must pass", " %, with 95% confidence", 0, 100),
    "invented": ("Invented structures, at most", " a slice", 2, 1000),
    "lost": ("Lost detail, at most", " % of the body", 1, 100),
    "psnr": ("Tissue PSNR, at least", " dB", 1, 100),
    "ssim": ("Tissue SSIM, at least", "", 2, 1),
}
_PERCENTAGES, _UPPER_LIMITS = ("contrast", "passing", "lost"), ("invented", "lost")


class ThresholdButton(QPushButton):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__("Threshold", toolTip="What a rate, and every lower one, must meet")
        self.boxes: dict[str, QDoubleSpinBox] = {}
        for name, (_, suffix, decimals, most) in _LIMITS.items():
            box = self.boxes[name] = QDoubleSpinBox(suffix=suffix, decimals=decimals, maximum=most)
            box.setSingleStep(10**-decimals)
            box.setValue(_scale(name) * getattr(Threshold, name))
            if name not in _UPPER_LIMITS:
                box.setSpecialValueText("any")
            box.valueChanged.connect(lambda: self.changed.emit())
        self.fields, entry = QWidget(), QWidgetAction(self)
        self.fields.setLayout(form({_LIMITS[name][0]: box for name, box in self.boxes.items()}))
        entry.setDefaultWidget(self.fields)
        self.setMenu(QMenu(self))
        self.menu().addAction(entry)

    @property
    def threshold(self) -> Threshold:
        return Threshold(**{name: box.value() / _scale(name) for name, box in self.boxes.items()})


def _scale(name: str) -> int:
    return 100 if name in _PERCENTAGES else 1
