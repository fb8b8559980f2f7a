"""What the tabs' charts have in common."""

from typing import Any

import pyqtgraph

COLOURS = {"zero_filled": "#9aa0a6", "reconstruction": "#4fc3f7"}


def still_plot(height: int, **labels: str) -> Any:
    """A chart that the mouse neither pans nor zooms."""
    plot = pyqtgraph.PlotWidget(labels=labels)
    plot.setMenuEnabled(False)
    plot.setMouseEnabled(False, False)
    plot.hideButtons()
    plot.setFixedHeight(height)
    return plot
