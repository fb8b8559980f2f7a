"""A score against the true rate, with a line for each method. A click asks for that row's run."""

import html
import math
from collections.abc import Sequence
from typing import Any

import pyqtgraph
from matplotlib import colormaps, colors
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.display.answer import Curve
from napari_scndb.display.row_names import RowNames, rate_tick
from napari_scndb.gui.common.plots import still_plot
from napari_scndb.gui.common.widgets import column
from napari_scndb.pipeline.rows import Row

_COLOURS = colormaps["tab10"]
_MOST_NAMED = 5


class SweepPlot(QWidget):
    picked = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.plot = still_plot(135)
        axis = self.plot.getAxis("bottom")
        axis.tickStrings = lambda rates, *_: [rate_tick(rate).replace("\n", ", ") for rate in rates]
        axis.setStyle(maxTextLevel=0)
        axis.setTickDensity(0.5)  # each tick has a rate and a time
        self.legend = self.plot.addLegend(offset=(1, -1), verSpacing=-8, labelTextSize="8pt")
        self.legend.setEnabled(False)  # it must not take the clicks of points behind it
        self.points: list[Any] = []
        self.setLayout(column(self.plot))

    def show_rows(self, rows: Sequence[Row], curve: Curve, least: float | None) -> None:
        self.plot.clear()
        names, self.points = RowNames(rows), []
        has_points = any(
            row["true_acceleration"] and math.isfinite(curve.value(row)) for row in rows
        )
        left = self.plot.getAxis("left")
        left.tickStrings = lambda values, *_: [*map(curve.form.format, values)]
        for axis in (left, self.plot.getAxis("bottom")):
            axis.setStyle(showValues=has_points)
        if least and has_points:
            self.plot.addLine(y=least, pen=pyqtgraph.mkPen("grey", dash=(2, 3)))
        for place, (name, own) in enumerate(names.curves(rows).items()):
            own = [row for row in own if math.isfinite(curve.value(row))]
            colour = colors.to_hex(_COLOURS(place % _COLOURS.N))
            line = [row["true_acceleration"] for row in own], [curve.value(row) for row in own]
            # pyqtgraph reads names as markup.
            self.plot.plot(
                *line, pen=colour, name=html.escape(name) if place < _MOST_NAMED else None
            )
            for row in own:
                if interval := curve.interval(row):
                    self.plot.plot([row["true_acceleration"]] * 2, interval, pen=colour)

            def tip(data: Row, name: str = name, **_: Any) -> str:
                text = f"{name}; {names.mask(data)}: {curve.text(data)}. Click to open it."
                return f"<p>{html.escape(text)}</p>"

            points = pyqtgraph.ScatterPlotItem(
                *line,
                data=own,
                size=9,
                brush=colour,
                pen=None,
                hoverable=True,
                hoverSize=12,
                tip=tip,
            )
            points.sigClicked.connect(
                lambda _, spots, event: self.picked.emit(spots[0].data()["id"])
            )
            self.plot.addItem(points)
            self.points.append(points)
