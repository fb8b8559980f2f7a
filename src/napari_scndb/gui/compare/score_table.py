"""Zero-filled against the result, for the volume, the slice and the ROI."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QLabel

from napari_scndb.data.result import Metrics
from napari_scndb.gui.common.plots import COLOURS

_PARTS = ("volume", "slice", "region")
_COLUMNS = ("PSNR", "SSIM", "PSNR", "SSIM", "NMSE")
_TIGHT = "padding: 0; margin: 0"
_WIDTHS = (70, 42, 46, 42, 42, 48)


class ScoreTable(QGridLayout):
    def __init__(self) -> None:
        super().__init__()
        self.setVerticalSpacing(0)
        self.setHorizontalSpacing(2)
        self.titles = {part: QLabel(styleSheet=f"font-weight: bold; {_TIGHT}") for part in _PARTS}
        self.cells: dict[tuple[str, str], list[QLabel]] = {}
        self._names: dict[tuple[str, str], QLabel] = {}
        self.addWidget(QLabel("Tissue", styleSheet=_TIGHT), 0, 1, 1, 2)
        self.addWidget(QLabel("Whole image", styleSheet=_TIGHT), 0, 3, 1, 3)
        for left, title in enumerate(_COLUMNS, start=1):
            self.addWidget(QLabel(title, styleSheet=_TIGHT), 1, left)
        for place, part in enumerate(_PARTS):
            top = 2 + 3 * place
            self.addWidget(self.titles[part], top - 1, 0)
            for offset, (name, label) in enumerate(
                zip(COLOURS, ("Zero-filled", "SC-NDB"), strict=True)
            ):
                self.cells[part, name] = [QLabel() for _ in _COLUMNS]
                self._names[part, name] = label_cell = QLabel(
                    label, textFormat=Qt.TextFormat.PlainText
                )
                label_cell.setMaximumWidth(_WIDTHS[0] + 10)
                for left, cell in enumerate([label_cell, *self.cells[part, name]]):
                    cell.setStyleSheet(f"color: {COLOURS[name]}; {_TIGHT}")
                    self.addWidget(cell, top + offset, left)
        for left, width in enumerate(_WIDTHS):
            self.setColumnMinimumWidth(left, width)

    def name_rows(self, input_title: str, method: str) -> None:
        for part in _PARTS:
            self._names[part, "zero_filled"].setText(input_title)
            self._names[part, "reconstruction"].setText(method)

    def fill(self, part: str, title: str, metrics: Metrics | None) -> None:
        self.titles[part].setText(title)
        for name in COLOURS:
            texts = getattr(metrics, name).formatted() if metrics else ["–"] * len(_COLUMNS)
            for cell, text in zip(self.cells[part, name], texts, strict=True):
                cell.setText(text)
