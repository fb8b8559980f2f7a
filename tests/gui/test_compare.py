import gc
import weakref

import numpy as np
import pytest
from builders import AXIAL, coil_kspace, phantom, write_h5, write_nifti
from qtpy.QtCore import QPoint, QPointF, Qt


def visible(panel):
    return [role for role, layer in panel.panes.layers.items() if layer.visible]


def test_the_wheel_turns_slices_and_right_drag_sets_one_window(viewer, panel, hands):
    zoom, error_limits = viewer.scene.camera.zoom, viewer.layers[3].contrast_limits
    hands.wheel(-1)
    assert (panel.panes.index, viewer.scene.camera.zoom) == (2, zoom)
    low, high = panel.workspace.window
    hands.drag(QPoint(50, 100), QPoint(250, 100), Qt.RightButton)
    (window,) = {tuple(layer.contrast_limits) for layer in viewer.layers[:3]}
    assert window == pytest.approx((1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low))
    assert (viewer.layers[3].contrast_limits, viewer.scene.camera.zoom) == (error_limits, zoom)
    assert f"W {2 * high:.0f}  L {high / 2:.3g}" in hands.read(panel.panes, "reference")
    hands.type("h")
    assert {tuple(layer.contrast_limits) for layer in viewer.layers[:3]} == {(low, high)}

    pointer = hands.spot(panel.panes, "error", (8, 50))
    hands.wheel(3, Qt.ShiftModifier, at=pointer)
    assert (panel.panes.index, viewer.scene.camera.zoom) == (2, pytest.approx(zoom * 1.15**3))
    assert (hands.spot(panel.panes, "error", (8, 50)) - pointer).manhattanLength() <= 2


def test_zero_signed_error_is_black(panel, masks, methods, hands, wait_idle):
    methods.method.value, masks.kind.value, masks.acceleration.value = "zero-filled", "regular", 1
    panel.workspace.show_error("signed")
    wait_idle()
    colours = hands.colour(
        *(hands.spot(panel.panes, role, (24, 30)) for role in ("result", "error"))
    )
    assert (colours[0].min() > 100, colours[1].tolist()) == (True, [0, 0, 0])


def test_keys_flicker_change_the_map_and_find_the_worst_slice(
    viewer, finished, hands, wait_idle, qtbot
):
    panel = finished
    panel.show_tab(panel.compare)
    for key, roles in (("f", ["result"]), ("f", ["reference"]), ("g", list(panel.panes.layers))):
        hands.type(key)
        assert visible(panel) == roles
    layer, seen = viewer.layers[3], {}
    for _ in range(5):
        hands.type("e")
        wait_idle()
        assert np.isfinite(layer.data).all()
        seen[layer.name] = (
            *layer.contrast_limits,
            "A" in hands.read(panel.panes, "error"),
        )
    assert seen == {
        "Signed error, %": (-10, 10, True),
        "Local SSIM": (0.5, 1, True),
        "K-space error, dB": (-60, -20, False),
        "Change from input, %": (-10, 10, True),
        "Error, % of peak": (0, 10, True),
    }
    hands.type("w")
    assert panel.panes.index == np.argmax(((panel.result.image - phantom()) ** 2).sum(axis=(1, 2)))
    plot = panel.compare.plot.plot
    height = np.mean(plot.viewRange()[1])
    place = plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(1.1, height)))
    qtbot.mouseClick(plot.viewport(), Qt.LeftButton, pos=place)
    assert panel.panes.index == 0


def test_an_roi_and_a_ruler_drawn_in_one_pane_measure_in_all(
    panel, hands, tmp_path, click, wait_idle
):
    # Stored transposed and flipped, so that the screen and the array differ.
    panel.open(
        write_nifti(tmp_path / "turned.nii", phantom(), AXIAL[:, [1, 0, 2, 3]] * [-1, 1, 1, 1])
    )
    wait_idle()
    click(panel.all_button)
    wait_idle()
    panel.show_tab(panel.compare)
    hands.type("r")
    hands.drag(*(hands.spot(panel.panes, "error", pixel) for pixel in ((10, 20), (29, 44))))
    assert panel.workspace.region == (slice(10, 30), slice(20, 45))
    error = (panel.result.image - phantom())[1, 10:30, 20:45]
    psnr = 10 * np.log10(phantom().max() ** 2 / np.mean(error**2))
    assert panel.compare.table.cells["region", "reconstruction"][0].text() == f"{psnr:.2f}"
    hands.type("d")
    hands.drag(*(hands.spot(panel.panes, "result", pixel) for pixel in ((34, 10), (42, 18))))
    for role, image in (("reference", phantom()), ("result", panel.result.image)):
        pixels, texts = image[1, 10:30, 20:45], hands.read(panel.panes, role)
        mean, sd = pixels.mean(), pixels.std()
        assert f"1: {mean:.3g} ± {sd:.3g}\nSNR {mean / sd:.1f}" in texts
        assert "2: 20.0 mm" in texts  # 8 rows of 1.5 mm and 8 columns of 2 mm
    hands.type("\b\b")
    assert not any("±" in text or "20.0" in text for text in hands.read(panel.panes, "result"))


def test_runs_are_kept_switched_whole_and_freed(finished, masks, methods, hands, click, wait_idle):
    panel, first = finished, finished.result
    masks.acceleration.value = 8
    methods.steps.value, methods.samples.value = 2, 2
    click(panel.all_button)
    wait_idle()
    second = weakref.ref(panel.result)
    panel.workspace.show_error("spread")
    wait_idle()
    np.testing.assert_allclose(
        panel.panes.layers["error"].data, 100 * second().spread / phantom().max(), 1e-5
    )
    panel.show_tab(panel.compare)
    hands.type("t")
    wait_idle()
    assert (panel.result, masks.acceleration.value, methods.steps.value) == (
        first,
        4,
        0,
    )
    assert "spread" not in panel.workspace.error_maps
    np.testing.assert_array_equal(panel.panes.layers["zero_filled"].data, first.zero_filled)
    assert panel.panes.shown["result"].pixels is first.image
    hands.type("t")
    click(panel.compare.close_button)
    wait_idle()
    gc.collect()
    assert (panel.result, second(), panel.compare.runs.count()) == (first, None, 1)


def test_switching_runs_leaves_the_guide_on_auto(panel, methods, tmp_path, click, wait_idle):
    click(panel.keep_button)
    methods.guide.value = "none"
    click(panel.keep_button)
    for guide, in_form in (("mask", "auto"), ("none", "none"), ("mask", "auto")):
        panel.compare.next_run()
        assert (panel.result.settings.guide, methods.guide.value) == (guide, in_form)
    panel.open(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))
    wait_idle()
    assert panel.result.settings.guide == "raw"
