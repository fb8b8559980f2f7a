import gc
import weakref

import numpy as np
import pytest
from builders import AXIAL, phantom, write_nifti
from qtpy.QtCore import QPoint, QPointF, Qt

from napari_scndb import contourlet
from napari_scndb.display.mosaic import subband_errors
from napari_scndb.gui.annotations import Sheet
from napari_scndb.methods.scndb import cdem
from napari_scndb.physics.scaling import intensity_scale


def visible(panel):
    return [role for role, layer in panel.panes.layers.items() if layer.visible]


def test_the_wheel_turns_slices_and_right_drag_sets_one_window(
    viewer, panel, hands, monkeypatch, qtbot
):
    zoom, error_limits = viewer.scene.camera.zoom, viewer.layers[3].contrast_limits
    hands.wheel(-1)
    assert (panel.panes.index, viewer.scene.camera.zoom) == (2, zoom)
    low, high = panel.workspace.window
    hands.drag(QPoint(100, 100), QPoint(300, 100), Qt.RightButton)
    (window,) = {tuple(layer.contrast_limits) for layer in viewer.layers[:3]}
    assert window == pytest.approx((1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low))
    assert (viewer.layers[3].contrast_limits, viewer.scene.camera.zoom) == (error_limits, zoom)

    painted_at = []
    monkeypatch.setattr(
        Sheet, "_paint_pane", lambda *_: painted_at.append(viewer.scene.camera.zoom)
    )
    hands.wheel(1, Qt.ShiftModifier)
    qtbot.waitUntil(lambda: bool(painted_at) and painted_at[-1] > zoom)
    assert panel.panes.index == 2


def test_keys_flicker_change_the_map_and_find_the_worst_slice(
    viewer, finished, hands, settle, qtbot
):
    panel = finished
    panel.tabs.setCurrentIndex(1)
    for key, roles in (("f", ["result"]), ("f", ["reference"]), ("g", list(panel.panes.layers))):
        hands.type(key)
        assert visible(panel) == roles
    layer, seen = viewer.layers[3], {}
    for _ in range(4):
        hands.type("e")
        settle()
        assert np.isfinite(layer.data).all()
        seen[layer.name] = (
            *layer.contrast_limits,
            bool(panel.panes.annotations.letters(viewer, layer)),
        )
    assert seen == {
        "Signed error, %": (-10, 10, True),
        "Local SSIM": (0.5, 1, True),
        "K-space error, dB": (-60, -20, False),
        "Error, % of peak": (0, 10, True),
    }
    hands.type("w")
    assert panel.panes.index == np.argmax(((panel.result.image - phantom()) ** 2).sum(axis=(1, 2)))
    plot = panel.compare.plot.plot
    height = np.mean(plot.viewRange()[1])
    place = plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(0.1, height)))
    qtbot.mouseClick(plot.viewport(), Qt.LeftButton, pos=place)
    assert panel.panes.index == 0


def test_an_roi_drawn_in_any_pane_gets_its_own_scores(panel, hands, tmp_path, click, settle):
    # Stored transposed and flipped, so that the screen and the array differ.
    panel.open(
        write_nifti(tmp_path / "turned.nii", phantom(), AXIAL[:, [1, 0, 2, 3]] * [-1, 1, 1, 1])
    )
    settle()
    click(panel.all_button)
    settle()
    panel.tabs.setCurrentIndex(1)
    hands.type("r")
    hands.drag(*(hands.spot(panel.panes, "error", pixel) for pixel in ((10, 20), (29, 44))))
    assert panel.workspace.region == (slice(10, 30), slice(20, 45))
    error = (panel.result.image - phantom())[1, 10:30, 20:45]
    psnr = 10 * np.log10(phantom().max() ** 2 / np.mean(error**2))
    assert panel.compare.table.cells["region", "reconstruction"][0].text() == f"{psnr:.2f}"
    assert len(list(panel.panes.sheet.cells())) == 4
    hands.type("r")
    assert panel.panes.annotations.outline is None


def test_runs_are_kept_switched_whole_and_freed(finished, hands, click, settle):
    panel, first = finished, finished.result
    panel.mask_form.acceleration.value = 8
    panel.model_form.steps.value, panel.model_form.samples.value = 2, 2
    click(panel.all_button)
    settle()
    second = weakref.ref(panel.result)
    panel.workspace.show_error("spread")
    settle()
    np.testing.assert_allclose(
        panel.panes.arrays["error"], 100 * second().spread / phantom().max(), 1e-5
    )
    panel.tabs.setCurrentIndex(1)
    hands.type("t")
    settle()
    assert (panel.result, panel.mask_form.acceleration.value, panel.model_form.steps.value) == (
        first,
        4,
        1,
    )
    assert "spread" not in panel.workspace.error_maps
    np.testing.assert_array_equal(panel.panes.arrays["zero_filled"], first.zero_filled)
    assert panel.panes.arrays["result"] is first.image
    hands.type("t")
    click(panel.compare.close_button)
    settle()
    gc.collect()
    assert (panel.result, second(), panel.compare.runs.count()) == (first, None, 1)


def test_the_explorer_shows_the_tensors_that_the_network_receives(
    viewer, panel, hands, click, settle, monkeypatch
):
    received = []

    def spy(*arguments):
        received.append(contourlet(*arguments))
        return received[-1]

    monkeypatch.setattr(cdem, "contourlet", spy)
    panel.model_form.steps.value = 3
    click(panel.slice_button)
    settle()
    panel.tabs.setCurrentIndex(2)
    explorer = panel.subbands
    gain = intensity_scale(panel.result.zero_filled[1]) / np.percentile(
        abs(contourlet(phantom()[1]).bands[0].numpy()), 99
    )
    for step in (1, 2, 3):
        explorer.step.setValue(step)
        settle()
        top, left = explorer.canvas.mosaic.corners[5]
        tile = explorer.canvas.layer.data[top : top + 48, left : left + 64]
        np.testing.assert_allclose(tile, received[step - 1].bands[0][0, 5] * gain, atol=1e-4)
    after = explorer.bars["reconstruction"].opts["height"]
    np.testing.assert_allclose(after, subband_errors(phantom()[1], panel.result.image[1]))

    zoom = viewer.scene.camera.zoom
    beside_the_middle = hands.canvas.rect().center() + QPoint(20, 0)
    hands.drag(beside_the_middle, beside_the_middle)
    assert explorer.about_tile.text().startswith("L1 D4 34°")
    assert viewer.scene.camera.zoom > 2 * zoom
    panel.tabs.setCurrentIndex(0)
    assert len(viewer.layers) == len(visible(panel)) == 4


def test_everything_fits_a_laptop_screen(finished, hands, qtbot):
    for index in range(finished.tabs.count()):
        finished.tabs.setCurrentIndex(index)
        qtbot.wait(50)
        area = finished.tabs.currentWidget()
        assert area.widget().minimumSizeHint().width() <= area.viewport().width()
        assert area.verticalScrollBar().maximum() == 0
    assert (hands.window.width(), hands.window.height()) == (1366, 768)
