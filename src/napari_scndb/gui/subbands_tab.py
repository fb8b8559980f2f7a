"""Shows the subband mosaic of the slice on screen in place of the panes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.utils import Colormap
from numpy.typing import NDArray
from qtpy.QtWidgets import QWidget

from napari_scndb.acquisition.acquire import Scan
from napari_scndb.gui.mosaic import Mosaic, build_mosaic
from napari_scndb.gui.panes import Panes
from napari_scndb.gui.widgets import choice, column, set_text, text_label

_SOURCES = {
    "Reference": ("reference",),
    "Zero-filled": ("zero_filled",),
    "SC-NDB": ("result",),
    "SC-NDB − reference": ("result", "reference"),
}
_HELP = (
    "Rows are levels, finest first. Columns are directions, labelled with the angle of their "
    "edges. Each level has one gain for every source. Click a tile to enlarge it, and again to "
    "go back."
)


class SubbandsTab(QWidget):
    def __init__(self, panes: Panes) -> None:
        super().__init__()
        self.panes, self.viewer = panes, panes.viewer
        self.source = choice(_SOURCES, "The image whose subbands are shown")
        self.source.value = "Zero-filled"
        self.missing = text_label("color: orange")
        explanation = text_label()
        explanation.setText(_HELP)
        self.setLayout(column(self.source.native, self.missing, explanation, None))
        self.layer: Any = None
        self._labels: Any = None
        self._scan: Scan | None = None
        self._enlarged = False
        self.source.changed.connect(lambda: self.refresh())

    def show_scan(self, scan: Scan | None) -> None:
        """Swap the panes for the mosaic; None brings them back."""
        self._scan = scan
        if scan:
            self.refresh()
        elif self.layer is not None:
            layers, self.layer, self._labels = (self._labels, self.layer), None, None
            self.viewer.mouse_drag_callbacks.remove(self._click)
            for layer in layers:
                layer.locked = False
                if layer in self.viewer.layers:
                    self.viewer.layers.remove(layer)
            self.viewer.canvas.grid.enabled = True
            self.panes.set_visible(True)
            if self.panes.layers:
                self.panes.fit()

    def refresh(self) -> None:
        if self._scan is None:
            return
        index, arrays = self.panes.index, self.panes.arrays
        gauge = np.nan_to_num(arrays.get("reference", arrays["zero_filled"])[index])
        image = self._image(index)
        self._mosaic = build_mosaic(
            gauge if image is None else image, gauge, self._scan, self.panes.view
        )
        if image is None:
            self._mosaic.pixels[:] = np.nan
        if self.layer is None:
            self._add_layers(self._mosaic)
        self.layer.data = self._mosaic.pixels
        self.layer.name = f"Subbands of slice {index}: {self.source.value}"
        self._labels.features = {"label": self._mosaic.labels}

    def _image(self, index: int) -> NDArray | None:
        roles, arrays = _SOURCES[self.source.value], self.panes.arrays
        if not set(roles) <= set(arrays):
            set_text(self.missing, "This scan has no reference.")
            return None
        image = arrays[roles[0]][index] - (arrays[roles[1]][index] if len(roles) > 1 else 0)
        unfinished = np.isnan(image).any()
        set_text(self.missing, "This slice is not reconstructed yet." if unfinished else "")
        return None if unfinished else image

    def _add_layers(self, mosaic: Mosaic) -> None:
        # Two axes only: a third would take over the slice slider.
        placing = {key: value[1:] for key, value in self.panes.view.layer_geometry().items()}
        self.panes.set_visible(False)
        self.viewer.canvas.grid.enabled = False
        self.layer = self.viewer.add_image(
            mosaic.pixels,
            rgb=False,
            contrast_limits=(-1, 1),
            colormap=Colormap(["black", "white"], name="subbands", nan_color=(0, 0, 0, 0)),
            interpolation2d="linear",
            **placing,
        )
        self.layer.name_overlay.visible = True
        self._labels = self.viewer.add_points(
            mosaic.corners + np.array([-0.08, 0.5]) * mosaic.tile_shape,
            name="Subband labels",
            size=0,
            features={"label": mosaic.labels},
            text={"string": "{label}", "size": 8, "color": "white"},
            **placing,
        )
        self.layer.locked = self._labels.locked = True
        self.viewer.layers.selection.clear()
        self.viewer.mouse_drag_callbacks.append(self._click)
        self._enlarged = False
        self.viewer.fit_to_view(layers=[self.layer])

    def _click(self, viewer: Any, event: Any) -> Iterator[None]:
        start, position = np.array(event.pos), event.position
        yield
        while event.type == "mouse_move":
            yield
        if np.abs(np.array(event.pos) - start).max() < 4:  # a drag pans instead
            self.toggle_tile(self.layer.world_to_data(position))

    def toggle_tile(self, pixel: NDArray) -> None:
        self._enlarged = not self._enlarged
        if not self._enlarged:
            self.viewer.fit_to_view(layers=[self.layer])
            return
        size = np.array(self._mosaic.tile_shape)
        centers = self._mosaic.corners + size / 2
        center = centers[np.argmin(np.abs((centers - pixel) / size).max(axis=1))]
        camera = self.viewer.scene.camera
        camera.center = (0, *self.layer.data_to_world(center))
        camera.zoom = 0.8 * min(np.array(self.viewer.canvas.size) / (size * self.layer.scale))
