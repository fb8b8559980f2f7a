"""Where one subband lies in k-space, and the error in each."""

import numpy as np
import pyqtgraph
from qtpy.QtWidgets import QLabel, QWidget

from napari_scndb.data.result import Result
from napari_scndb.display.subbands import SCALES, SUBBANDS, Subband, SubbandViews
from napari_scndb.gui.common.plots import COLOURS, still_plot
from napari_scndb.gui.common.widgets import column, pixmap, row, text_label
from napari_scndb.physics.subbands import N_DIRECTIONS

_DIAGRAM_SIDE = 90


class SubbandDetails(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.diagram, self.about_tile = QLabel(), text_label()
        self.diagram.setFixedSize(_DIAGRAM_SIDE, _DIAGRAM_SIDE)
        self.chart = still_plot(100, left="error, %")
        middles = [((level + 0.5) * N_DIRECTIONS - 0.5, name) for level, name in enumerate(SCALES)]
        self.chart.getAxis("bottom").setTicks([middles])
        self.chart.setToolTip("Each subband's error: the input in grey, the result in blue")
        places = np.arange(len(SUBBANDS))
        self.bars = {
            name: pyqtgraph.BarGraphItem(
                x=places, height=0 * places, width=width, brush=colour, pen=None
            )
            for (name, colour), width in zip(COLOURS.items(), (0.85, 0.5), strict=True)
        }
        for bars in self.bars.values():
            self.chart.addItem(bars)
        self._marker = self.chart.addLine(x=0, pen="orange")
        self.setLayout(column(row(self.diagram, self.about_tile), self.chart))

    def show_slice(self, views: SubbandViews, result: Result, index: int, picked: Subband) -> None:
        reference = result.reference
        self.chart.setVisible(reference is not None)
        for bars, images in zip(
            self.bars.values(), (result.zero_filled, result.image), strict=True
        ):
            if reference and result.finished[index]:
                bars.setOpts(height=views.errors(reference.image[index], images[index]))
            else:
                bars.setOpts(height=np.zeros(len(SUBBANDS)))
        self._marker.setValue(SUBBANDS.index(picked))
        colours, fraction = views.frequency_plane(index, picked)
        self.diagram.setPixmap(pixmap(colours, _DIAGRAM_SIDE, _DIAGRAM_SIDE))
        sampled = "is unknown" if fraction is None else f"samples {fraction:.0%} of it"
        self.about_tile.setText(
            f"{picked.name.capitalize()} at {picked.degrees} come from this wedge of k-space. "
            f"The mask {sampled}."
        )
