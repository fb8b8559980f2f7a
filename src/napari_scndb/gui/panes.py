"""Images side by side, with one camera, one slice and one window."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from napari.utils import Colormap
from numpy.typing import NDArray
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.data.geometry import Geometry
from napari_scndb.display.view import View
from napari_scndb.gui.annotations import Annotations, Sheet


@dataclass(frozen=True)
class Pane:
    """A pane with ``colours`` has its own fixed scale; the grey ones share the window."""

    name: str
    pixels: NDArray
    limits: tuple[float, float]
    colours: str | None = None


def _with_pending_colour(name: str) -> Colormap:
    """Unfinished slices hold NaN and show in a colour of their own, unlike zero error."""
    colours = colormaps[name](np.linspace(0, 1, 256))
    return Colormap(colours, name=f"{name}, blue if unfinished", nan_color=(0.1, 0.15, 0.3, 1))


class Panes(QObject):
    """``arrays`` are in the volume's frame; ``layers`` show them turned for the screen."""

    index_changed = Signal()
    broken = Signal()
    """The user removed one of the layers."""

    def __init__(self, viewer: Any, panel: QWidget) -> None:
        super().__init__(panel)
        self.viewer = viewer
        self.view = View(Geometry())
        self.annotations = Annotations()
        self.sheet: Sheet | None = None
        self.layers: dict[str, Any] = {}
        self.arrays: dict[str, NDArray] = {}
        self.index = 0
        """The slice on screen. Workers read this, never the viewer."""
        self.alone: str | None = None
        """The role that fills the canvas, or None for the grid."""
        # Deferred, because napari may be in the middle of removing more layers.
        self._removal = QTimer(self, singleShot=True, interval=0)
        self._removal.timeout.connect(self.broken)
        # The first layers bring a slice slider, which then takes room from the canvas.
        self._refit = QTimer(self, singleShot=True, interval=50)
        self._refit.timeout.connect(self.fit)
        viewer.layers.events.removed.connect(self._layer_removed)
        viewer.dims.events.point.connect(self._point_changed)

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.arrays.values())).shape

    def go_to(self, index: int) -> None:
        if self.layers:
            position = np.clip(index, 0, self.shape[0] - 1) * self._first.scale[0]
            self.viewer.dims.set_point(self.viewer.dims.ndim - 3, position)

    def pixel_at(self, position: tuple[float, ...]) -> NDArray:
        """The ``(row, column)`` of the volume under a point of the scene, perhaps outside it."""
        on_screen = np.asarray(self._first.world_to_data(position))[None, 1:]
        return np.rint(self.view.from_screen(on_screen, self.shape[1:])[0]).astype(int)

    def show(self, view: View, panes: dict[str, Pane]) -> None:
        # New layers are slow to set up, so the old ones serve again where they can.
        reusable = (
            list(panes) == list(self.layers)
            and (view.geometry.spacing is None) == (self.view.geometry.spacing is None)
            and all(layer in self.viewer.layers for layer in self.layers.values())
        )
        self.view = view
        if not reusable:
            self._replace_layers(panes)
            self._refit.start()
        for role, pane in panes.items():
            self.layers[role].affine = np.eye(4)
            self.layers[role].scale = view.layer_geometry().get("scale", (1, 1, 1))
            self.restyle(role, pane)
        self.viewer.dims.ndisplay = 2
        self.viewer.dims.order = tuple(range(self.viewer.dims.ndim))
        self.show_only(None)
        # With no selection the status bar reads every pane, and no layer takes the keys.
        self.viewer.layers.selection.clear()
        self.sheet = self.sheet or Sheet.over(self.parent(), self.viewer, self.annotations)
        self.annotate(**vars(Annotations(view, list(self.layers.values()))))
        self.go_to(self.shape[0] // 2)
        self._point_changed()
        self.fit()

    def show_only(self, role: str | None) -> None:
        """One pane alone; None brings back the grid, and a role that no pane has hides all."""
        self.alone, grid = role, self.viewer.canvas.grid
        if role:
            grid.enabled = False
        for name, layer in self.layers.items():
            if layer.visible != (visible := role in (None, name)):
                layer.visible = visible
        grid.enabled = role is None

    def restyle(self, role: str, pane: Pane) -> None:
        layer = self.layers[role]
        self.replace(role, pane.pixels)
        layer.name, colours = pane.name, _with_pending_colour(pane.colours or "gray")
        if layer.colormap.name != colours.name:
            layer.colormap = colours
        if tuple(layer.contrast_limits) != pane.limits:
            layer.contrast_limits = pane.limits
        # Left alone, napari would fit the slider's range to each layer's own pixels.
        layer.contrast_limits_range = (pane.limits[0], pane.limits[1] * (1 if pane.colours else 4))

    def annotate(self, **changes: Any) -> None:
        """Set fields of :class:`Annotations`."""
        vars(self.annotations).update(changes)
        if self.sheet:
            self.sheet.update()

    def blank(self) -> NDArray[np.float32]:
        return np.full(self.shape, np.nan, np.float32)

    def replace(self, role: str, pixels: NDArray) -> None:
        self.arrays[role] = pixels
        self.layers[role].data = self.view(pixels)
        self.layers[role].editable = False

    def put(self, role: str, index: int, image: NDArray) -> None:
        self.arrays[role][index] = image
        self.refresh(role, index)

    def refresh(self, role: str, index: int) -> None:
        dims = self.viewer.dims
        if index == self.index or dims.ndim - 3 in dims.displayed:
            self.layers[role].refresh(extent=False)

    def fit(self) -> None:
        if self.layers and self.alone in (None, *self.layers):
            self.viewer.fit_to_view(layers=[self._first], margin=0.02)

    def clear(self) -> None:
        self._remove(self._let_go())

    def release(self) -> None:
        """Leave the images to the user."""
        self.viewer.layers.events.removed.disconnect(self._layer_removed)
        self.viewer.dims.events.point.disconnect(self._point_changed)
        if self.sheet:
            self.sheet.remove()
            self.sheet = None
        self.show_only(None)
        for layer in self._let_go():
            layer.locked = False

    @property
    def _first(self) -> Any:
        return next(iter(self.layers.values()))

    def _let_go(self) -> list[Any]:
        layers, self.layers, self.arrays = list(self.layers.values()), {}, {}
        self.annotate(**vars(Annotations()))
        self._removal.stop()
        return layers

    def _remove(self, layers: list[Any]) -> None:
        for layer in layers:
            if layer in self.viewer.layers:
                self.viewer.layers.unlink_layers([layer])
                layer.locked = False
                self.viewer.layers.remove(layer)

    def _replace_layers(self, panes: dict[str, Pane]) -> None:
        old, grid = self._let_go(), self.viewer.canvas.grid
        grid.enabled = False
        for layer in old:
            # napari warns of mixed units, even for the moment that old and new layers overlap.
            layer.units = self.view.layer_geometry().get("units")
        for role, pane in panes.items():
            self._add(role, pane)
        # Removed only now: an empty viewer tears down its slice slider.
        self._remove(old)
        grey = [self.layers[role] for role, pane in panes.items() if not pane.colours]
        if len(grey) > 1:
            self.viewer.layers.link_layers(grey, ("contrast_limits", "gamma"))
        # With free rows, a layer of the user's gets a pane instead of covering the reference.
        grid.shape, grid.stride, grid.spacing = (-1, min(2, len(panes))), 1, 4

    def _add(self, role: str, pane: Pane) -> None:
        layer = self.viewer.add_image(
            self.view(pane.pixels),
            name=pane.name,
            rgb=False,
            colormap=_with_pending_colour(pane.colours or "gray"),
            contrast_limits=pane.limits,
            interpolation2d="linear",
            **self.view.layer_geometry(),
        )
        caption = layer.name_overlay
        caption.font_size, caption.box, caption.color, caption.visible = 9, False, "white", True
        if pane.colours:
            layer.colorbar.size, layer.colorbar.visible = (10, 100), True
        layer.locked, layer.editable = True, False
        self.layers[role], self.arrays[role] = layer, pane.pixels

    def _point_changed(self, event: Any = None) -> None:
        if not self.layers or self.viewer.dims.ndim < 3:
            return
        # By position, because a layer of the user's can change the slider's steps.
        position = self.viewer.dims.point[-3] / self._first.scale[0]
        index = min(max(round(position), 0), self.shape[0] - 1)
        if index != self.index:
            self.index = index
            self.index_changed.emit()

    def _layer_removed(self, event: Any) -> None:
        if any(layer == event.value for layer in self.layers.values()):
            self._removal.start()
