import shutil
from dataclasses import replace

import numpy as np
import pytest
from builders import TINY_PAPER, coil_kspace, phantom, write_h5, write_nifti, write_series
from hands import PANES, shown
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import QAbstractSpinBox, QComboBox, QFileDialog, QLabel

from napari_scndb import Mask, Volume, acquire, load_model, open_sample, open_volumes, reconstruct
from napari_scndb.data.captions import caption_of
from napari_scndb.data.noise import DEFAULT_DENOISE
from napari_scndb.display.listing import plain_words
from napari_scndb.methods.checkpoints import save_model
from napari_scndb.methods.packaged import checkpoint_file
from napari_scndb.methods.scndb.network import NestedBridge
from napari_scndb.pipeline.run import Run


def test_the_run_tab_leads_with_mask_rate_direction_and_method(panel, masks, methods, click):
    def fields():
        texts = {QComboBox: QComboBox.currentText, QAbstractSpinBox: QAbstractSpinBox.text}
        boxes = [(box, text) for kind, text in texts.items() for box in panel.findChildren(kind)]
        return [text(box) for box, text in boxes if box.isVisible()]

    methods.checkpoint.native.setCurrentIndex(0)
    leading = ["Evenly spaced, exact rate", "4.00 ×", "left–right", "SC-NDB (learned)"]
    assert sorted(fields()) == sorted([*leading, "default (unrolled cascade)"])
    assert methods.about_model.text().startswith("An unrolled cascade with CDEM")
    assert "model default (" in caption_of(panel.result)
    assert methods.checkpoint.native.itemText(1) == "paper (diffusion bridge)"
    assert methods.checkpoint.choices[1] == checkpoint_file("paper")
    masks.phase_axis.value, masks.seed.value = "first", 1
    assert masks.phase_axis.native.currentText() == "front–back"
    assert panel.run_tab.more_button.text() == "▸ More (1 changed)"
    click(panel.run_tab.more_button)
    assert "default" in fields()  # the steps
    methods.method.value = "grappa"
    assert "default (unrolled cascade)" not in fields()


def test_another_model_keeps_the_guide_and_the_steps_that_it_takes(
    panel, methods, paper_path, tiny_path, tmp_path
):
    short, networks = (
        tmp_path / "short.safetensors",
        NestedBridge(replace(TINY_PAPER, n_times=5, default_steps=5)),
    )
    save_model(networks, load_model(paper_path).card, short)
    methods.guide.value, methods.steps.value = "mask", 8
    for path, guides, steps in (
        (paper_path, ("auto", "none"), 8),
        (short, ("auto", "none"), 5),
        (tiny_path, ("auto", "none", "mask", "raw"), 1),
    ):
        methods.use_file(path)
        assert (methods.guide.choices, methods.guide.value) == (guides, "auto")
        assert (panel.result.model_file, panel.result.settings.steps) == (path, steps)
    methods.steps.value = 20
    assert panel.result.settings.steps == 20


def test_bad_input_gets_one_line_and_loses_nothing(
    panel, masks, methods, scan_file, tmp_path, click, wait_idle
):
    click(panel.all_button)
    wait_idle()
    result = panel.result
    (tmp_path / "empty.h5").touch()
    (tmp_path / "text.dcm").write_text("words")
    (tmp_path / "cut.nii.gz").write_bytes(scan_file.read_bytes()[:9000])
    write_nifti(tmp_path / "nan.nii", phantom() * np.inf)
    causes = {"empty.h5": "empty", "text.dcm": "not a DICOM", "cut.nii.gz": "cut", "nan.nii": "NaN"}
    for name, cause in causes.items():
        panel.open(tmp_path / name)
        wait_idle()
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


def test_the_reader_s_notes_stand_once_among_the_cautions(panel, masks, volume, wait_idle):
    panel.source.offer([replace(volume, notes=("two lines were swapped",))], [])
    wait_idle()
    for center in (0, 0.5):  # the second leaves no run
        masks.center.value = center
        texts = [label.text() for label in panel.findChildren(QLabel) if label.isVisible()]
        assert [text for text in texts if "swapped" in text] == ["Two lines were swapped."]


def test_a_dropped_folder_offers_its_volumes(viewer, empty_panel, tmp_path, wait_idle):
    panel = empty_panel
    write_series(tmp_path / "exam", phantom(), "M")
    write_series(tmp_path / "exam", phantom(), "P", SeriesNumber=2, ImageType=["A", "B", "P"])
    (tmp_path / "exam/notes.txt").write_text("words")
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(tmp_path / "exam"))])
    panel.dropEvent(QDropEvent(QPointF(), Qt.CopyAction, data, Qt.LeftButton, Qt.NoModifier))
    wait_idle()
    assert (panel.source.picker.count(), shown(viewer)) == (2, [])
    assert "notes.txt" in panel.source.notes.text()
    panel.source.picker.activated.emit(1)
    wait_idle()
    assert (shown(viewer), panel.all_button.isEnabled()) == (["phase"], False)
    panel.source.picker.activated.emit(0)
    wait_idle()
    assert (shown(viewer), panel.all_button.isEnabled()) == (PANES, True)


def test_undersampled_scans(viewer, panel, masks, tmp_path, click, wait_idle):
    purpose = panel.source.purpose
    assert (purpose.simulate_button.isChecked(), panel.result.settings.source) == (
        True,
        "magnitude",
    )
    for _ in range(2):
        click(purpose.restore_button)
        assert (purpose.simulate_button.isChecked(), purpose.restore_button.isChecked()) == (
            False,
            True,
        )
    wait_idle()
    assert shown(viewer) == ["Input", "SC-NDB", "Change from input, %"]
    np.testing.assert_array_equal(viewer.layers["Input"].data[1], phantom()[1])
    panel.source.open_reference([write_nifti(tmp_path / "moved.nii", phantom(), np.eye(4))])
    wait_idle()
    assert "geometry differs" in panel.status.text()
    panel.source.open_reference([write_nifti(tmp_path / "full.nii", phantom() + 1)])
    wait_idle()
    click(panel.all_button)
    wait_idle()
    assert (len(shown(viewer)), panel.result.settings.guide) == (4, "none")
    assert panel.result.metrics.zero_filled.psnr > 40

    lines = Mask().lines(64)
    panel.open(write_h5(tmp_path / "test.h5", kspace=coil_kspace() * lines, mask=lines))
    wait_idle()
    assert (panel.result.settings.guide, masks.kind.enabled) == ("raw", False)


def test_without_a_reference_the_bound_shows_and_the_mask_can_be_named(
    viewer, panel, masks, methods, hands, cascade_path, tmp_path, click, wait_idle, monkeypatch
):
    aliased = acquire(Volume.from_array(open_sample().image[11:14, ::2, ::2]), Mask("regular", 2))
    panel.open(
        write_nifti(tmp_path / "r2.nii", np.stack([aliased.zero_filled(i) for i in range(3)]))
    )
    wait_idle()
    monkeypatch.setattr("napari_scndb.data.trust.TRUSTED_FRACTION", 0)
    assert panel.source.purpose.restore_button.isChecked()  # it is proved zero-filled
    methods.use_file(cascade_path)
    wait_idle()
    result = panel.result
    assert shown(viewer)[2] == "Error bound, % of peak"
    bound = 100 * result.error_bound[1] / result.volume.image.max()
    np.testing.assert_allclose(viewer.layers[2].data[1], bound, rtol=1e-5)
    assert (result.settings.mask, masks.kind.native.currentText()) == (
        None,
        "As found in the image",
    )
    assert masks.preview.rate.text().startswith("Found: about 1.")
    assert panel.cautions.isVisible() and len(result.warnings) > 1
    worded = (plain_words(warning, result.volume.geometry) for warning in result.warnings)
    assert all(warning[1:] in panel.cautions.text() for warning in worded)
    hands.qtbot.wait(50)
    assert panel.cautions.height() >= 5 * panel.cautions.fontMetrics().height()
    assert "MOSTLY BEYOND TRUST" in hands.read(panel.panes, "result")

    masks.kind.value, masks.acceleration.value = "regular", 2
    wait_idle()
    assert (panel.result.settings.mask, panel.result.settings.guide) == ("regular", "mask")
    np.testing.assert_array_equal(panel.result.zero_filled[1], result.volume.image[1])
    panel.source.purpose.simulate_button.click()
    assert panel.result.settings.mask == "equispaced_fraction"


def test_the_slider_denoises_at_once_and_leaves_a_kept_run_alone(
    panel, methods, cascade_path, cascade, click, wait_idle, monkeypatch
):
    noisy = phantom() + np.random.default_rng(0).uniform(0, 20, phantom().shape)
    volume, denoise = Volume.from_array(noisy), methods.denoise
    methods.use_file(cascade_path)
    panel.source.offer([volume], [])
    wait_idle()
    assert denoise.readout.text() == "0.00"
    click(panel.source.purpose.restore_button)
    click(panel.all_button)
    wait_idle()
    kept, image = panel.result, panel.result.image.copy()
    assert (kept.settings.denoise, denoise.readout.text()) == (
        DEFAULT_DENOISE,
        f"{DEFAULT_DENOISE:.2f}",
    )
    wanted = {n: reconstruct(kept.volume, model=cascade, denoise=n / 20) for n in (0, 7)}
    assert np.abs(wanted[0].image - wanted[7].image).max() > 0.5
    with monkeypatch.context() as patch:
        patch.delattr(Run, "progress")
        for position, result in wanted.items():
            denoise.slider.setValue(position)
            wait_idle()
            assert (panel.result.settings, panel.result.warnings) == (
                result.settings,
                result.warnings,
            )
            np.testing.assert_array_equal(panel.panes.layers["result"].data, result.image)
    panel.compare.next_run()
    np.testing.assert_array_equal(panel.result.image, image)
    assert (panel.result, denoise.slider.value()) == (kept, round(20 * DEFAULT_DENOISE))

    denoise.slider.setValue(20)
    wait_idle()
    click(panel.source.purpose.simulate_button)
    assert (panel.result.settings.denoise, denoise.readout.text()) == (0, "0.00")


def test_saving_from_the_panel_and_from_napari(
    viewer, panel, tmp_path, click, wait_idle, monkeypatch
):
    layer = viewer.layers["SC-NDB (simulated)"]
    with pytest.raises(OSError, match="1 of 3"):
        layer.save(str(tmp_path / "early.nii.gz"), plugin="napari-scndb")
    click(panel.all_button)
    wait_idle()
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "panel"), "")
    )
    for action in panel.save_button.menu().actions()[:3]:
        action.trigger()
        wait_idle()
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


def test_a_site_s_model_works_on_raw_data_alone(
    viewer, panel, methods, site_model_path, tiny_path, tmp_path, click, wait_idle
):
    methods.samples.value = methods.steps.value = 2
    methods.use_file(site_model_path)
    assert "holds only magnitude images" in panel.status.text()
    assert not panel.all_button.isEnabled()

    path = write_h5(tmp_path / "raw.h5", kspace=coil_kspace())
    panel.open(path)
    wait_idle()
    click(panel.all_button)
    wait_idle()
    expected = reconstruct(open_volumes(path)[0], model=load_model(site_model_path))
    np.testing.assert_allclose(panel.result.image, expected.image, atol=1e-3)
    assert shown(viewer) == ["Reference", "Zero-filled", "Federated", "Error, % of peak"]
    assert not (methods.steps.enabled or methods.samples.enabled)
    methods.use_file(tiny_path)
    assert (shown(viewer)[2], methods.steps.enabled) == ("SC-NDB", True)


@pytest.mark.skipif(not shutil.which("bart"), reason="needs the program bart")
def test_another_method_under_a_scanner_s_mask(
    viewer, panel, masks, methods, scan_file, click, wait_idle, qtbot
):
    masks.kind.value, masks.center_lines.value, masks.partial_fourier.value = "regular", 16, 0.75
    methods.method.value = "bart"
    weight = methods.parameters.fields["wavelet_weight"]
    weight.clear()
    qtbot.keyClicks(weight, "0.01\r")
    click(panel.all_button)
    wait_idle()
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
