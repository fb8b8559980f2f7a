"""Scores for the slice on screen and for the volume, and PSNR by slice."""

from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_scndb.gui.widgets import column, text_label
from napari_scndb.result import Metrics, Result

_COLOURS = {"zero_filled": "#9aa0a6", "reconstruction": "#4fc3f7"}


class _ScoreTable(QGridLayout):
    def __init__(self) -> None:
        super().__init__()
        self.title = QLabel(styleSheet="font-weight: bold")
        self.cells = {name: [QLabel() for _ in range(3)] for name in _COLOURS}
        rows = [[self.title, *map(QLabel, ("PSNR, dB", "SSIM", "NMSE"))]]
        for name, label in zip(_COLOURS, ("Zero-filled", "SC-NDB"), strict=True):
            rows.append([QLabel(label, styleSheet=f"color: {_COLOURS[name]}"), *self.cells[name]])
        for top, widgets in enumerate(rows):
            for left, widget in enumerate(widgets):
                self.addWidget(widget, top, left)
        self.setColumnMinimumWidth(0, 105)

    def fill(self, title: str, metrics: Metrics | None) -> None:
        self.title.setText(title)
        for name, cells in self.cells.items():
            texts = getattr(metrics, name).formatted() if metrics else ["–"] * 3
            for cell, text in zip(cells, texts, strict=True):
                cell.setText(text)


class MetricsTab(QWidget):
    slice_clicked = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.slice_table, self.volume_table = _ScoreTable(), _ScoreTable()
        self.caption = text_label()
        self.plot = pyqtgraph.PlotWidget(labels={"left": "PSNR, dB", "bottom": "slice"})
        self.plot.setMenuEnabled(False)
        self.plot.setMouseEnabled(False, False)
        self.plot.hideButtons()
        self.plot.setFixedHeight(150)
        self.curves = {
            name: self.plot.plot(
                pen=colour, symbol="o", symbolSize=4, symbolBrush=colour, symbolPen=None
            )
            for name, colour in _COLOURS.items()
        }
        self.marker = self.plot.addLine(x=0, pen="orange")
        self.plot.scene().sigMouseClicked.connect(self._clicked)
        self.setLayout(column(self.slice_table, self.volume_table, self.plot, self.caption, None))
        self.show_result(None, 0)

    def show_result(self, result: Result | None, index: int) -> None:
        self.show_slice(result, index)
        if result is None or not result.finished.any():
            self.volume_table.fill("Volume", None)
            self.caption.setText("Nothing is reconstructed yet.")
            for curve in self.curves.values():
                curve.setData([], [])
            return
        done, total = int(result.finished.sum()), len(result.finished)
        self.volume_table.fill("Volume" if done == total else f"{done} of {total}", result.metrics)
        missing = "" if result.data_range else "\nThere is no reference to score against."
        self.caption.setText(result.caption() + missing)
        by_slice = [result.slice_metrics(index) for index in range(total)]
        for name, curve in self.curves.items():
            psnr = np.array([m and getattr(m, name).psnr for m in by_slice], float)
            known = np.isfinite(psnr).any()
            curve.setData(psnr if known else [], connect="finite")
        self.plot.setXRange(0, total - 1)

    def show_slice(self, result: Result | None, index: int) -> None:
        self.slice_table.fill(f"Slice {index}", result.slice_metrics(index) if result else None)
        self.marker.setValue(index)

    def _clicked(self, event: Any) -> None:
        self.slice_clicked.emit(round(self.plot.getViewBox().mapSceneToView(event.scenePos()).x()))
