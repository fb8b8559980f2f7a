"""Phase, echoes, further masks and installed methods in the panel."""

import nibabel
import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5
from hands import shown, workers
from qtpy.QtWidgets import QFileDialog

from napari_scndb import Mask, open_volumes, reconstruct
from napari_scndb.display.figure import draw_figure


def entry(menu, text):
    menu.aboutToShow.emit()
    return next(action for action in menu.actions() if action.text().startswith(text))


def test_a_complex_layer_is_restored_with_its_phase(
    viewer, empty_panel, click, wait_idle, save_as, tmp_path
):
    panel, methods = empty_panel, empty_panel.run_tab.method_form
    phase = np.linspace(-1, 1, 48)[:, None] * np.ones(64)
    layer = viewer.add_image(phantom(), visible=False)
    layer.data = phantom() * np.exp(1j * phase)  # napari cannot draw it
    assert not methods.phase.visible
    panel.source.open_layer(layer)
    wait_idle()
    assert not entry(panel.save_button.menu(), "K-space").isVisible()
    panel.run_tab.mask_form.kind.value, panel.run_tab.mask_form.acceleration.value = "regular", 1
    methods.phase.native.click()
    click(panel.all_button)
    wait_idle()
    assert (panel.result.settings.source, shown(viewer)[4]) == ("kspace", "Phase, radians")
    body = panel.result.body(1) & (phantom()[1] > 10)
    np.testing.assert_allclose(panel.panes.layers["phase"].data[1][body], phase[body], atol=1e-3)
    assert panel.panes.layers["phase"].interpolation2d == "nearest"
    assert "Phase, radians" in [axes.get_title() for axes in draw_figure(panel.result, 1).axes]
    saved = save_as(entry(panel.save_button.menu(), "K-space").trigger, tmp_path / "k.cfl")
    np.testing.assert_allclose(open_volumes(saved)[0].image, phantom(), atol=1e-2)


def test_every_echo_is_saved_in_one_run(
    empty_panel, tiny, wait_idle, save_as, qtbot, request, monkeypatch, tmp_path
):
    panel, button, path = empty_panel, empty_panel.echoes_button, tmp_path / "echoes.nii"
    echoes = np.stack([phantom() / factor for factor in (1, 2, 3)])
    nibabel.save(nibabel.Nifti1Image(echoes.transpose(2, 3, 1, 0), np.eye(4)), path)
    panel.open(path)
    wait_idle()
    panel.source.pick(1)
    wait_idle()
    panel.run_tab.mask_form.seed.value = 3
    assert (button.isVisible(), button.text()) == (True, "Save all 3")
    saved = open_volumes(save_as(entry(button.menu(), "NIfTI").trigger, tmp_path / "all.nii"))
    for ours, echo in zip(saved, open_volumes(path), strict=True):
        np.testing.assert_array_equal(ours.image, reconstruct(echo, model=tiny, seed=3).image)

    permits = request.getfixturevalue("permits")
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "b"), ""))
    entry(button.menu(), "NIfTI").trigger()
    entry(button.menu(), "Cancel").trigger()
    permits.release(20)
    qtbot.waitUntil(lambda: not workers())
    assert (list(tmp_path.glob("b*")), button.text()) == ([], "Save all 3")


def test_accelerated_raw_data_take_a_further_mask_against_grappa(
    viewer, empty_panel, click, wait_idle, tmp_path, monkeypatch
):
    monkeypatch.setattr("napari_scndb.gui.bench.sweep_page.sweeps_folder", lambda: tmp_path / "c")
    panel, purpose, lines = empty_panel, empty_panel.source.purpose, Mask("regular", 2).lines(64)
    panel.open(write_h5(tmp_path / "r2.h5", kspace=coil_kspace() * lines, mask=lines))
    wait_idle()
    click(panel.keep_button)
    assert (purpose.restore_button.isChecked(), panel.result.reference) == (True, None)
    assert not panel.bench.lesions.scatter_button.isEnabled()

    click(purpose.simulate_button)
    wait_idle()
    result, panes = panel.result, panel.panes
    assert (result.settings.mask, result.settings.acceleration) == ("regular", 4)
    assert shown(viewer)[0] == "GRAPPA reference"
    grappa = reconstruct(result.volume, method="grappa").image
    np.testing.assert_array_equal(panes.layers["reference"].data, grappa)
    for role in ("zero_filled", "result", "error"):
        assert panes.shown[role].note(1).endswith("against GRAPPA")
        assert panes.shown[role].stamp.startswith("masked further")
    assert "The reference is GRAPPA's image" in panel.cautions.text()
    panel.run_tab.mask_form.acceleration.value = 3
    assert "must be a subset of its own" in panel.status.text()
    assert panel.bench.sweep.form.rates.isEnabled()

    panel.compare.next_run()
    assert (purpose.restore_button.isChecked(), shown(viewer)[0]) == (True, "Zero-filled")
    click(purpose.simulate_button)
    wait_idle()
    panel.workspace.runs.clear()
    panel.show_tab(panel.bench)
    click(panel.bench.lesions.scatter_button)
    wait_idle()
    assert panel.bench.lesions.findings.text().startswith("Contrast that SC-NDB keeps")
    sweep = panel.bench.sweep
    sweep.form.slices.setValue(1)
    sweep.start_button.click()
    wait_idle()
    assert {(row["acceleration"], row["status"]) for row in sweep.rows} == {
        (n, "done") for n in (4, 6, 8)
    }
    assert "The reference is GRAPPA's" in sweep.answer.text()


@pytest.mark.usefixtures("plugins")
def test_an_installed_method_is_offered_and_a_broken_one_named(panel, methods, qtbot, wait_idle):
    assert methods.method.choices[-2:] == ("zero-filled", "gain")
    assert "'broken' of toy-methods 1.2 cannot be loaded" in methods.unusable.text()
    assert "gain" in panel.bench.sweep.form.methods.entries
    methods.method.value = "gain"
    methods.parameters.fields["factor"].clear()
    qtbot.keyClicks(methods.parameters.fields["factor"], "3\r")
    wait_idle()
    result = panel.result
    np.testing.assert_allclose(result.image[1], 3 * result.zero_filled[1])
    assert result.settings.method_version == "toy-methods 1.2"
