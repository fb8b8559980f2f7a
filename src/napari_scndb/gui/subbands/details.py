"""Where one subband lies in k-space, and the error in each."""

import numpy as np
import pyqtgraph
from qtpy.QtWidgets import QLabel, QWidget

from napari_scndb.display.mosaic import N_SUBBANDS, frequency_plane, subband_errors
from napari_scndb.gui.common.plots import COLOURS, still_plot
from napari_scndb.gui.common.widgets import column, pixmap, row, text_label
from napari_scndb.gui.subbands.mosaics import SubbandMosaic
from napari_scndb.physics.subbands import N_DIRECTIONS, N_LEVELS

_DIAGRAM_SIDE = 130


class SubbandDetails(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.tile = 1
        self.diagram, self.about_tile = QLabel(), text_label()
        self.diagram.setFixedSize(_DIAGRAM_SIDE, _DIAGRAM_SIDE)
        self.chart = still_plot(130, left="error, %")
        middles = [
            ((level + 0.5) * N_DIRECTIONS - 0.5, f"level {level}") for level in range(N_LEVELS)
        ]
        self.chart.getAxis("bottom").setTicks([middles])
        self.chart.setToolTip("Each subband's error: zero-filled in grey, the result in blue")
        places = np.arange(N_SUBBANDS)
        self.bars = {
            name: pyqtgraph.BarGraphItem(
                x=places, height=0 * places, width=width, brush=colour, pen=None
            )
            for (name, colour), width in zip(COLOURS.items(), (0.85, 0.5), strict=True)
        }
        for bars in self.bars.values():
            self.chart.addItem(bars)
        self._marker = self.chart.addLine(x=self.tile, pen="orange")
        self.setLayout(column(row(self.diagram, self.about_tile), self.chart))

    def show_slice(self, mosaic: SubbandMosaic, index: int) -> None:
        scan, reference = mosaic.run.scan, mosaic.reference(index)
        compared = (scan.turned(mosaic.result.zero_filled[index]), mosaic.estimate(index))
        for bars, image in zip(self.bars.values(), compared, strict=True):
            if reference is None or image is None or np.isnan(image).any():
                bars.setOpts(height=np.zeros(N_SUBBANDS))
            else:
                bars.setOpts(height=subband_errors(reference, image))
        self._marker.setValue(self.tile)
        rows, columns = mosaic.cropped_shape
        lines = scan.sampling.measured[index] if scan.sampling else None
        shape = (rows, columns if lines is None else len(lines))
        colours, fraction = frequency_plane(shape, lines, self.tile)
        self.diagram.setPixmap(pixmap(mosaic.turn(colours), _DIAGRAM_SIDE, _DIAGRAM_SIDE))
        sampled = (
            "The mask is unknown."
            if fraction is None
            else f"The mask samples {fraction:.0%} of it."
        )
        self.about_tile.setText(f"{mosaic.tiling.captions[self.tile]} in k-space.\n{sampled}")
