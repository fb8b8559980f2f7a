"""2-D masks and 3-D scans in the panel."""

import numpy as np
from raw_builders import close, write_twix
from slab_builders import BLOCK, CAIPIRINHA, slab_kspace, slab_protocol, with_integrated_block

from napari_scndb import Mask, open_volumes
from napari_scndb.display.acquisition import KSPACE_LIMITS
from napari_scndb.display.view import View


def test_a_2d_mask_has_its_preview_and_its_lattice_is_kept_with_the_run(
    panel, masks, methods, wait_idle
):
    methods.method.value = "zero-filled"
    assert not (masks.lattice.native.isVisible() or masks.preview.about.isVisible())
    masks.kind.value = "caipirinha"
    assert masks.lattice.native.currentText() == "2 × 2, shift 1"
    masks.lattice.native.setCurrentText("1 × 4, shift 2")
    wait_idle()
    wanted, run = Mask("caipirinha", 4, factors="1x4", shift=2).plane((48, 64)), panel.workspace.run
    np.testing.assert_array_equal(run.scan[0].mask, wanted)
    assert f"{wanted.sum()} of 3072 points" in masks.preview.rate.text()
    detail = masks.preview.detail.pixmap().toImage()
    shown = [[detail.pixelColor(5 * x, 5 * y).red() > 0 for x in range(12)] for y in range(12)]
    np.testing.assert_array_equal(shown, View.of(run.scan.volume.geometry)(wanted)[24:36, 48:60])
    assert "stands for one plane of a 3-D scan" in masks.preview.about.text()
    masks.acceleration.value = 6
    assert (panel.result.settings.factors, panel.status.text()) == ("2x3", "")
    masks.kind.value = "poisson"
    assert (panel.result.settings.mask, masks.lattice.native.isVisible()) == ("poisson", False)
    panel.switch_to(run)
    assert masks.lattice.native.currentText() == "1 × 4, shift 2"
    assert masks.simulation.value == "coils"


def test_a_3d_scan_is_shown_in_its_slices_or_in_its_planes(empty_panel, click, wait_idle, tmp_path):
    panel, readouts = empty_panel, with_integrated_block(slab_kspace(), CAIPIRINHA)
    path = write_twix(tmp_path / "scan.dat", slab_protocol(readouts))
    panel.run_tab.method_form.method.value = "zero-filled"
    panel.open(path)
    wait_idle()
    image, index = open_volumes(path)[0].image, panel.panes.index
    close(panel.result.image[index], image[index])
    assert "all of its 10 planes" in panel.run_tab.mask_form.preview.about.text()
    assert not panel.source.purpose.simulate_button.isEnabled()
    for tab in (panel.steps, panel.subbands, panel.bench):
        panel.show_tab(tab)
        wait_idle()
    panel.bench.pages.setCurrentWidget(panel.bench.acquisition)
    wait_idle()
    is_lit = panel.panes.shown["kspace"].pixels[index] > KSPACE_LIMITS[0]
    np.testing.assert_array_equal(is_lit, CAIPIRINHA | BLOCK)
    click(panel.all_button)
    wait_idle()
    close(panel.result.image, image)

    panel.show_tab(panel.steps)
    click(panel.planes_button)
    wait_idle()
    index = panel.panes.index
    close(panel.playback.step(index).estimate[2:22], image[:, index])
    assert panel.steps.controls.count.text() == "Step 1 of 1"
    assert not panel.run_tab.mask_form.preview.about.text()
    click(panel.planes_button)
    wait_idle()
    assert (panel.result.image.shape, panel.planes_button.isChecked()) == (image.shape, False)
