"""Invented and lost structures, outlined in every pane while a tab with their bar is in front."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtCore import QLineF, QObject, Signal
from qtpy.QtWidgets import QCheckBox, QWidget
from scipy import ndimage

from napari_scndb.data.differences import Difference
from napari_scndb.gui.canvas.navigation import bind_keys
from napari_scndb.gui.canvas.state import Outline
from napari_scndb.gui.common.widgets import button, row
from napari_scndb.gui.workspace import Workspace

_COLOURS = {"invented": "#ff5050", "lost": "#50a0ff"}
_MOST_OF_A_KIND = 10
# So that the line hides none of the structure.
_GROWTH_PIXELS = 2


class Outlines(QObject):
    """``record`` saves a structure as a finding."""

    changed = Signal()

    def __init__(self, workspace: Workspace, record: Callable[[Difference], object]) -> None:
        super().__init__(workspace)
        self.workspace, self.panes, self._record = workspace, workspace.panes, record
        self.current: Difference | None = None
        self.is_wanted = True
        self._bars: list[QWidget] = []
        self._drawn: object = None
        workspace.run_changed.connect(self._forget)
        for signal in (workspace.progressed, self.panes.index_changed, self.panes.arranged):
            signal.connect(self.draw)

    def bar(self) -> "OutlineBar":
        """The buttons and keys, for one tab."""
        self._bars.append(bar := OutlineBar(self))
        return bar

    def want(self, is_wanted: bool) -> None:
        self.is_wanted = is_wanted
        self.draw()

    def jump(self, by: int = 1) -> None:
        """Through the finished slices' structures: the invented ones first, strongest first."""
        result = self.workspace.result
        found = result.differences if result else None
        if not found:
            lacks = "No finished slice has an invented or lost structure."
            self.workspace.said.emit("That needs a reference." if found is None else lacks)
            return
        place = found.index(self.current) + by if self.current in found else min(by, 0)
        self.current = own = found[place % len(found)]
        self.panes.go_to(own.slice)
        self._bring_into_view(own)
        self.want(True)
        alike = [other for other in found if other.kind == own.kind]
        self.workspace.said.emit(
            f"{own.kind.title()} structure {alike.index(own) + 1} of {len(alike)}: slice "
            f"{own.slice + 1}, {own.size} pixels, {own.contrast:+.0%} of the tissue's brightness."
        )

    def record(self) -> None:
        if self.current and self.current.slice == self.panes.index:
            self._record(self.current)
        else:
            self.workspace.failed.emit("Press J to pick a structure, then K to record it.")

    def draw(self) -> None:
        result, index, shown = self.workspace.result, self.panes.index, []
        is_on_show = self.is_wanted and any(bar.isVisible() for bar in self._bars)
        if result and is_on_show and self.panes.layers and index < len(result.finished):
            found = result.slice_differences(index)
            for kind in _COLOURS:
                shown += [own for own in found if own.kind == kind][:_MOST_OF_A_KIND]
            if self.current in found and self.current not in shown:
                shown.append(self.current)
        if (state := (result, shown, self.current)) != self._drawn:
            self._drawn = state
            self.panes.annotate(outlines=tuple(map(self._outline, shown)))
        self.changed.emit()

    def _forget(self) -> None:
        self.current = None
        self.draw()

    def _on_screen(self, pixels: Any) -> Any:
        return np.rint(self.panes.view.to_screen(np.asarray(pixels), self.panes.shape[1:])).astype(
            int
        )

    def _outline(self, own: Difference) -> Outline:
        pixels = self._on_screen(own.pixels)
        corner = pixels.min(axis=0) - _GROWTH_PIXELS - 1
        region = np.zeros(pixels.max(axis=0) - corner + _GROWTH_PIXELS + 2, bool)
        region[*(pixels - corner).T] = True
        region = ndimage.binary_dilation(region, iterations=_GROWTH_PIXELS)
        across, down = (
            (np.argwhere(np.diff(region, axis=axis)) + corner).tolist() for axis in (0, 1)
        )
        edges = [QLineF(x, y + 1, x + 1, y + 1) for y, x in across]
        edges += [QLineF(x + 1, y, x + 1, y + 1) for y, x in down]
        return Outline(edges, _COLOURS[own.kind], is_bold=own == self.current)

    def _bring_into_view(self, own: Difference) -> None:
        """The camera moves only if it has zoomed in on another place."""
        if not (sheet := self.panes.sheet):
            return
        (pixel,), cells = self._on_screen([(own.row, own.column)]), sheet.cells()
        role = next((role for role in cells if self.panes.shown[role].is_anatomy), None)
        if role and not cells[role].contains(sheet.to_canvas(role, cells[role], pixel)):
            camera = self.panes.viewer.scene.camera
            camera.center = (0, *self.panes.layers[role].data_to_world((own.slice, *pixel))[1:])


class OutlineBar(QWidget):
    def __init__(self, outlines: Outlines) -> None:
        super().__init__()
        self.outlines = outlines
        tip = "The slice's strongest: red if the result invented them, and blue if it lost them"
        self.wanted = QCheckBox("Outlines", toolTip=tip)
        self.wanted.clicked.connect(outlines.want)
        self.next_button = button(
            "Next (J)", outlines.jump, "The next invented or lost structure; Shift+J goes back"
        )
        self.record_button = button("Record (K)", outlines.record, "Flag and mark it in the review")
        self.setLayout(row(self.wanted, self.next_button, self.record_button))
        keys = {"J": outlines.jump, "Shift+J": lambda: outlines.jump(-1), "K": outlines.record}
        bind_keys(self, keys)
        outlines.changed.connect(self._show)

    def showEvent(self, event: Any) -> None:
        self.outlines.draw()

    def hideEvent(self, event: Any) -> None:
        self.outlines.draw()

    def _show(self) -> None:
        result = self.outlines.workspace.result
        self.wanted.setChecked(self.outlines.is_wanted)
        for widget in (self.wanted, self.next_button, self.record_button):
            widget.setEnabled(bool(result and result.reference))
