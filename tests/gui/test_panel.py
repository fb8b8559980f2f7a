import shutil
import threading

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import QAbstractSpinBox, QComboBox, QFileDialog, QWidget

from napari_scndb import Mask, Volume, acquire, load_model, open_sample, open_volumes, reconstruct
from napari_scndb.data.captions import caption_of
from napari_scndb.data.lesions import insert_lesions
from napari_scndb.methods.released.guided_bridge_model import GuidedBridgeModel
from napari_scndb.physics.lesion import Lesion

PANES = ["Reference", "Zero-filled (simulated)", "SC-NDB (simulated)", "Error, % of peak"]


def shown(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "scndb"]


def test_reconstructs_with_the_apis_numbers(
    viewer, panel, masks, methods, tiny, scan_file, click, settle
):
    assert shown(viewer) == PANES
    masks.kind.value, masks.seed.value = "random", 5
    methods.steps.value = 2
    click(panel.all_button)
    settle()
    wanted = reconstruct(open_volumes(scan_file)[0], Mask("random", seed=5), model=tiny, steps=2)
    np.testing.assert_array_equal(viewer.layers["SC-NDB (simulated)"].data, wanted.image)
    np.testing.assert_array_equal(viewer.layers["Zero-filled (simulated)"].data, wanted.zero_filled)
    error = 100 * np.abs(wanted.image - phantom()) / phantom().max()
    np.testing.assert_allclose(viewer.layers[PANES[3]].data, error, atol=1e-4)
    panel.show_tab(panel.compare)
    psnr = panel.compare.table.cells["volume", "reconstruction"][0].text()
    assert psnr == f"{wanted.metrics.reconstruction.tissue_psnr:.2f}"
    assert f"{wanted.true_acceleration:.2f}×" in masks.rate.text()
    viewer.layers["Reference"].contrast_limits = (1, 50)
    assert viewer.layers["SC-NDB (simulated)"].contrast_limits == [1, 50]


def test_the_slice_on_screen_is_restored_at_once_and_follows(
    viewer, panel, masks, hands, settle, gate
):
    assert panel.result.finished.tolist() == [False, True, False]
    assert hands.read(panel.panes, "reference")[0] == "Slice 2 of 3"
    before = viewer.layers[PANES[1]].data[1].copy()
    masks.acceleration.value = 8
    assert all(np.isnan(viewer.layers[name].data).all() for name in PANES[2:])
    gate.release()
    settle()
    assert np.abs(viewer.layers[PANES[1]].data[1] - before).max() > 1
    assert panel.result.settings.acceleration == 8
    assert all(np.isfinite(viewer.layers[name].data[1]).all() for name in PANES)
    gate.release()
    hands.wheel(-1)
    settle()
    assert (panel.result.finished.tolist(), panel.workspace.runs) == ([False, True, True], [])


def test_the_run_tab_leads_with_mask_rate_direction_and_method(panel, masks, methods, click):
    def fields():
        texts = {QComboBox: QComboBox.currentText, QAbstractSpinBox: QAbstractSpinBox.text}
        boxes = [(box, text) for kind, text in texts.items() for box in panel.findChildren(kind)]
        return [text(box) for box, text in boxes if box.isVisible()]

    leading = ["Evenly spaced, exact rate", "left–right", "SC-NDB (diffusion bridge)", "4.00 ×"]
    assert sorted(fields()) == sorted(leading)
    masks.phase_axis.value = "first"
    assert masks.phase_axis.native.currentText() == "front–back"
    assert panel.run_tab.more_button.text() == "▸ More (1 changed)"  # the tiny model
    click(panel.run_tab.more_button)
    assert "default" in fields()  # the steps
    methods.checkpoint.native.setCurrentIndex(0)
    assert f"model {methods.checkpoint.native.currentText()} (" in caption_of(panel.result)


def test_cancel_keeps_finished_slices_and_the_run_goes_on_later(panel, gate, click, settle, qtbot):
    click(panel.all_button)
    gate.release()
    qtbot.waitUntil(lambda: panel.progress.value() == 2)
    assert panel.status.text().startswith("Slice 1 done; about")
    click(panel.cancel_button)
    gate.release()
    settle()
    assert panel.result.finished.tolist() == [True, True, False]
    assert not panel.save_button.isEnabled()
    gate.release()
    click(panel.all_button)
    settle()
    assert panel.result.finished.all()


def test_a_late_slice_never_lands_beside_a_new_mask(viewer, panel, masks, gate, click, qtbot):
    first = panel.result
    click(panel.all_button)
    masks.seed.value = 1
    gate.release(3)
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


def test_a_failing_run_says_so_and_can_be_retried(panel, click, settle, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("a fault\non the device")

    with monkeypatch.context() as patch:
        patch.setattr(GuidedBridgeModel, "restore", fail)
        click(panel.all_button)
        settle()
    assert panel.status.text() == "RuntimeError: a fault on the device"
    click(panel.all_button)
    settle()
    assert panel.result.finished.all()


def test_closing_the_dock_stops_the_run(viewer, dock, panel, gate, click, qtbot):
    result = panel.result
    click(panel.all_button)
    dock[0].title.close_button.click()
    gate.release(3)
    qtbot.waitUntil(lambda: not workers())
    assert (result.finished.sum(), list(viewer.layers)) == (1, [])


def test_removing_a_pane_stops_the_run(viewer, panel, gate, click, qtbot):
    click(panel.all_button)
    viewer.layers["SC-NDB (simulated)"].locked = False
    viewer.layers.remove("SC-NDB (simulated)")
    qtbot.waitUntil(lambda: panel.result is None)
    assert shown(viewer) == []


def test_bad_input_gets_one_line_and_loses_nothing(
    panel, masks, methods, scan_file, tmp_path, click, settle
):
    click(panel.all_button)
    settle()
    result = panel.result
    (tmp_path / "empty.h5").touch()
    (tmp_path / "text.dcm").write_text("words")
    (tmp_path / "cut.nii.gz").write_bytes(scan_file.read_bytes()[:9000])
    write_nifti(tmp_path / "nan.nii", phantom() * np.inf)
    causes = {"empty.h5": "empty", "text.dcm": "not a DICOM", "cut.nii.gz": "cut", "nan.nii": "NaN"}
    for name, cause in causes.items():
        panel.open(tmp_path / name)
        settle()
        (line,) = panel.status.text().splitlines()
        assert cause in line.split(name)[1]
        assert panel.result is result
    masks.center.value = 0.5
    assert "impossible mask" in panel.status.text()
    assert not panel.all_button.isEnabled()
    masks.center.value = 0
    methods.device.set_choice("cuda:99", "cuda:99")
    methods.device.value = "cuda:99"
    assert "not available" in panel.status.text()
    methods.use_file(tmp_path / "cut.nii.gz")
    assert "not a safetensors checkpoint" in panel.status.text()
    assert not panel.all_button.isEnabled()


def test_a_dropped_folder_offers_its_volumes(viewer, empty_panel, tmp_path, settle):
    panel = empty_panel
    write_series(tmp_path / "exam", phantom(), "M")
    write_series(tmp_path / "exam", phantom(), "P", SeriesNumber=2, ImageType=["A", "B", "P"])
    (tmp_path / "exam/notes.txt").write_text("words")
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(tmp_path / "exam"))])
    panel.dropEvent(QDropEvent(QPointF(), Qt.CopyAction, data, Qt.LeftButton, Qt.NoModifier))
    settle()
    assert (panel.source.picker.count(), shown(viewer)) == (2, [])
    assert "notes.txt" in panel.source.notes.text()
    panel.source.picker.activated.emit(1)
    settle()
    assert (shown(viewer), panel.all_button.isEnabled()) == (["phase"], False)
    panel.source.picker.activated.emit(0)
    settle()
    assert (shown(viewer), panel.all_button.isEnabled()) == (PANES, True)


def test_undersampled_scans(viewer, panel, masks, tmp_path, click, settle):
    panel.source.undersampled.setChecked(True)
    settle()
    assert shown(viewer) == ["Zero-filled", "SC-NDB", "Change from input, %"]
    np.testing.assert_array_equal(viewer.layers["Zero-filled"].data[1], phantom()[1])
    panel.source.open_reference([write_nifti(tmp_path / "moved.nii", phantom(), np.eye(4))])
    settle()
    assert "geometry differs" in panel.status.text()
    panel.source.open_reference([write_nifti(tmp_path / "full.nii", phantom() + 1)])
    settle()
    click(panel.all_button)
    settle()
    assert (len(shown(viewer)), panel.result.settings.guide) == (4, "none")
    assert panel.result.metrics.zero_filled.psnr > 40

    lines = Mask().lines(64)
    panel.open(write_h5(tmp_path / "test.h5", kspace=coil_kspace() * lines, mask=lines))
    settle()
    assert (panel.result.settings.guide, masks.kind.enabled) == ("raw", False)


def test_without_a_reference_the_bound_shows_and_the_mask_can_be_named(
    viewer, panel, masks, methods, hands, cascade_path, tmp_path, click, settle, monkeypatch
):
    aliased = acquire(Volume.from_array(open_sample().image[11:14, ::2, ::2]), Mask("regular", 2))
    panel.open(
        write_nifti(tmp_path / "r2.nii", np.stack([aliased.zero_filled(i) for i in range(3)]))
    )
    settle()
    monkeypatch.setattr("napari_scndb.data.trust.TRUSTED_FRACTION", 0)
    methods.use_file(cascade_path)
    panel.source.undersampled.click()
    settle()
    result = panel.result
    assert shown(viewer)[2] == "Error bound, % of peak"
    bound = 100 * result.error_bound[1] / result.volume.image.max()
    np.testing.assert_allclose(viewer.layers[2].data[1], bound, rtol=1e-5)
    assert (result.settings.mask, masks.kind.native.currentText()) == (
        None,
        "As found in the image",
    )
    assert masks.rate.text().startswith("Found: about 1.")
    assert panel.cautions.isVisible() and len(result.warnings) > 1
    assert all(warning[1:] in panel.cautions.text() for warning in result.warnings)
    hands.qtbot.wait(50)
    assert panel.cautions.height() >= 5 * panel.cautions.fontMetrics().height()
    assert "MOSTLY BEYOND TRUST" in hands.read(panel.panes, "result")

    masks.kind.value, masks.acceleration.value = "regular", 2
    settle()
    assert (panel.result.settings.mask, panel.result.settings.guide) == ("regular", "mask")
    np.testing.assert_array_equal(panel.result.zero_filled[1], result.volume.image[1])
    panel.source.undersampled.click()
    assert panel.result.settings.mask == "equispaced_fraction"


def test_saving_from_the_panel_and_from_napari(viewer, panel, tmp_path, click, settle, monkeypatch):
    layer = viewer.layers["SC-NDB (simulated)"]
    with pytest.raises(OSError, match="1 of 3"):
        layer.save(str(tmp_path / "early.nii.gz"), plugin="napari-scndb")
    click(panel.all_button)
    settle()
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "panel"), "")
    )
    for action in panel.save_button.menu().actions()[:3]:
        action.trigger()
        settle()
    for name in ("menu.nii.gz", "menu.h5", "menu.dcm"):
        layer.save(str(tmp_path / name), plugin="napari-scndb")
    for name in (
        f"{stem}{suffix}" for stem in ("panel", "menu") for suffix in ("", ".h5", ".nii.gz")
    ):
        np.testing.assert_allclose(
            open_volumes(tmp_path / name)[0].image, panel.result.image, atol=0.5
        )
    with pytest.raises(OSError, match="exists"):
        layer.save(str(tmp_path / "menu.h5"), plugin="napari-scndb")


def test_napari_menus_feed_the_panel(viewer, dock, empty_panel, tmp_path, settle):
    files = sorted(write_series(tmp_path / "exam", phantom()).iterdir())
    opened = viewer.open([str(path) for path in files], plugin="napari-scndb")
    settle()
    assert (shown(viewer), empty_panel.result.image.shape) == (PANES, phantom().shape)
    opened += viewer.open_sample("napari-scndb", "brain")
    settle()
    assert (shown(viewer), viewer.dims.nsteps[0]) == (PANES, 25)
    np.testing.assert_allclose(viewer.layers[0].extent.world, opened[-1].extent.world)
    dock[0].title.close_button.click()
    assert list(viewer.layers) == opened


def test_labels_are_true(viewer, panel, hands, tmp_path, settle):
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
    settle()
    assert (letters(), " mm" in str(hands.read(panel.panes, "reference"))) == ("", False)
    panel.source.substitute(insert_lesions(panel.source.volume, [Lesion(1, 24, 30)]))
    assert all("LESIONS INSERTED" in hands.read(panel.panes, role) for role in panel.panes.layers)


def test_a_site_s_model_works_on_raw_data_alone(
    viewer, panel, methods, site_model_path, tiny_path, tmp_path, click, settle
):
    methods.samples.value = methods.steps.value = 2
    methods.use_file(site_model_path)
    assert "holds only magnitude images" in panel.status.text()
    assert not panel.all_button.isEnabled()

    path = write_h5(tmp_path / "raw.h5", kspace=coil_kspace())
    panel.open(path)
    settle()
    click(panel.all_button)
    settle()
    expected = reconstruct(open_volumes(path)[0], model=load_model(site_model_path))
    np.testing.assert_allclose(panel.result.image, expected.image, atol=1e-3)
    assert shown(viewer) == ["Reference", "Zero-filled", "Federated", "Error, % of peak"]
    assert not (methods.steps.enabled or methods.samples.enabled)
    methods.use_file(tiny_path)
    assert (shown(viewer)[2], methods.steps.enabled) == ("SC-NDB", True)


def test_a_batched_run_fills_every_slice(panel, click, settle, tiny, scan_file):
    panel.workspace.run.batch_size = 2
    click(panel.all_button)
    settle()
    expected = reconstruct(open_volumes(scan_file)[0], model=tiny).image
    np.testing.assert_allclose(panel.panes.layers["result"].data, expected, atol=1e-2)
    assert not np.isnan(panel.panes.layers["error"].data).any()


@pytest.mark.skipif(not shutil.which("bart"), reason="needs the program bart")
def test_another_method_under_a_scanner_s_mask(
    viewer, panel, masks, methods, scan_file, click, settle, qtbot
):
    masks.kind.value, masks.center_lines.value, masks.partial_fourier.value = "regular", 16, 0.75
    methods.method.value = "bart"
    weight = methods.parameters.fields["wavelet_weight"]
    weight.clear()
    qtbot.keyClicks(weight, "0.01\r")
    click(panel.all_button)
    settle()
    mask = Mask("regular", center_lines=16, partial_fourier=0.75)
    wanted = reconstruct(open_volumes(scan_file)[0], mask, method="bart", wavelet_weight=0.01)
    assert panel.result.settings == wanted.settings
    np.testing.assert_allclose(viewer.layers["BART (simulated)"].data, wanted.image, atol=0.05)
    np.testing.assert_array_equal(viewer.layers[PANES[1]].data, wanted.zero_filled)
    assert "coils+noise" in panel.run_tab.caption.text()

    methods.method.value, masks.partial_fourier.value = "zero-filled", 1
    assert (shown(viewer)[2], panel.result.settings.simulation) == ("Result (simulated)", "coils")
    panel.compare.next_run()
    masks.changed.emit()
    assert panel.result.settings == wanted.settings
