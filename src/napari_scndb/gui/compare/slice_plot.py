"""Tissue PSNR by slice. A click asks for that slice."""

from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.data.result import Result
from napari_scndb.gui.common.plots import COLOURS, still_plot
from napari_scndb.gui.common.widgets import column


class SlicePlot(QWidget):
    clicked = Signal(int)

    def __init__(self) -> None:
        super().__init__(toolTip="Click to go to a slice. Hollow points are nearly empty slices.")
        self.plot = still_plot(120, left="tissue, dB", bottom="slice")
        self.curves = {
            name: self.plot.plot(pen=colour, symbol="o", symbolSize=5, symbolPen=colour)
            for name, colour in COLOURS.items()
        }
        self.marker = self.plot.addLine(x=1, pen="orange")
        self.plot.scene().sigMouseClicked.connect(self._clicked)
        self.setLayout(column(self.plot))
        self.setFixedHeight(self.plot.height())

    def show_result(self, result: Result | None) -> None:
        by_slice = [result.slice_metrics(i) for i in range(len(result.image))] if result else []
        for name, curve in self.curves.items():
            psnr = np.array(
                [metrics and getattr(metrics, name).tissue_psnr for metrics in by_slice], float
            )
            if result is None or not np.isfinite(psnr).any():
                curve.clear()
                continue
            hollow, filled = pyqtgraph.mkBrush("k"), pyqtgraph.mkBrush(COLOURS[name])
            brushes = [hollow if empty else filled for empty in result.nearly_empty]
            curve.setData(np.arange(len(psnr)) + 1, psnr, connect="finite", symbolBrush=brushes)
        self.plot.setXRange(1, max(len(by_slice), 2))

    def _clicked(self, event: Any) -> None:
        self.clicked.emit(round(self.plot.getViewBox().mapSceneToView(event.scenePos()).x()) - 1)
