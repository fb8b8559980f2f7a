import numpy as np
from builders import coil_kspace, phantom, write_h5, write_series
from hands import PANES, shown, workers
from qtpy.QtCore import QPoint
from qtpy.QtWidgets import QWidget

from napari_scndb import Mask, open_volumes, reconstruct
from napari_scndb.data.lesions import insert_lesions
from napari_scndb.methods.released.guided_bridge_model import GuidedBridgeModel
from napari_scndb.physics.lesion import Lesion


def test_reconstructs_with_the_apis_numbers(
    viewer, panel, masks, methods, tiny, scan_file, click, wait_idle
):
    assert shown(viewer) == PANES
    masks.kind.value, masks.seed.value = "random", 5
    methods.steps.value = 2
    click(panel.all_button)
    wait_idle()
    wanted = reconstruct(open_volumes(scan_file)[0], Mask("random", seed=5), model=tiny, steps=2)
    np.testing.assert_array_equal(viewer.layers["SC-NDB (simulated)"].data, wanted.image)
    np.testing.assert_array_equal(viewer.layers["Zero-filled (simulated)"].data, wanted.zero_filled)
    error = 100 * np.abs(wanted.image - phantom()) / phantom().max()
    np.testing.assert_allclose(viewer.layers[PANES[3]].data, error, atol=1e-4)
    panel.show_tab(panel.compare)
    psnr = panel.compare.table.cells["volume", "reconstruction"][0].text()
    assert psnr == f"{wanted.metrics.reconstruction.tissue_psnr:.2f}"
    assert f"{wanted.true_acceleration:.2f}×" in masks.preview.rate.text()
    viewer.layers["Reference"].contrast_limits = (1, 50)
    assert viewer.layers["SC-NDB (simulated)"].contrast_limits == [1, 50]


def test_the_slice_on_screen_is_restored_at_once_and_follows(
    viewer, panel, masks, hands, wait_idle, permits
):
    assert panel.result.finished.tolist() == [False, True, False]
    assert hands.read(panel.panes, "reference")[0] == "Slice 2 of 3"
    before = viewer.layers[PANES[1]].data[1].copy()
    masks.acceleration.value = 8
    assert all(np.isnan(viewer.layers[name].data).all() for name in PANES[2:])
    permits.release()
    wait_idle()
    assert np.abs(viewer.layers[PANES[1]].data[1] - before).max() > 1
    assert panel.result.settings.acceleration == 8
    assert all(np.isfinite(viewer.layers[name].data[1]).all() for name in PANES)
    permits.release()
    hands.wheel(-1)
    wait_idle()
    assert (panel.result.finished.tolist(), panel.workspace.runs) == ([False, True, True], [])


def test_cancel_keeps_finished_slices_and_the_run_goes_on_later(
    panel, permits, click, wait_idle, qtbot
):
    click(panel.all_button)
    permits.release()
    qtbot.waitUntil(lambda: panel.progress.value() == 2)
    assert panel.status.text().startswith("Slice 1 done; about")
    click(panel.cancel_button)
    permits.release()
    wait_idle()
    assert panel.result.finished.tolist() == [True, True, False]
    assert not panel.save_button.isEnabled()
    permits.release()
    click(panel.all_button)
    wait_idle()
    assert panel.result.finished.all()


def test_a_late_slice_never_lands_beside_a_new_mask(viewer, panel, masks, permits, click, qtbot):
    first = panel.result
    click(panel.all_button)
    masks.seed.value = 1
    permits.release(3)
    qtbot.waitUntil(lambda: not workers() and panel.progress.value() == 1)
    finished = np.isfinite(viewer.layers[PANES[2]].data).all(axis=(1, 2))
    assert finished.tolist() == [False, True, False] == first.finished.tolist()


def test_the_buttons_stay_put_when_messages_come(panel, masks, qtbot):
    def places():
        qtbot.wait(30)
        return [button.mapTo(panel, QPoint()) for button in (panel.all_button, panel.save_button)]

    before = places()
    masks.acceleration.value = 12
    assert panel.cautions.text() == "The model was trained for 4× to 8×, not 12×."
    assert places() == before
    masks.center.value = 0.5
    assert "impossible mask" in panel.status.text()
    assert places() == before


def test_a_failing_run_says_so_and_can_be_retried(panel, click, wait_idle, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("a fault\non the device")

    with monkeypatch.context() as patch:
        patch.setattr(GuidedBridgeModel, "restore", fail)
        click(panel.all_button)
        wait_idle()
    assert panel.status.text() == "RuntimeError: a fault on the device"
    click(panel.all_button)
    wait_idle()
    assert panel.result.finished.all()


def test_closing_the_dock_stops_the_run(viewer, dock, panel, permits, click, qtbot):
    result = panel.result
    click(panel.all_button)
    dock[0].title.close_button.click()
    permits.release(3)
    qtbot.waitUntil(lambda: not workers())
    assert (result.finished.sum(), list(viewer.layers)) == (1, [])


def test_removing_a_pane_stops_the_run(viewer, panel, permits, click, qtbot):
    click(panel.all_button)
    viewer.layers["SC-NDB (simulated)"].locked = False
    viewer.layers.remove("SC-NDB (simulated)")
    qtbot.waitUntil(lambda: panel.result is None)
    assert shown(viewer) == []


def test_napari_menus_feed_the_panel(viewer, dock, empty_panel, tmp_path, wait_idle):
    files = sorted(write_series(tmp_path / "exam", phantom()).iterdir())
    opened = viewer.open([str(path) for path in files], plugin="napari-scndb")
    wait_idle()
    assert (shown(viewer), empty_panel.result.image.shape) == (PANES, phantom().shape)
    opened += viewer.open_sample("napari-scndb", "brain")
    wait_idle()
    assert (shown(viewer), viewer.dims.nsteps[0]) == (PANES, 25)
    np.testing.assert_allclose(viewer.layers[0].extent.world, opened[-1].extent.world)
    dock[0].title.close_button.click()
    assert list(viewer.layers) == opened


def test_the_raw_sample_is_among_naparis_samples(viewer, empty_panel, wait_idle):
    viewer.open_sample("napari-scndb", "raw_brain")
    wait_idle()
    assert (empty_panel.result.volume.source, empty_panel.result.finished.all()) == ("kspace", True)


def test_labels_are_true(viewer, panel, hands, tmp_path, wait_idle):
    def letters():
        return "".join(text for text in hands.read(panel.panes, "reference") if len(text) < 3)

    stamps = [hands.read(panel.panes, role)[0] for role in panel.panes.layers]
    assert stamps == ["Slice 2 of 3"] + ["SIMULATED 4.27×"] * 3
    assert not any(label.isVisible() for label in hands.window.findChildren(QWidget, "slice_label"))
    assert (letters(), " mm" in str(hands.read(panel.panes, "reference"))) == ("RLA", True)
    viewer.dims.transpose()
    assert letters() == ""
    viewer.dims.transpose()
    viewer.layers["Reference"].affine = np.diag([1, 1, -1, 1])
    assert letters() == ""
    panel.open(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))
    wait_idle()
    assert (letters(), " mm" in str(hands.read(panel.panes, "reference"))) == ("", False)
    panel.source.substitute(insert_lesions(panel.source.volume, [Lesion(1, 24, 30)]))
    assert all("LESIONS INSERTED" in hands.read(panel.panes, role) for role in panel.panes.layers)


def test_a_batched_run_fills_every_slice(panel, click, wait_idle, tiny, scan_file):
    panel.workspace.run.batch_size = 2
    click(panel.all_button)
    wait_idle()
    expected = reconstruct(open_volumes(scan_file)[0], model=tiny).image
    np.testing.assert_allclose(panel.panes.layers["result"].data, expected, atol=1e-2)
    assert not np.isnan(panel.panes.layers["error"].data).any()
