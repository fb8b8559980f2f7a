"""What the panes show, for the parts that draw over them or fill them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QObject
from qtpy.QtWidgets import QWidget

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.result import Region
from napari_scndb.display.view import View
from napari_scndb.gui.canvas.pane import Pane


@dataclass
class Annotations:
    """What is drawn in every pane of anatomy.

    Attributes
    ----------
    region, ruler
        In the volume's pixels; the ruler as its two ends.
    points
        Pixels as they are turned for the screen.
    banner
        A warning that holds for every pane, the reference too.
    """

    region: Region | None = None
    ruler: NDArray | None = None
    points: NDArray = field(default_factory=lambda: np.empty((0, 2)))
    banner: str = ""


class PaneState(QObject):
    """``shown`` and ``layers`` have the same keys, the panes' roles."""

    def __init__(self, viewer: Any, panel: QWidget) -> None:
        super().__init__(panel)
        # Without the proxy that napari hands to plugins, layers can be told apart by identity.
        self.viewer = getattr(viewer, "__wrapped__", viewer)
        self.view = View(Geometry())
        self.shape: tuple[int, ...] = (1, 1, 1)
        self.annotations = Annotations()
        self.shown: dict[str, Pane] = {}
        self.layers: dict[str, Any] = {}
        self.index = 0
        """The slice on screen. Workers read this, never the viewer."""
        self.window = (0.0, 1.0)

    @property
    def others(self) -> list[Any]:
        """The user's own layers."""
        return [layer for layer in self.viewer.layers if layer not in self.layers.values()]

    def places(self) -> dict[tuple[int, int], str]:
        """The role in each position of the grid."""
        layers, grid = self.viewer.layers, self.viewer.canvas.grid
        return {
            tuple(grid.position(layers.index(layer), layers)): role
            for role, layer in self.layers.items()
            if layer.visible and layer in layers
        }
