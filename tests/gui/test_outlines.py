from dataclasses import dataclass

import numpy as np
import pytest
from builders import phantom
from qtpy.QtGui import QPolygonF

from napari_scndb import SliceMethod
from napari_scndb.data.options import Options
from napari_scndb.pipeline.run import Run
from napari_scndb.review.findings import Review

TRUTH = phantom()


@dataclass(frozen=True)
class Inventor(SliceMethod):
    """The truth, with a faint spot in the first slice and a bright one in the last."""

    guides = ("none",)

    def restore_slice(self, acquisition):
        index = np.abs(TRUTH.mean(axis=(1, 2)) - acquisition.zero_filled.mean()).argmin()
        image = TRUTH[index].copy()
        image[29:32, 23:26] *= (1.6, 1, 2.2)[index]
        return image


@pytest.fixture
def invented(panel, wait_idle):
    run = Run(panel.workspace.volume, Options.of("regular", acceleration=1, method=Inventor()))
    run.complete()
    panel.workspace.use(run.scan, run, True)
    wait_idle()
    return panel


def test_keys_go_through_the_outlines_and_record_them_in_both_tabs(invented, hands, wait_idle):
    panel, panes = invented, invented.panes
    panel.show_tab(panel.compare)
    hands.type("k")
    assert "Press J" in panel.status.text() and not panes.annotations.outlines
    hands.type("jkk")
    assert panes.index == 2
    (outline,) = (own for own in panes.annotations.outlines if own.is_bold)
    corners = QPolygonF([end for edge in outline.edges for end in (edge.p1(), edge.p2())])
    middle, pixels = corners.boundingRect().center(), panel.result.differences[0].pixels
    drawn = panes.sheet.from_pixels("result", panes.sheet.cells()["result"]).map(middle)
    spot = hands.spot(panes, "result", (pixels.min(axis=0) + pixels.max(axis=0)) / 2)
    assert (drawn.toPoint() - spot).manhattanLength() <= 2

    panel.show_tab(panel.review)
    wait_idle()
    for _ in range(10):
        hands.type("j")
        if panes.index == 0:
            break
    assert panel.status.text().startswith("Invented structure")
    hands.type("k")
    for index in (0, 2):
        finding = Review.of(panel.result).finding("reader 1", index)
        assert (finding.flags, finding.points) == ({"invented structure"}, [(30, 24)])
    assert panel.review.flags["invented structure"].isChecked() and panes.annotations.outlines
    panel.show_tab(panel.run_tab)
    assert not panes.annotations.outlines
