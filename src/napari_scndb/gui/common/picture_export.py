"""Two buttons that write a mosaic as a figure, and what it shows as arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import NDArray
from qtpy.QtWidgets import QWidget

from napari_scndb.data.captions import caption_of
from napari_scndb.display.mosaic import Tiling
from napari_scndb.display.mosaic_export import draw_mosaic, save_arrays
from napari_scndb.gui.common.exporting import Exporter
from napari_scndb.gui.common.widgets import button, row
from napari_scndb.gui.workspace import Workspace
from napari_scndb.review.exports import FIGURE_SUFFIXES


@dataclass(frozen=True)
class Picture:
    title: str
    tiling: Tiling
    pixels: NDArray
    limits: tuple[float, float]
    arrays: dict[str, NDArray]
    overlay: NDArray | None = None


class PictureExport(QWidget):
    """``take`` gives the picture of the slice on screen, or None while it is unfinished."""

    def __init__(self, workspace: Workspace, take: Callable[[], Picture | None]) -> None:
        super().__init__()
        self.workspace, self._take = workspace, take
        self.figure_button = button("Figure…", lambda: self._export(FIGURE_SUFFIXES))
        self.arrays_button = button("Arrays…", lambda: self._export((".npz",)), "For NumPy")
        self.setLayout(row(self.figure_button, self.arrays_button))

    def _export(self, suffixes: tuple[str, ...]) -> None:
        # Taken now: the slice on screen may change while the file is written.
        workspace, picture = self.workspace, self._take()
        result, index, (_, dy, dx) = (
            workspace.result,
            workspace.panes.index,
            workspace.panes.view.spacing,
        )
        if result is None or picture is None:
            workspace.failed.emit("There is no finished picture to export yet.")
            return

        def write(draft: Path) -> None:
            if draft.suffix.lower() == ".npz":
                save_arrays(draft, result, index, picture.arrays)
                return
            caption = f"{picture.title}. Slice {index + 1}. {caption_of(result)}"
            shown = (picture.tiling, picture.pixels, picture.limits)
            draw_mosaic(*shown, dy / dx, caption, picture.overlay).savefig(draft, dpi=300)

        Exporter(self, workspace)(suffixes, result.input_files, write)
