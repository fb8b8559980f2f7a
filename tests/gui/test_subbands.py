import numpy as np
from builders import phantom
from qtpy.QtWidgets import QFileDialog

from napari_scndb import contourlet
from napari_scndb.display.mosaic import subband_errors
from napari_scndb.gui.subbands.tab import BRIDGE
from napari_scndb.methods.scndb import cdem
from napari_scndb.physics.scaling import intensity_scale


def tile(panel, caption):
    tiling = panel.subbands.mosaic.tiling
    top, left = tiling.corners[tiling.captions.index(caption)]
    return panel.panes.layers["mosaic"].data[panel.panes.index][top : top + 48, left : left + 64]


def test_the_explorer_shows_the_tensors_that_the_network_receives(
    viewer, panel, methods, hands, wait_idle, monkeypatch
):
    received = []

    def spy(*arguments):
        received.append(contourlet(*arguments))
        return received[-1]

    monkeypatch.setattr(cdem, "contourlet", spy)
    methods.steps.value = 3
    wait_idle()
    explorer = panel.subbands
    panel.show_tab(explorer)
    amplitude = np.percentile(abs(contourlet(phantom()[1]).bands[0].numpy()), 99)
    gain = intensity_scale(panel.result.zero_filled[1]) / amplitude
    for step in (1, 2, 3):
        explorer.step.setValue(step)
        wait_idle()
        wanted = received[step - 1].bands[0][0, 5] * gain
        np.testing.assert_allclose(tile(panel, "L0 11°"), wanted, atol=1e-4)
    after = explorer.details.bars["reconstruction"].opts["height"]
    np.testing.assert_allclose(after, subband_errors(phantom()[1], panel.result.image[1]))
    explorer.source.value = "Reference"
    hands.wheel(-1)
    wait_idle()
    lowpass = contourlet(phantom()[2]).lowpass.numpy() / np.percentile(phantom()[2], 99)
    np.testing.assert_allclose(tile(panel, "Low-pass")[::8, ::8], 2 * lowpass - 1, atol=1e-5)

    zoom, middle = viewer.scene.camera.zoom, hands.canvas.rect().center()
    hands.drag(middle, middle)
    assert explorer.details.about_tile.text().startswith("L1 34°")
    assert viewer.scene.camera.zoom > 2 * zoom
    panel.show_tab(panel.run_tab)
    assert (len(viewer.layers), len(panel.panes.sheet.cells()), panel.panes.index) == (4, 4, 2)


def test_each_step_is_shown_and_both_pictures_are_exported(
    panel, methods, tmp_path, click, wait_idle, monkeypatch
):
    methods.steps.value = 3
    explorer = panel.subbands
    panel.show_tab(explorer)
    for name, source in (("bands", "Result"), ("steps", BRIDGE)):
        chosen = (str(tmp_path / name), "")
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, chosen=chosen, **__: chosen)
        explorer.source.value = source
        for button in (explorer.figure_button, explorer.arrays_button):
            wait_idle()
            click(button)
        wait_idle()
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    result, bands, steps = (
        panel.result,
        *(np.load(tmp_path / f"{n}.npz") for n in ("bands", "steps")),
    )
    np.testing.assert_allclose(tile(panel, "Input"), result.zero_filled[1], atol=1e-3)
    np.testing.assert_allclose(tile(panel, "Step 3"), result.image[1], atol=1e-3)
    np.testing.assert_array_equal(tile(panel, "Step 1"), steps["estimates"][0])
    assert np.abs(tile(panel, "Step 1") - tile(panel, "Step 3")).max() > 0.1
    np.testing.assert_array_equal(bands["level_2"], contourlet(result.image[1]).bands[2])
    assert '"steps": 3' in str(steps["record"])
