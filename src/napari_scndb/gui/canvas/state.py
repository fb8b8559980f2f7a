"""What the panes show, for the parts that draw over them or fill them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QLineF, QObject, Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.data.geometry import Geometry
from napari_scndb.display.measures import Measure
from napari_scndb.display.view import View
from napari_scndb.gui.canvas.pane import Pane


@dataclass(frozen=True)
class Outline:
    """Its edges run between the corners of pixels, as those are turned for the screen."""

    edges: list[QLineF]
    colour: str
    is_bold: bool = False


@dataclass
class Annotations:
    """What is drawn in every pane of anatomy.

    Attributes
    ----------
    measures
        The rulers and ROIs of all slices.
    points
        Pixels as they are turned for the screen.
    outlines
        Of this slice's invented and lost structures.
    banner
        A warning that holds for every pane, the reference too.
    exam, mix_up
        For the first pane: the patient and the date, and a warning about another patient's layers.
    """

    measures: tuple[Measure, ...] = ()
    points: NDArray = field(default_factory=lambda: np.empty((0, 2)))
    outlines: tuple[Outline, ...] = ()
    banner: str = ""
    exam: str = ""
    mix_up: str = ""


class PaneState(QObject):
    """``shown`` and ``layers`` have the same keys, the panes' roles."""

    drawn = Signal()
    """The slice ``index`` has reached the screen."""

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

    @property
    def measures_here(self) -> list[Measure]:
        return [measure for measure in self.annotations.measures if measure.slice == self.index]

    def places(self) -> dict[tuple[int, int], str]:
        """The role in each position of the grid."""
        layers, grid = self.viewer.layers, self.viewer.canvas.grid
        return {
            tuple(grid.position(layers.index(layer), layers)): role
            for role, layer in self.layers.items()
            if layer.visible and layer in layers
        }
