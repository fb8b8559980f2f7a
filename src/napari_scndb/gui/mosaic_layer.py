"""The subband mosaic on the canvas, in place of the panes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from napari.utils import Colormap
from numpy.typing import NDArray

from napari_scndb.display.mosaic import Mosaic
from napari_scndb.gui.panes import Panes


class MosaicLayer:
    """A click enlarges a tile and reports it; the next click goes back."""

    def __init__(
        self, panes: Panes, mosaic: Mosaic, labels: list[str], on_tile: Callable[[int], object]
    ) -> None:
        self.panes, self.viewer, self.mosaic, self._on_tile = panes, panes.viewer, mosaic, on_tile
        self.enlarged = False
        # Two axes only: a third would take over the slice slider.
        placing = {key: value[1:] for key, value in panes.view.layer_geometry().items()}
        panes.show_only("mosaic")
        self.layer = self.viewer.add_image(
            mosaic.pixels,
            rgb=False,
            contrast_limits=(-1, 1),
            colormap=Colormap(["black", "white"], name="subbands", nan_color=(0, 0, 0, 0)),
            interpolation2d="linear",
            **placing,
        )
        self.layer.name_overlay.font_size, self.layer.name_overlay.visible = 9, True
        self._labels = self.viewer.add_points(
            mosaic.corners + np.array([-0.08, 0.5]) * mosaic.tile_shape,
            name="Subband labels",
            size=0,
            face_color="transparent",
            border_color="transparent",
            text={"string": labels, "size": 8, "color": "white"},
            **placing,
        )
        self.layer.locked = self._labels.locked = True
        self.viewer.layers.selection.clear()
        self.viewer.mouse_drag_callbacks.append(self._click)
        self._zoom_to(np.zeros(2), np.array(self.mosaic.pixels.shape))

    def show(self, mosaic: Mosaic, name: str) -> None:
        self.mosaic, self.layer.data, self.layer.name = mosaic, mosaic.pixels, name

    def remove(self) -> None:
        self.viewer.mouse_drag_callbacks.remove(self._click)
        for layer in (self._labels, self.layer):
            layer.locked = False
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)
        self.viewer.layers.selection.clear()
        self.panes.show_only(None)
        self.panes.fit()

    def _click(self, viewer: Any, event: Any) -> Iterator[None]:
        start, pixel = np.array(event.pos), self.layer.world_to_data(event.position)
        is_left = event.button == 1
        yield
        while event.type == "mouse_move":
            yield
        if not is_left or np.abs(np.array(event.pos) - start).max() > 4:
            return  # a drag pans instead
        self.enlarged = not self.enlarged
        if not self.enlarged:
            self._zoom_to(np.zeros(2), np.array(self.mosaic.pixels.shape))
            return
        size = np.array(self.mosaic.tile_shape)
        centers = self.mosaic.corners + size / 2
        tile = int(np.argmin(np.abs((centers - pixel) / size).max(axis=1)))
        self._zoom_to(self.mosaic.corners[tile] - 0.15 * size, 1.3 * size)
        self._on_tile(tile)

    def _zoom_to(self, corner: NDArray, size: NDArray) -> None:
        camera = self.viewer.scene.camera
        camera.center = (0, *((corner + size / 2) * self.layer.scale))
        camera.zoom = 0.98 * min(np.array(self.viewer.canvas.size) / (size * self.layer.scale))
