"""The user's labels, points and shapes, drawn in every pane.

napari's grid puts a layer in one pane only. This is the one file that reaches into napari's
private canvas: it gives each such layer one more visual per pane, which follows it as the first
does.
"""

from collections.abc import Callable
from typing import Any

from napari._vispy.utils.visual import create_vispy_layer


class Overlays:
    """``wanted`` gives the user's layers, and the grid positions in which they belong."""

    def __init__(
        self, viewer: Any, wanted: Callable[[], tuple[list[Any], list[tuple[int, int]]]]
    ) -> None:
        self.viewer, self._wanted = viewer, wanted
        self._canvas = viewer.window._qt_viewer.canvas
        self._copies: dict[Any, list[Any]] = {}
        # Just before each frame, because napari deals the layers out anew on many occasions.
        self._canvas.events.draw.connect(self._deal, position="first")
        viewer.layers.events.removed.connect(self._layer_removed)

    def remove(self) -> None:
        self._canvas.events.draw.disconnect(self._deal)
        self.viewer.layers.events.removed.disconnect(self._layer_removed)
        for layer in list(self._copies):
            self._drop(layer)

    def _layer_removed(self, event: Any) -> None:
        self._drop(event.value)

    def _drop(self, layer: Any) -> None:
        for copy in self._copies.pop(layer, []):
            copy.close()

    def _deal(self, event: Any) -> None:
        canvas, (layers, places) = self._canvas, self._wanted()
        is_grid = self.viewer.canvas.grid.enabled
        scenes = [(canvas.grid[place] if is_grid else canvas.view).scene for place in places]
        for layer in layers:
            if not layer.visible or layer not in canvas.layer_to_visual:
                continue
            first, copies = canvas.layer_to_visual[layer], self._copies.setdefault(layer, [])
            while len(copies) < len(scenes) - 1:
                copies.append(create_vispy_layer(layer, font_info=canvas.font_info()))
            order = self.viewer.layers.index(layer)
            for place, visual in enumerate([first, *copies]):
                scene = scenes[place] if place < len(scenes) else None
                if visual.node.parent is not scene or visual.order != order:
                    visual.node.parent = None  # vispy sorts a scene only when it gains a node
                    visual.order, visual.world_units = order, first.world_units
                    visual.node.parent = scene
