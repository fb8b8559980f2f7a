"""A picture of the mask in use, with its true rate."""

import numpy as np
from numpy.typing import NDArray
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import QLabel, QWidget

from napari_scndb.data.scan import Scan
from napari_scndb.display.view import View
from napari_scndb.gui.common.widgets import Message, column, pixmap, row, text_label
from napari_scndb.physics.masks import true_acceleration
from napari_scndb.pipeline.settings import found_in

_WIDTH, _HEIGHT_OF_LINES, _HEIGHT_OF_PLANE = 160, 40, 128
_DETAIL_POINTS, _DETAIL_ZOOM = 12, 5
_ON_A_SLICE = (
    "A scanner cannot skip samples within a line. On a 2-D slice, this mask stands for one plane "
    "of a 3-D scan, with each point a whole line."
)
_ON_A_SLAB = (
    "The mask lies along this 3-D scan's lines (across) and partitions (down). Every slice needs "
    "all of its {} planes to be restored."
)


class MaskPreview(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.picture = QLabel(toolTip="K-space, with what is measured in white")
        self.rate, self.about = text_label(), Message("color: #9aa0a6")
        self.detail = QLabel(toolTip="A part beside the centre, enlarged")
        top = row(self.picture)
        top.addLayout(column(self.rate, self.detail), 1)
        self.setLayout(column(top, self.about))
        self.show_scan(None)

    def show_scan(self, scan: Scan | None) -> None:
        is_found = scan and not scan.sampling and scan.volume.is_undersampled_image
        mask = found_in(scan).lines if scan and is_found else None
        if scan and scan.sampling:
            mask = scan.sampling.measured[len(scan.sampling.measured) // 2]
        self.about.show_text(_about(scan) if scan else "")
        self.detail.setVisible(bool(scan and scan.is_plane))
        if scan is None or mask is None:
            self.picture.clear()
            self.picture.setFixedSize(_WIDTH, _HEIGHT_OF_LINES)
            self.rate.setText("No skipped lines are known" if scan else "")
            return
        rate = scan.true_acceleration or true_acceleration(mask)
        title, unit = "Found: about" if is_found else "True rate", "lines"
        white, size = np.atleast_2d(mask).astype(np.uint8) * 255, (_WIDTH, _HEIGHT_OF_LINES)
        if not scan.planes:
            white = View.of(scan.volume.geometry)(scan.turned(white))
        if scan.is_plane:
            self.detail.setPixmap(_detail(white))
            scale = min(_WIDTH / white.shape[1], _HEIGHT_OF_PLANE / len(white))
            unit, size = "points", (round(scale * white.shape[1]), round(scale * len(white)))
        self.rate.setText(f"{title} {rate:.2f}×\n{mask.sum()} of {mask.size} {unit}")
        self.picture.setFixedSize(*size)
        self.picture.setPixmap(pixmap(np.broadcast_to(white, (3, *white.shape)), *size))


def _detail(white: NDArray[np.uint8]) -> QPixmap:
    """A lattice is finer than the screen's pixels, and the whole shows it as plain grey."""
    rows, columns = white.shape
    part = white[rows // 2 :, 3 * columns // 4 :][:_DETAIL_POINTS, :_DETAIL_POINTS]
    enlarged = part.repeat(_DETAIL_ZOOM, axis=0).repeat(_DETAIL_ZOOM, axis=1)
    return pixmap(np.stack([enlarged] * 3), enlarged.shape[1], len(enlarged))


def _about(scan: Scan) -> str:
    if scan.planes:
        return _ON_A_SLAB.format(len(scan.planes))
    raw = scan.volume.raw
    is_true_plane = raw is not None and raw.full_samples is not None
    return _ON_A_SLICE if scan.is_plane and not is_true_plane else ""
