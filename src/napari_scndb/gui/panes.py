"""The linked panes: reference, zero-filled, SC-NDB and error."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.utils import Colormap
from napari.utils.colormaps import ensure_colormap
from numpy.typing import NDArray

from napari_scndb.gui.overlays import Overlays
from napari_scndb.gui.plugin import RESULT_KEY
from napari_scndb.gui.view import View, window_of
from napari_scndb.result import Result
from napari_scndb.volume import Volume

ERROR_LIMIT_PERCENT = 10
_NAMES = {"reference": "Reference", "zero_filled": "Zero-filled", "result": "SC-NDB"}


def _with_pending_colour(name: str) -> Colormap:
    """Unfinished slices hold NaN and show in blue, so they cannot pass for zero error."""
    colours = ensure_colormap(name).colors
    return Colormap(colours, name=f"{name}, blue if unfinished", nan_color=(0.1, 0.15, 0.3, 1))


class Panes:
    """``arrays`` are in the volume's frame; ``layers`` show them turned for the screen."""

    def __init__(self, viewer: Any, on_removed: Callable[[], object]) -> None:
        self.viewer = viewer
        self.overlays = Overlays(viewer)
        self.layers: dict[str, Any] = {}
        self.arrays: dict[str, NDArray] = {}
        self._on_removed = on_removed
        viewer.layers.events.removed.connect(self._layer_removed)

    @property
    def index(self) -> int:
        """The slice on screen. Other layers may change the slider's steps, so go by position."""
        layer = next(iter(self.layers.values()))
        position = round(layer.world_to_data(self.viewer.dims.point)[0])
        return int(np.clip(position, 0, len(layer.data) - 1))

    def go_to(self, index: int) -> None:
        layer = next(iter(self.layers.values()))
        self.viewer.dims.set_point(self.viewer.dims.ndim - 3, layer.data_to_world((index, 0, 0))[0])

    def show(self, volume: Volume, reference: Volume | None) -> None:
        """Panes for a volume that can be reconstructed; two without a reference, else four."""
        self._begin(volume)
        window = window_of((reference or volume).image)
        for role, name in _NAMES.items():
            if reference or role != "reference":
                pixels = reference.image if reference and role == "reference" else self._blank()
                self._add(role, pixels, name, "gray", window)
        self.viewer.layers.link_layers(list(self.layers.values()), ("contrast_limits", "gamma"))
        if reference:
            limits = (0, ERROR_LIMIT_PERCENT)
            error = self._add("error", self._blank(), "Error, % of peak", "inferno", limits)
            error.colorbar.size, error.colorbar.visible = (10, 100), True
        self._finish()

    def show_alone(self, volume: Volume) -> None:
        """One pane, for a phase map or the like."""
        self._begin(volume)
        self._add("reference", volume.image, volume.kind, "gray", window_of(volume.image))
        self._finish()

    def reset(self, *roles: str) -> None:
        """Blank these panes. Each gets a new array, so that a late worker cannot write to it."""
        for role in set(roles) & set(self.layers):
            self._set(role, self._blank())
            self.layers[role].metadata.pop(RESULT_KEY, None)

    def attach(self, result: Result) -> None:
        self.reset("error")
        self._set("result", result.image)
        self.layers["result"].metadata[RESULT_KEY] = lambda: result

    def put(self, role: str, index: int, image: NDArray) -> None:
        self.arrays[role][index] = image
        self._refresh(role, index)

    def put_result(self, result: Result, index: int) -> None:
        self._refresh("result", index)
        if result.reference and result.data_range:
            error = np.abs(result.image[index] - result.reference.image[index])
            self.put("error", index, error * (100 / result.data_range))

    def set_visible(self, visible: bool) -> None:
        for layer in self.layers.values():
            layer.visible = visible

    def fit(self) -> None:
        self.viewer.fit_to_view(layers=list(self.layers.values()), margin=0.02)

    def clear(self) -> None:
        layers, self.layers, self.arrays = list(self.layers.values()), {}, {}
        self.overlays.clear()
        for layer in layers:
            if layer in self.viewer.layers:
                self.viewer.layers.unlink_layers([layer])
                layer.locked = False
                self.viewer.layers.remove(layer)

    def release(self) -> None:
        """Leave the layers to the user. Their names take over what the overlay said."""
        self.viewer.layers.events.removed.disconnect(self._layer_removed)
        self.overlays.close()
        for role, layer in self.layers.items():
            layer.locked = False
            if role in ("zero_filled", "result") and self._volume.source == "magnitude":
                layer.name += " (simulated)"
        self.layers, self.arrays = {}, {}

    def _begin(self, volume: Volume) -> None:
        self.clear()
        self._volume, self.view = volume, View.of(volume.geometry)

    def _finish(self) -> None:
        grid = self.viewer.canvas.grid
        # With free rows, a layer of the user's gets a pane instead of covering the reference.
        grid.shape = (-1, min(2, len(self.layers)))
        grid.stride, grid.spacing, grid.enabled = 1, 4, True
        self.viewer.dims.ndisplay = 2
        self.viewer.dims.order = tuple(range(self.viewer.dims.ndim))
        self.overlays.show(self.view, list(self.layers.values()))
        # With no selection the status bar reads every pane.
        self.viewer.layers.selection.clear()
        self.go_to(self._volume.shape[0] // 2)
        self.fit()

    def _blank(self) -> NDArray[np.float32]:
        return np.full(self._volume.shape, np.nan, np.float32)

    def _add(
        self, role: str, pixels: NDArray, name: str, colours: str, limits: tuple[float, float]
    ) -> Any:
        layer = self.viewer.add_image(
            self.view(pixels),
            name=name,
            rgb=False,
            colormap=_with_pending_colour(colours),
            contrast_limits=limits,
            interpolation2d="linear",
            **self.view.layer_geometry(),
        )
        layer.name_overlay.visible, layer.name_overlay.font_size = True, 10
        layer.locked, layer.editable = True, False
        self.layers[role], self.arrays[role] = layer, pixels
        return layer

    def _set(self, role: str, pixels: NDArray) -> None:
        self.arrays[role] = pixels
        self.layers[role].data = self.view(pixels)
        self.layers[role].editable = False

    def _refresh(self, role: str, index: int) -> None:
        dims = self.viewer.dims
        if index == self.index or dims.ndim - 3 in dims.displayed:
            self.layers[role].refresh(extent=False)

    def _layer_removed(self, event: Any) -> None:
        if any(layer == event.value for layer in self.layers.values()):
            self._on_removed()
