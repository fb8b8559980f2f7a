"""How the panes fill the canvas: the grid's shape and the camera."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Magnification = tuple[tuple[float, ...], float]
"""The camera's centre, and its zoom as a multiple of the one that fits the image."""


class Framing:
    def __init__(self, viewer: Any) -> None:
        self.viewer, self._zoom_at_fit = viewer, 1.0

    def grid_shape(self, count: int, layer: Any) -> tuple[int, int]:
        """The rows and columns that show such layers largest. Full and wide grids are preferred."""
        room, picture = np.array(self.viewer.canvas.size), _extent(layer)[1]

        def merit(shape: tuple[int, int]) -> float:
            is_full, is_wide = shape[0] * shape[1] == count, shape[1] >= shape[0]
            return min(room / shape / picture) * (1 + 0.15 * is_full + 0.1 * is_wide)

        return max(((-(-count // columns), columns) for columns in range(1, count + 1)), key=merit)

    def magnification(self) -> Magnification:
        camera = self.viewer.scene.camera
        return camera.center, camera.zoom / self._zoom_at_fit

    def magnify(self, layer: Any, magnification: Magnification | None) -> None:
        """None fits the whole layer."""
        middle, size = _extent(layer)
        center, factor = magnification or ((0, *middle), 1)
        camera = self.viewer.scene.camera
        self._zoom_at_fit = 0.98 * min(np.maximum(self._cell(), 1) / size)
        camera.center, camera.zoom = center, factor * self._zoom_at_fit

    def _cell(self) -> NDArray:
        return self.viewer.canvas.viewbox_size(self.viewer.layers)


def _extent(layer: Any) -> tuple[NDArray, NDArray]:
    """Its centre and size in the scene."""
    low, high = layer.extent.world[:, 1:]
    return (low + high) / 2, high - low + layer.extent.step[1:]
