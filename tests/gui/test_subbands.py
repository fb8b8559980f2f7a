import numpy as np
from builders import phantom

from napari_scndb import contourlet
from napari_scndb.display.subbands import Subband
from napari_scndb.gui.subbands.tab import ALL_SCALES, OVERLAY
from napari_scndb.methods.scndb import cdem


def tile(panel, caption):
    tiling = panel.subbands.mosaic.tiling
    top, left = tiling.corners[tiling.captions.index(caption)]
    return panel.panes.layers["mosaic"].data[panel.panes.index][top : top + 48, left : left + 64]


def test_the_state_s_tiles_are_the_tensors_that_the_network_receives(
    panel, methods, paper_path, wait_idle, save_as, monkeypatch, tmp_path
):
    received = []

    def spy(*arguments):
        received.append(contourlet(*arguments))
        return received[-1]

    methods.use_file(paper_path)
    wait_idle()
    monkeypatch.setattr(cdem, "contourlet", spy)
    methods.steps.value = 3
    tab = panel.subbands
    tab.source.value, tab.scale.value = "state", 0
    panel.show_tab(tab)
    wait_idle()
    assert "noisy state at each step, weighted by the time" in tab.about.text()
    assert len(received) == 3
    for step in (1, 2, 3):
        tab.controls.slider.setValue(step)
        wait_idle()
        shown, wanted = (
            tile(panel, "fine, near-horizontal\nedges at 11°"),
            received[step - 1].bands[0][0, 5].numpy(),
        )
        np.testing.assert_allclose(shown / shown.std(), wanted / wanted.std(), atol=1e-3)

    tab.source.value, tab.view.value = "result", ALL_SCALES
    wait_idle()
    image = panel.result.image[1]
    lowpass = contourlet(image).lowpass.numpy() / np.percentile(phantom()[1], 99)
    np.testing.assert_allclose(tile(panel, "low-pass")[::8, ::8], 2 * lowpass - 1, atol=1e-5)
    after = tab.details.bars["reconstruction"].opts["height"]
    np.testing.assert_allclose(after, tab.mosaic.views.errors(phantom()[1], image))
    saved = np.load(save_as(tab.exports.arrays_button.click, tmp_path / "bands.npz"))
    np.testing.assert_array_equal(saved["level_2"], contourlet(image).bands[2])
    methods.method.value = "zero-filled"
    assert tab.about.text() == "Zero-filled does not use the subbands."


def test_a_click_lays_a_tile_over_the_anatomy(viewer, panel, hands, wait_idle, save_as, tmp_path):
    tab, panes = panel.subbands, panel.panes
    tab.source.value, tab.scale.value = "reference", 2
    panel.show_tab(tab)
    wait_idle()
    assert set(tab.mosaic.tiling.captions) <= set(hands.read(panes, "mosaic"))
    wanted = tile(panel, "coarse, near-vertical\nedges at 101°")
    middle = tab.mosaic.tiling.corners[4] + (24, 32)
    spot = panes.sheet.to_canvas("mosaic", panes.sheet.cells()["mosaic"], middle).toPoint()
    hands.drag(spot, spot)
    wait_idle()
    assert (tab.view.value, tab.picked) == (OVERLAY, Subband(2, 4))
    assert tab.details.about_tile.text().startswith("Coarse, near-vertical edges at 101°")
    np.testing.assert_array_equal(panes.layers["subband"].data[1], wanted)
    np.testing.assert_array_equal(panes.layers["overlay"].data[1], phantom()[1])
    pixels = (
        np.unravel_index(at, wanted.shape)
        for at in (wanted.argmax(), wanted.argmin(), abs(wanted).argmin())
    )
    colours = hands.colour(*(hands.spot(panes, "overlay", pixel) for pixel in pixels))
    assert np.rint((colours[:, 0] - colours[:, 2]) / 170).tolist() == [
        1,
        -1,
        0,
    ]  # orange, blue, grey
    figure = save_as(tab.exports.figure_button.click, tmp_path / "overlay.svg")
    assert "over the reference" in figure.read_text("utf-8")

    hands.drag(spot, spot)
    assert list(panes.shown) == ["mosaic"]
    panel.show_tab(panel.run_tab)
    assert (len(viewer.layers), len(panes.sheet.cells()), panes.index) == (4, 4, 1)
