"""Text over the panes: orientation letters, the scale bar and where the data comes from."""

from typing import Any

import numpy as np
from napari.components.overlays import TextOverlay

from napari_scndb.acquisition.acquire import Scan
from napari_scndb.gui.view import View

_EDGES = ("middle_left", "middle_right", "top_center")
_SOURCE = "scndb_source"
_SOURCES = {"magnitude": "SIMULATED", "kspace": "raw data", "undersampled": "as acquired"}


class Overlays:
    """Letters show only while they are true: napari can turn the image without moving them."""

    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self._view: View | None = None
        self._layers: list[Any] = []
        self._events = (
            viewer.dims.events.order,
            viewer.dims.events.ndisplay,
            viewer.scene.camera.events.orientation,
            viewer.layers.events,
        )
        for event in self._events:
            event.connect(self._update)

    def show(self, view: View, layers: list[Any]) -> None:
        self._view, self._layers = view, layers
        for edge in _EDGES:
            self._text(f"scndb_{edge}", edge).text = view.letters().get(edge, "")
        scale_bar = self.viewer.canvas.overlays.scale_bar
        scale_bar.gridded, scale_bar.box, scale_bar.font_size = True, False, 8
        self._update()

    def set_source(self, scan: Scan | None) -> None:
        """Short lines, so that they stay in the margin beside the anatomy."""
        lines = []
        if scan:
            rate = f"{scan.true_acceleration:.2f}×" if scan.true_acceleration else None
            lines = [_SOURCES[scan.volume.source], scan.simulation, rate]
        overlay = self._text(_SOURCE, "bottom_left")
        overlay.text, overlay.color = "\n".join(filter(None, lines)), "orange"
        overlay.font_size = 8
        self._update()

    def clear(self) -> None:
        self._view, self._layers = None, []
        overlays = self.viewer.canvas.overlays
        for name in [name for name in overlays if name.startswith("scndb_")]:
            del overlays[name]
        overlays.scale_bar.visible = False

    def close(self) -> None:
        for event in self._events:
            event.disconnect(self._update)
        self.clear()

    def _text(self, name: str, position: str) -> Any:
        overlays = self.viewer.canvas.overlays
        if name not in overlays:
            overlays[name] = TextOverlay(position=position, gridded=True, box=False, font_size=10)
        return overlays[name]

    def _update(self, event: Any = None) -> None:
        if self._view is None:
            return
        viewer, overlays = self.viewer, self.viewer.canvas.overlays
        visible = [layer for layer in viewer.layers if layer.visible]
        only_ours = all(layer in self._layers for layer in visible)
        upright = (
            only_ours
            and viewer.dims.ndisplay == 2
            and list(viewer.dims.displayed) == [viewer.dims.ndim - 2, viewer.dims.ndim - 1]
            and tuple(viewer.scene.camera.orientation2d) == ("down", "right")
            and all(np.allclose(layer.affine.linear_matrix, np.eye(3)) for layer in visible)
        )
        for edge in _EDGES:
            overlay = overlays[f"scndb_{edge}"]
            overlay.visible = upright and bool(overlay.text)
        overlays.scale_bar.visible = only_ours and self._view.geometry.spacing is not None
        if _SOURCE in overlays:
            overlays[_SOURCE].visible = any(layer.name_overlay.visible for layer in visible)
