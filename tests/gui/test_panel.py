import shutil
import threading

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import QFileDialog

from napari_scndb import Mask, load_model, open_volumes, reconstruct
from napari_scndb.methods.scndb.restorer import BridgeModel

PANES = ["Reference", "Zero-filled (simulated)", "SC-NDB (simulated)", "Error, % of peak"]


def shown(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "scndb"]


def test_reconstructs_with_the_apis_numbers(viewer, panel, tiny, scan_file, click, settle):
    assert shown(viewer) == PANES
    panel.mask_form.kind.value, panel.mask_form.seed.value = "random", 5
    panel.model_form.steps.value = 2
    click(panel.all_button)
    settle()
    wanted = reconstruct(open_volumes(scan_file)[0], Mask("random", seed=5), model=tiny, steps=2)
    np.testing.assert_array_equal(viewer.layers["SC-NDB (simulated)"].data, wanted.image)
    np.testing.assert_array_equal(viewer.layers["Zero-filled (simulated)"].data, wanted.zero_filled)
    error = 100 * np.abs(wanted.image - phantom()) / phantom().max()
    np.testing.assert_allclose(viewer.layers[PANES[3]].data, error, atol=1e-4)
    panel.tabs.setCurrentIndex(1)
    psnr = panel.compare.table.cells["volume", "reconstruction"][0].text()
    assert psnr == f"{wanted.metrics.reconstruction.tissue_psnr:.2f}"
    assert f"{wanted.true_acceleration:.2f}×" in panel.mask_form.rate.text()
    viewer.layers["Reference"].contrast_limits = (1, 50)
    assert viewer.layers["SC-NDB (simulated)"].contrast_limits == [1, 50]


def test_a_new_mask_shows_at_once_and_clears_the_result(viewer, panel, click, settle):
    click(panel.slice_button)
    settle()
    assert panel.result.finished.tolist() == [False, True, False]
    before = viewer.layers["Zero-filled (simulated)"].data[1].copy()
    panel.mask_form.acceleration.value = 8
    settle()
    assert np.abs(viewer.layers["Zero-filled (simulated)"].data[1] - before).max() > 1
    assert np.isnan(viewer.layers["SC-NDB (simulated)"].data).all()
    assert np.isnan(viewer.layers[PANES[3]].data).all()
    assert "SIMULATED" in panel.panes.annotations.source


def test_cancel_keeps_finished_slices_and_the_run_goes_on_later(panel, gate, click, settle, qtbot):
    panel.panes.go_to(2)
    click(panel.all_button)
    gate.release()
    qtbot.waitUntil(lambda: panel.progress.value() == 1)
    assert "s left" in panel.status.text()
    click(panel.cancel_button)
    gate.release()
    settle()
    assert panel.result.finished.tolist() == [False, False, True]
    assert not panel.save_button.isEnabled()
    gate.release(2)
    click(panel.all_button)
    settle()
    assert panel.result.finished.all()


def test_a_late_slice_never_lands_beside_a_new_mask(viewer, panel, gate, click, qtbot):
    click(panel.all_button)
    panel.mask_form.seed.value = 1
    gate.release(3)
    qtbot.waitUntil(lambda: not workers())
    assert np.isnan(viewer.layers["SC-NDB (simulated)"].data).all()


def test_a_failing_run_says_so_and_can_be_retried(panel, click, settle, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("a fault\non the device")

    with monkeypatch.context() as patch:
        patch.setattr(BridgeModel, "restore", fail)
        click(panel.all_button)
        settle()
    assert panel.status.text() == "RuntimeError: a fault on the device"
    click(panel.all_button)
    settle()
    assert panel.result.finished.all()


def test_closing_the_dock_stops_the_run(viewer, dock, panel, gate, click, qtbot):
    click(panel.all_button)
    dock[0].title.close_button.click()
    gate.release(3)
    qtbot.waitUntil(lambda: not workers())
    assert not panel.result.finished.any()
    assert (panel.panes.sheet, len(viewer.mouse_drag_callbacks)) == (None, 1)
    assert "SC-NDB (simulated)" in viewer.layers
    viewer.layers.clear()
    panel.deleteLater()


def test_removing_a_pane_stops_the_run(viewer, panel, gate, click, qtbot):
    click(panel.all_button)
    viewer.layers["SC-NDB (simulated)"].locked = False
    viewer.layers.remove("SC-NDB (simulated)")
    qtbot.waitUntil(lambda: panel.result is None)
    assert shown(viewer) == []


def test_bad_input_gets_one_line_and_loses_nothing(panel, scan_file, tmp_path, click, settle):
    click(panel.all_button)
    settle()
    result = panel.result
    (tmp_path / "empty.h5").touch()
    (tmp_path / "text.dcm").write_text("words")
    (tmp_path / "cut.nii.gz").write_bytes(scan_file.read_bytes()[:9000])
    write_nifti(tmp_path / "nan.nii", phantom() * np.nan)
    causes = {"empty.h5": "empty", "text.dcm": "not a DICOM", "cut.nii.gz": "cut", "nan.nii": "NaN"}
    for name, cause in causes.items():
        panel.open(tmp_path / name)
        settle()
        (line,) = panel.status.text().splitlines()
        assert cause in line.split(name)[1]
        assert panel.result is result
    panel.mask_form.center.value = 0.5
    assert "impossible mask" in panel.status.text()
    assert not panel.all_button.isEnabled()
    panel.mask_form.center.value = 0
    panel.model_form.device.set_choice("cuda:99", "cuda:99")
    panel.model_form.device.value = "cuda:99"
    assert "not available" in panel.status.text()
    panel.model_form.use_file(tmp_path / "cut.nii.gz")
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


def test_undersampled_scans(viewer, panel, tmp_path, click, settle):
    panel.source.undersampled.setChecked(True)
    assert shown(viewer) == ["Zero-filled", "SC-NDB", "Spread: needs samples"]
    settle()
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
    assert (panel.result.settings.guide, panel.mask_form.kind.enabled) == ("raw", False)


def test_saving_from_the_panel_and_from_napari(viewer, panel, tmp_path, click, settle, monkeypatch):
    layer = viewer.layers["SC-NDB (simulated)"]
    with pytest.raises(OSError, match="0 of 3"):
        layer.save(str(tmp_path / "early.nii.gz"), plugin="napari-scndb")
    click(panel.all_button)
    settle()
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "panel"), "")
    )
    for action in panel.save_button.menu().actions():
        action.trigger()
        settle()
    for name in ("menu.nii.gz", "menu.h5", "menu.dcm"):
        layer.save(str(tmp_path / name), plugin="napari-scndb")
    for name in (
        f"{stem}{suffix}" for stem in ("panel", "menu") for suffix in ("", ".h5", ".nii.gz")
    ):
        np.testing.assert_allclose(
            open_volumes(tmp_path / name)[0].image, panel.result.image, atol=0.01
        )
    with pytest.raises(OSError, match="exists"):
        layer.save(str(tmp_path / "menu.h5"), plugin="napari-scndb")


def test_napari_menus_feed_the_panel(viewer, empty_panel, tmp_path, qtbot):
    files = sorted(write_series(tmp_path / "exam", phantom()).iterdir())
    viewer.open([str(path.rename(f"{path}.dcm")) for path in files], plugin="napari-scndb")
    qtbot.waitUntil(
        lambda: shown(viewer) == PANES and len(viewer.layers[0].data) == 3, timeout=20_000
    )
    viewer.open_sample("napari-scndb", "brain")
    qtbot.waitUntil(
        lambda: empty_panel.workspace.scan.volume.shape == (25, 256, 256), timeout=20_000
    )
    assert shown(viewer) == PANES


def test_letters_show_only_while_they_are_true(viewer, panel, tmp_path, settle):
    notes, layer = panel.panes.annotations, viewer.layers["Reference"]

    def letters():
        return "".join(notes.letters(viewer, viewer.layers["Reference"]).values())

    assert (letters(), notes.has_scale(viewer, layer)) == ("RLA", True)
    viewer.dims.transpose()
    assert letters() == ""
    viewer.dims.transpose()
    viewer.layers["Reference"].affine = np.diag([1, 1, -1, 1])
    assert letters() == ""
    panel.open(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))
    settle()
    assert (letters(), notes.has_scale(viewer, viewer.layers["Reference"])) == ("", False)


def test_a_site_s_model_works_on_raw_data_alone(
    viewer, panel, site_model_path, tiny_path, tmp_path, click, settle
):
    panel.model_form.samples.value = panel.model_form.steps.value = 2
    panel.model_form.use_file(site_model_path)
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
    assert not (panel.model_form.steps.enabled or panel.model_form.samples.enabled)
    panel.model_form.use_file(tiny_path)
    assert (shown(viewer)[2], panel.model_form.steps.enabled) == ("SC-NDB", True)


def test_a_batched_run_fills_every_slice(panel, click, settle, tiny, scan_file):
    panel.workspace.run.batch_size = 2
    click(panel.all_button)
    settle()
    expected = reconstruct(open_volumes(scan_file)[0], model=tiny).image
    np.testing.assert_allclose(panel.panes.arrays["result"], expected, atol=1e-2)
    assert not np.isnan(panel.panes.arrays["error"]).any()


@pytest.mark.skipif(not shutil.which("bart"), reason="needs the program bart")
def test_another_method_under_a_scanner_s_mask(viewer, panel, scan_file, click, settle, qtbot):
    masks, methods = panel.mask_form, panel.model_form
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
    assert "coils+noise" in panel.panes.annotations.source

    methods.method.value, masks.partial_fourier.value = "zero-filled", 1
    assert (shown(viewer)[2], panel.result.settings.simulation) == ("Result (simulated)", "coils")
    panel.compare.next_run()
    masks.changed.emit()
    assert panel.result.settings == wanted.settings
