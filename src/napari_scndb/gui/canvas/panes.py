"""Any list of images side by side, with one camera, one slice and one window."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray
from qtpy.compat import isalive
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QWidget

from napari_scndb.display.slices import Slices, Turned
from napari_scndb.display.view import View
from napari_scndb.gui.canvas.fetcher import Fetcher
from napari_scndb.gui.canvas.framing import Framing, Magnification
from napari_scndb.gui.canvas.host import Host, canvas_of, frame_for
from napari_scndb.gui.canvas.overlays import Overlays
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.canvas.sheet import COLOUR_BAR_SIZE, Sheet
from napari_scndb.gui.canvas.state import Annotations, PaneState
from napari_scndb.gui.common.layers import AXIS_LABELS, placement_of, placing

_LAYOUT_EVENTS = ("inserted", "removed", "reordered", "visible")


class Panes(PaneState):
    index_changed = Signal()
    arranged = Signal()
    """Other images are on show, or none."""
    broken = Signal()
    """The user removed one of the layers."""
    failed = Signal(str)

    def __init__(self, viewer: Any, panel: QWidget) -> None:
        super().__init__(viewer, panel)
        self.sheet: Sheet | None = None
        self.alone: str | None = None
        """The role that fills the canvas, or None for the grid."""
        self.default_window = self.window
        self.placement = np.eye(4)
        self._units: tuple[Any, ...] = ()
        self._host: Host | None = None
        self._overlays: Overlays | None = None
        self._is_arranging = False
        self._lost_bar: WeakSet[Any] = WeakSet()
        self._fetcher, self._framing = (
            Fetcher(self, self._fetched, self.failed.emit),
            Framing(self.viewer),
        )
        # Deferred, because napari may be in the middle of changing more layers.
        self._tidying = QTimer(self, singleShot=True, interval=0)
        self._tidying.timeout.connect(self._tidy_up)
        for events, action in self._listeners():
            events.connect(action)

    @property
    def user_is_drawing(self) -> bool:
        """Whether one of napari's tools has the mouse."""
        active = self.viewer.layers.selection.active
        return active is not None and active.mode != "pan_zoom"

    def show(self, view: View, panes: dict[str, Pane], like: Any = None) -> None:
        """Start on a volume, shaped like the first pane. It lies on the layer ``like``, if any."""
        viewer, canvas = self.viewer, canvas_of(self.parent())
        if self._host is None:
            self._host = Host(viewer, canvas)
            if canvas:
                self.sheet, self._overlays = (
                    Sheet(canvas, self),
                    Overlays(viewer, self._cells_of_panes),
                )
        self._host.make_room(self.others)
        self.view, self.shape = view, next(iter(panes.values())).pixels.shape
        self.placement, self._units = (
            placement_of(like) if like else frame_for(viewer, self.others, view, self.shape)
        )
        greys = (pane.limits for pane in panes.values() if pane.limits and not pane.colours)
        self.window = self.default_window = next(greys, (0.0, 1.0))
        self.annotations, self.alone, self.shown = Annotations(), None, {}
        self.index = self.shape[0] // 2
        self.arrange(panes)
        # With no selection the status bar reads every pane, and no layer takes the keys.
        viewer.layers.selection.clear()
        self.index_changed.emit()

    def arrange(self, panes: dict[str, Pane]) -> None:
        """Show other images of the same volume. Slice, window, zoom and marks stay."""
        layers, magnification = self.viewer.layers, self._magnification()
        before = dict(zip(self.layers.values(), self.shown.values(), strict=False))
        size_before = bool(before) and self._lead().pixels.shape
        selection, self._is_arranging = list(layers.selection), True
        try:
            # New layers are slow to set up, so the old ones serve again.
            pool = [layer for layer in self.layers.values() if layer in layers]
            for layer in pool:
                # napari warns of mixed units, even for the moment that old and new ones overlap.
                if list(map(str, layer.units)) != list(map(str, self._units)):
                    layer.units = self._units
            # napari fails to show a colour bar again if the grid changed while it was hidden.
            pairs = zip(pool, panes.values(), strict=False)
            fit = [not (pane.has_bar and layer in self._lost_bar) for layer, pane in pairs]
            n_kept = [*fit, False].index(False)
            self._remove(pool[n_kept:])
            pool = pool[:n_kept] + [self._add() for _ in range(len(panes) - n_kept)]
            self.shown, self.layers = dict(panes), dict(zip(panes, pool, strict=True))
            self.alone = self.alone if self.alone in panes else None
            for layer, pane in zip(pool, panes.values(), strict=True):
                self._dress(layer, pane, before.get(layer))
            for layer, pane in zip(pool, panes.values(), strict=True):
                _update(layer, name=pane.name)  # numbered if a later layer still had that name
            self._set_visibility()
        finally:
            self._is_arranging = False
        layers.selection = [layer for layer in selection if layer in layers]
        index = self.index  # a new range of the slider would move it
        self._lay_out()
        self.go_to(index)
        self._magnify(magnification if size_before == self._lead().pixels.shape else None)
        self.viewer.status = "Ready"  # it would go on reading out a layer as it was made
        self._fetcher.go_on()
        self.arranged.emit()

    def show_only(self, role: str | None) -> None:
        """One pane alone, or None for the grid. The same anatomy stays in view."""
        if self.layers:
            magnification, self.alone = self._magnification(), role
            self._set_visibility()
            self._lay_out()
            self._magnify(magnification)

    def go_to(self, index: int) -> None:
        if self.layers:
            position = self.placement[0] @ (np.clip(index, 0, self.shape[0] - 1), 0, 0, 1)
            self.viewer.dims.set_point(self.viewer.dims.ndim - 3, position)

    def refresh(self, index: int) -> None:
        """Say that more is known of this slice."""
        dims, self._fetcher.tried = self.viewer.dims, set()
        if index == self.index or dims.ndim - 3 in dims.displayed:
            for layer in self.layers.values():
                layer.refresh(extent=False)
            self.annotate()
        self._fetcher.go_on()

    def annotate(self, **changes: Any) -> None:
        """Set fields of :class:`Annotations`."""
        self.annotations = replace(self.annotations, **changes)
        if self.sheet:
            self.sheet.update()

    def set_window(self, low: float, high: float) -> None:
        self.window = (float(low), float(high))
        for role, layer in self.layers.items():
            if not self.shown[role].colours:
                _update(layer, contrast_limits=self.window)
        self.annotate()

    def reset_window(self) -> None:
        self.set_window(*self.default_window)

    def role_under_pointer(self) -> str | None:
        return self.places().get(tuple(self.viewer.cursor.viewbox or ()))

    def pixel_at(self, position: tuple[float, ...]) -> NDArray:
        """The ``(row, column)`` of the volume under the pointer, perhaps outside it."""
        role = self.role_under_pointer()
        if role is None or not self.shown[role].is_anatomy:
            return np.array([-1, -1])
        on_screen = np.asarray(self.layers[role].world_to_data(position))[None, 1:]
        return np.rint(self.view.from_screen(on_screen, self.shape[1:])[0]).astype(int)

    def hand_over(self, pane: Pane) -> Any:
        """A copy of a grey pane as a layer of the user's, which shows once the panes are gone."""
        assert self._host
        layer = self._new_layer(self.view(np.array(pane.pixels)))
        _update(layer, name=pane.name, contrast_limits=self.window)
        layer.metadata = pane.metadata
        self._host.make_room([layer])
        self.viewer.layers.selection.clear()
        return layer

    def fit(self) -> None:
        if self.layers:
            self._lay_out()
            self._magnify(None)

    def clear(self) -> None:
        """Take the panes away, and give the viewer back as it was found."""
        layers, self.layers, self.shown = list(self.layers.values()), {}, {}
        self._fetcher.job.abandon()
        for part in (self.sheet, self._overlays):
            if part:
                part.remove()
        self._remove(layers)
        if self._host:
            self._host.give_back()
        self._host = self.sheet = self._overlays = self.alone = None
        self.arranged.emit()

    def release(self) -> None:
        for events, action in self._listeners():
            events.disconnect(action)
        self.clear()

    def _listeners(self) -> list[tuple[Any, Callable[[Any], None]]]:
        dims = self.viewer.dims.events
        return [
            (self.viewer.layers.events, self._layers_changed),
            (dims.range, self._disturbed),
            (self.viewer.canvas.events.size, self._disturbed),
            (dims.point, self._point_changed),
        ]

    def _fetched(self, stack: Slices, index: int) -> None:
        for role, pane in self.shown.items():
            if pane.pixels is stack and index == self.index:
                self.layers[role].refresh(extent=False)
                self.annotate()

    def _lead(self) -> Pane:
        """The pane that the camera is fitted to."""
        return self.shown[self.alone or next(iter(self.shown))]

    def _cells_of_panes(self) -> tuple[list[Any], list[tuple[int, int]]]:
        if self._is_arranging or not (others := self.others):
            return [], []
        return others, [at for at, role in self.places().items() if self.shown[role].is_anatomy]

    def _new_layer(self, pixels: NDArray | Slices) -> Any:
        return self.viewer.add_image(
            pixels,
            rgb=False,
            contrast_limits=(0, 1),
            interpolation2d="linear",
            axis_labels=AXIS_LABELS if self._host and self._host.was_empty else None,
            units=self._units,
            **placing(self.placement),
        )

    def _add(self) -> Any:
        layer = self._new_layer(Slices.pending(self.view.turned_shape(self.shape)))
        caption, bar = layer.name_overlay, layer.colorbar
        caption.font_size, caption.color, caption.visible = 8, "white", True
        caption.box, caption.box_color = True, (0, 0, 0, 0.7)  # so that it reads on bright tissue
        bar.size, bar.position, bar.font_size = COLOUR_BAR_SIZE, "bottom_right", 8
        layer.locked = True
        return layer

    def _remove(self, layers: list[Any]) -> None:
        present = [layer for layer in layers if layer in self.viewer.layers]
        if not present:
            return  # even an empty batch collects garbage, which takes a third of a second
        with self.viewer.layers.batched_update():
            for layer in present:
                layer.locked = False
                self.viewer.layers.remove(layer)

    def _dress(self, layer: Any, pane: Pane, before: Pane | None) -> None:
        pixels, view = pane.pixels, self.view
        if before is None or pixels is not before.pixels:
            if not pane.is_turned:
                pixels = Turned(pixels, view) if isinstance(pixels, Slices) else view(pixels)
            layer.data = pixels
        # An image of another size is centred on the volume, and fitted into it.
        size, room = np.array(layer.data.shape[1:]), np.array(view.turned_shape(self.shape)[1:])
        fitting = np.diag([1, *[min(room / size)] * 2, 1])
        fitting[1:3, 3] = (room - 1 - fitting[1, 1] * (size - 1)) / 2
        where = placing(self.placement @ fitting)
        if not np.allclose(layer.affine.affine_matrix, affine := where.pop("affine")):
            layer.affine = affine
        if layer.colormap.name != (colours := pane.colour_map()).name:
            layer.colormap = colours
        low, high = pane.limits if pane.colours and pane.limits else self.default_window
        limits = (low, high) if pane.colours else self.window
        _update(layer, **where, name=pane.name, contrast_limits=limits, editable=False)
        # Left alone, napari would fit the slider's range to each layer's own pixels.
        reach = (low, high if pane.colours else 4 * high - 3 * low)
        _update(layer, contrast_limits_range=(min(*reach, *limits), max(*reach, *limits)))
        _update(layer, interpolation2d="nearest" if pane.is_cyclic else "linear")
        layer.metadata = pane.metadata
        if layer.colorbar.visible and not pane.has_bar:
            self._lost_bar.add(layer)
        layer.colorbar.visible = pane.has_bar

    def _set_visibility(self) -> None:
        if self.alone:
            self.viewer.canvas.grid.enabled = False  # or napari builds each smaller grid in turn
        for role, layer in self.layers.items():
            _update(layer, visible=self.alone in (None, role))

    def _lay_out(self) -> None:
        """The panes come first among the layers, and fill the grid."""
        layers, grid = self.viewer.layers, self.viewer.canvas.grid
        places = [layers.index(layer) for layer in self.layers.values()]
        if places != list(range(len(places))):
            selection = list(layers.selection)
            for place, layer in enumerate(self.layers.values()):
                layers.move(layers.index(layer), place)
            layers.selection = selection
        count = sum(layer.visible for layer in self.layers.values())
        if count > 1:
            free = self._framing.grid_shape(count, self._leading_layer())
            width = next((n for n, pane in enumerate(self.shown.values()) if pane.starts_row), 0)
            grid.shape = (-(-count // width), width) if width else free
            grid.stride, grid.spacing = 1, 4
        grid.enabled = count > 1
        assert self._host
        self._host.step_by_slice(self.placement, self.shape[0])
        self._tidying.stop()
        self.annotate()

    def _leading_layer(self) -> Any:
        return self.layers[self.alone or next(iter(self.layers))]

    def _magnification(self) -> Magnification | None:
        return self._framing.magnification() if self.shown else None

    def _magnify(self, magnification: Magnification | None) -> None:
        self._framing.magnify(self._leading_layer(), magnification)

    def _point_changed(self, event: Any) -> None:
        if not self.layers or self._is_arranging or self.viewer.dims.ndim < 3:
            return
        step, first = self.placement[0, [0, 3]]
        position = round((self.viewer.dims.point[-3] - first) / step)
        index = min(max(position, 0), self.shape[0] - 1)
        if index != self.index:
            self.index = index
            self.annotate()
            self._fetcher.go_on()
            self.index_changed.emit()

    def _layers_changed(self, event: Any) -> None:
        if event.type in _LAYOUT_EVENTS:
            self._disturbed(event)
        elif event.type in ("contrast_limits", "gamma") and not self._is_arranging:
            greys = [self.layers[role] for role, pane in self.shown.items() if not pane.colours]
            if (source := self.viewer.layers[event.index]) in greys:
                for layer in greys:
                    _update(layer, gamma=source.gamma)
                self.set_window(*source.contrast_limits)

    def _disturbed(self, event: Any) -> None:
        if self.layers and isalive(self._tidying):
            self._tidying.start()

    def _tidy_up(self) -> None:
        if any(layer not in self.viewer.layers for layer in self.layers.values()):
            self.clear()
            self.broken.emit()
        elif self.layers:
            magnification = self._magnification()
            self._lay_out()
            self._magnify(magnification)  # the images grow and shrink with their panes


def _update(layer: Any, **values: Any) -> None:
    """Set what differs. Each of napari's setters slices and draws again."""
    for name, value in values.items():
        if not np.array_equal(getattr(layer, name), value):
            setattr(layer, name, value)
