"""The contourlet subbands of the slice on screen: side by side, or one over the anatomy."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from napari_scndb.display.explanations import about_subbands
from napari_scndb.display.mosaic import Tiling
from napari_scndb.display.slices import Slices
from napari_scndb.display.subbands import SCALES, SLANTS, Subband, subband_arrays
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.picture_export import Picture, PictureExport
from napari_scndb.gui.common.run_panes import pane_name, stamp_of
from napari_scndb.gui.common.widgets import Message, choice, column, form
from napari_scndb.gui.steps.playback import Playback, StepControls
from napari_scndb.gui.subbands.details import SubbandDetails
from napari_scndb.gui.subbands.mosaics import SOURCES, STEP_SOURCES, Mosaic, caption_for
from napari_scndb.gui.workspace import Workspace

ONE_SCALE, ALL_SCALES, OVERLAY = (
    "One scale's eight directions",
    "All scales",
    "One, over the anatomy",
)
_CLICK_PIXELS = 4
_LIMITS = (-1, 1)


class SubbandsTab(QWidget):
    def __init__(self, workspace: Workspace, playback: Playback) -> None:
        super().__init__()
        self.workspace, self.panes, self.playback = workspace, workspace.panes, playback
        self.mosaic: Mosaic | None = None
        self._stacks: list[Slices] = []
        self._view_of_tiles = ONE_SCALE

        self.source = choice(SOURCES, "The state is what the network receives at a step")
        self.view = choice((ONE_SCALE, ALL_SCALES, OVERLAY), "A click on a tile changes this too")
        self.scale = choice([(name, at) for at, name in enumerate(SCALES)], "The size of detail")
        slants = [(f"{name}, {Subband(0, at).degrees}", at) for at, name in enumerate(SLANTS)]
        self.slant = choice(slants, "The direction of the edges on screen")
        self.scale.value, self.slant.value = SCALES.index("medium"), SLANTS.index("near-vertical")
        self.controls, self.about, self.details = (
            StepControls(playback),
            Message(),
            SubbandDetails(),
        )
        self.exports = PictureExport(workspace, self._picture)
        fields = {
            "Subbands of": self.source.native,
            "Show": self.view.native,
            "Scale": self.scale.native,
            "Edges": self.slant.native,
        }
        parts = (self.controls, self.about, self.details, self.exports)
        self.setLayout(column(form(fields, label_width=0), *parts, None))
        self.controls.hide()

        # Details, and sampling a finished slice again, wait until the scrolling pauses.
        self._pause = QTimer(self, singleShot=True, interval=150)
        self._pause.timeout.connect(self._catch_up)
        for field in (self.source, self.view, self.scale, self.slant):
            field.changed.connect(lambda: workspace.rearrange())
        for signal in (workspace.progressed, self.panes.index_changed, self.panes.arranged):
            signal.connect(self._wait_for_pause)
        playback.changed.connect(self._show_step)
        self.panes.viewer.mouse_drag_callbacks.append(self._click)

    @property
    def picked(self) -> Subband:
        return Subband(self.scale.value, self.slant.value)

    def release(self) -> None:
        self.panes.viewer.mouse_drag_callbacks.remove(self._click)

    def layout_panes(self) -> dict[str, Pane] | None:
        run, source, picked = self.workspace.run, self.source.value, self.picked
        self.mosaic, self._stacks = None, []
        if run is None:
            return None
        level = None if self.view.value == ALL_SCALES else picked.level
        mosaic = self.mosaic = Mosaic(run, self.playback, source, level)
        volume, stamp = run.result.volume, stamp_of(run.result)
        self.controls.setVisible(source in STEP_SOURCES)
        if "reference" in source and not run.result.reference:
            self.about.show_text("This scan has no reference.")
        else:
            self.about.show_text(about_subbands(run))
        if self.view.value == OVERLAY:
            tile = self._stack(volume.shape, partial(mosaic.tile, subband=picked))
            anatomy = self._stack(volume.shape, mosaic.anatomy)
            name = pane_name(picked.name.capitalize(), volume)
            over = pane_name(f"Over the {mosaic.anatomy_name}", volume)
            return {
                "subband": Pane(name, tile, _LIMITS, "gray", stamp),
                "overlay": Pane(over, anatomy, stamp=stamp, overlay=tile),
            }
        self._view_of_tiles = self.view.value
        pixels = self._stack((len(run.scan), *mosaic.tiling.shape), mosaic.pixels)
        pane = Pane(
            pane_name(f"Subbands of the {mosaic.name}", volume), pixels, _LIMITS, "gray", stamp
        )
        captions = mosaic.tiling.caption_places
        return {"mosaic": replace(pane, is_anatomy=False, is_turned=True, captions=captions)}

    def _stack(self, shape: tuple[int, ...], compute: Callable[[int], NDArray | None]) -> Slices:
        self._stacks.append(Slices(shape, compute, slow=self.source.value not in STEP_SOURCES))
        return self._stacks[-1]

    def _wait_for_pause(self) -> None:
        if self.panes.shown.keys() & {"mosaic", "subband"}:
            self._pause.start()
        else:
            self.mosaic, self._stacks = None, []

    def _catch_up(self) -> None:
        if mosaic := self.mosaic:
            if mosaic.source in STEP_SOURCES:
                self.playback.require_steps()
            self.details.show_slice(mosaic.views, mosaic.result, self.panes.index, self.picked)

    def _show_step(self) -> None:
        if self.mosaic and self.mosaic.source in STEP_SOURCES:
            for stack in self._stacks:
                stack.forget()
            self.panes.refresh(self.panes.index)

    def _click(self, viewer: Any, event: Any) -> Iterator[None]:
        """A click lays a tile over the anatomy, and the next goes back to the tiles."""
        if not self.mosaic or event.button != 1 or event.handled or self.panes.user_is_drawing:
            return
        start, position = np.array(event.pos), event.position
        yield
        while event.type == "mouse_move":
            yield
        if not self.mosaic or np.abs(np.array(event.pos) - start).max() > _CLICK_PIXELS:
            return  # a drag pans instead
        if self.view.value == OVERLAY:
            self.view.value = self._view_of_tiles
            return
        tile = self.mosaic.tiling.tile_at(self.panes.layers["mosaic"].world_to_data(position)[1:])
        if tile < len(self.mosaic.subbands):
            picked = self.mosaic.subbands[tile]
            with self.scale.changed.blocked(), self.slant.changed.blocked():
                self.scale.value, self.slant.value = picked.level, picked.slant
            self.view.value = OVERLAY

    def _picture(self) -> Picture | None:
        mosaic, index = self.mosaic, self.panes.index
        if mosaic is None or (image := mosaic.image(index)) is None:
            return None
        title, arrays = f"Subbands of the {mosaic.name}", subband_arrays(image)
        if mosaic.source in STEP_SOURCES:
            title += f", step {self.playback.number(index)}"
        if self.view.value != OVERLAY:
            return Picture(title, mosaic.tiling, np.asarray(mosaic.pixels(index)), _LIMITS, arrays)
        tile, anatomy = self.panes.view(
            np.array([mosaic.tile(index, self.picked), mosaic.anatomy(index)])
        )
        captions = [caption_for(self.picked), f"over the {mosaic.anatomy_name}"]
        tiling = Tiling([(0, 0), (0, 1)], tile.shape, captions)
        grey = np.asarray(np.interp(anatomy, self.workspace.window, _LIMITS))
        pixels = tiling.picture([tile, grey], -1)
        return Picture(title, tiling, pixels, _LIMITS, arrays, tiling.picture([0 * tile, tile], 0))
