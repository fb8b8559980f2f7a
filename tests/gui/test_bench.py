import html
import re

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti
from qtpy.QtCore import QPointF, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QDialogButtonBox, QFileDialog, QMessageBox

from napari_scndb import Lesion, Mask, noise_maps
from napari_scndb.io.tables import read_table
from napari_scndb.methods.packaged import PACKAGED


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_scndb.gui.bench.sweep_page.sweeps_folder", lambda: tmp_path / "c")


@pytest.fixture
def turn_to(empty_panel, wait_idle):
    """Click on one of the bench's pages."""

    def turn(page):
        empty_panel.show_tab(empty_panel.bench)
        pages = empty_panel.bench.pages
        place = pages.tabBar().tabRect(pages.indexOf(page)).center()
        QTest.mouseClick(pages.tabBar(), Qt.LeftButton, pos=place)
        wait_idle()
        area = empty_panel.tabs.currentWidget()
        assert page.isVisible()
        assert area.widget().width() <= area.viewport().width()
        assert area.verticalScrollBar().maximum() == 0
        return page

    return turn


def test_from_a_raw_file_to_the_report(
    shared, empty_panel, turn_to, hands, click, wait_idle, save_as, scndb, tiny_path, tmp_path
):
    panel, path = empty_panel, shared / "mri" / "kspace" / "brain_midas-1_t1.h5"
    panel.open(path)
    wait_idle()
    lesions = turn_to(panel.bench.lesions)
    assert lesions.diameter.text() == "4.0 pixels"
    click(lesions.place_button)
    spot = hands.spot(panel.panes, "result", (150, 80))
    hands.drag(spot, spot)
    wait_idle()
    (lesion,) = panel.workspace.volume.lesions
    assert vars(lesion) == pytest.approx(vars(Lesion(0, 150, 80, 4, 0.5)), abs=1)
    assert re.search(r"1\. 4 pixels, \+50%: \d+% .* d' \d", lesions.findings.text())
    for role in panel.panes.shown:
        assert "LESIONS INSERTED" in " ".join(hands.read(panel.panes, role))

    sweep = turn_to(panel.bench.sweep)
    sweep.form.scatters.setChecked(False)
    sweep.form.rates.setText("2, 3, 5")
    click(sweep.start_button)
    wait_idle()
    turn_to(sweep)  # it still fits, with the answer
    assert re.search(r"GRAPPA: [\d.]+× \(regular R\d\)", sweep.answer.text())
    point, view = sweep.plot.points[1].points()[1], sweep.plot.plot
    place = view.mapFromScene(view.getViewBox().mapViewToScene(QPointF(point.pos())))
    QTest.mouseClick(view.viewport(), Qt.LeftButton, pos=place)
    wait_idle()
    settings = panel.result.settings
    assert (settings.method, settings.mask, settings.acceleration) == ("grappa", "regular", 3)
    assert panel.result.metrics.reconstruction.tissue_psnr == pytest.approx(
        point.pos().y(), abs=0.1
    )

    report, _, table = (action.trigger for action in sweep.export_button.menu().actions())
    page = save_as(report, tmp_path / "report.html").read_text()
    ours = read_table(save_as(table, tmp_path / "table.csv"), "method")
    options = ["--method", "scndb,grappa", "--model", tiny_path, "--mask", "regular"]
    options += ["--acceleration", "2,3,5", "--lesion", f"0,{lesion.row},{lesion.column},4,0.5"]
    code, text, _ = scndb("sweep", path, "-o", tmp_path / "out", *options)
    theirs = read_table(tmp_path / "out" / "sweep.csv", "method")
    assert (code, len(ours)) == (0, 6)
    assert [row | {"seconds": 0} for row in ours] == [row | {"seconds": 0} for row in theirs]
    page = html.unescape(page)
    assert all(line in text and line in page for line in sweep.answer.text().splitlines())


def test_the_sweep_page_pools_lesions_and_names_every_limit(
    empty_panel, turn_to, click, wait_idle, tmp_path
):
    panel, kspace = empty_panel, coil_kspace((1, 6, 96, 64))
    panel.open(write_h5(tmp_path / "raw.h5", kspace=kspace))
    wait_idle()
    page = turn_to(panel.bench.sweep)
    assert not page.plot.plot.getAxis("bottom").style["showValues"]
    fields = page.limits.fields.layout()
    assert all(fields.labelForField(box).text() for box in page.limits.boxes.values())
    for name in ("scndb", "grappa", "sense"):
        page.form.methods.entries[name].trigger()
    page.form.rates.setText("2")
    page.form.sizes.setText("2")
    page.scan_time.setValue(70)
    click(page.start_button)
    wait_idle()
    assert "is safe for lesions of 2 pixels at ±20% and ±50% contrast" in page.answer.text()
    assert "within 70% of the scan time: take regular R2" in page.answer.text()
    page.limits.boxes["psnr"].setValue(99)
    assert "no setting is safe" in page.answer.text()

    panel.open(write_h5(tmp_path / "r2.h5", kspace=kspace * Mask("regular", 2).lines(64)))
    wait_idle()
    assert (page.form.rates.text(), page.form.rates.isEnabled()) == ("4, 6, 8", True)
    panel.show_tab(panel.run_tab)
    masks = panel.run_tab.mask_form
    assert masks.restores and not masks.acceleration.native.isVisible()


def test_the_noise_page_maps_the_run_on_screen(panel, methods, turn_to, click, wait_idle):
    methods.method.value = "zero-filled"
    page = turn_to(panel.bench.noise)
    page.replicas.setValue(2)
    click(page.start_button)
    wait_idle()
    index, shown = panel.panes.index, panel.panes.shown
    same = noise_maps(panel.workspace.volume, method="zero-filled", replicas=2, slices=[index])
    np.testing.assert_array_equal(shown["g_factor"].pixels, same.g_factor)
    np.testing.assert_array_equal(shown["snr"].pixels, same.snr)
    assert "median SNR" in page.findings.text()
    panel.run_tab.mask_form.acceleration.value = 2
    wait_idle()
    assert "snr" not in panel.panes.shown


def test_a_cancelled_sweep_goes_on_and_another_scan_clears_it(
    panel, turn_to, click, wait_idle, qtbot, request, monkeypatch, tmp_path
):
    sweep, permits = turn_to(panel.bench.sweep), request.getfixturevalue("permits")
    sweep.form.methods.entries["grappa"].trigger()
    sweep.form.rates.setText("2, 3, 4")
    sweep.form.slices.setValue(1)
    sweep.form.scatters.setChecked(False)
    monkeypatch.setattr("napari_scndb.pipeline.sweep_lesions.why_no_replicas", lambda _: "none")
    click(sweep.start_button)
    permits.release()
    qtbot.waitUntil(lambda: len(sweep.rows) == 1)
    click(sweep.start_button)
    permits.release()
    wait_idle()
    assert (len(sweep.rows), sweep.start_button.text()) == (1, "Sweep")
    permits.release(3)
    click(sweep.start_button)
    wait_idle()
    assert len(sweep.rows) == 3
    assert permits.acquire(blocking=False)  # the first row was not made again

    sweep.form.also.setText("smoothing=1")
    click(sweep.start_button)
    assert "none of these methods has the setting 'smoothing'" in panel.status.text()
    permits.release(10)
    panel.open(write_nifti(tmp_path / "other.nii", phantom() + 1))
    wait_idle()
    assert (sweep.rows, sweep.export_button.isEnabled()) == ([], False)


def test_a_sweep_can_take_both_packaged_models(panel, paper_path, cascade_path, monkeypatch):
    for name, path in (("default", cascade_path), ("paper", paper_path)):
        monkeypatch.setitem(PACKAGED, name, path)
    form = panel.bench.sweep.form
    for name in ("scndb", "grappa", "default", "paper"):
        form.methods.entries[name].trigger()
    form.rates.setText("4")
    assert form.methods.text() == "SC-NDB default; SC-NDB paper"
    models = [options.model.path for options in form.settings(panel.workspace.volume)]
    assert models == [cascade_path, paper_path]


def test_runs_side_by_side_with_one_from_elsewhere(
    panel, methods, turn_to, click, wait_idle, save_as, monkeypatch, tmp_path
):
    for method in ("scndb", "zero-filled"):
        methods.method.value = method
        click(panel.keep_button)
    runs, made = turn_to(panel.bench.runs), write_nifti(tmp_path / "made.nii", 3 * phantom() + 3)
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(made), ""))
    outside = runs.outside_button
    outside.menu().actions()[0].trigger()
    QTest.keyClicks(outside.title, "Vendor")
    outside.same_mask.setChecked(True)
    click(outside.buttons.button(QDialogButtonBox.StandardButton.Ok))
    wait_idle()
    places = panel.panes.places()
    assert [places[0, place] for place in range(4)] == ["reference", "run 1", "run 2", "run 3"]
    assert [places[1, place] for place in range(4)] == [
        "zero_filled",
        *(f"error {n}" for n in "123"),
    ]
    assert "Vendor" in panel.panes.layers["run 3"].name

    panel.panes.go_to(0)
    wait_idle()
    for number, run in enumerate(panel.workspace.runs, 1):
        assert np.isfinite(run.result.image[0]).all()
        assert panel.panes.shown[f"run {number}"].pixels is run.result.image
    runs.table.sortByColumn(2, Qt.DescendingOrder)
    rows = read_table(save_as(runs.table_button.click, tmp_path / "runs.csv"), "title")
    scores = [float(row["tissue_psnr"]) for row in rows]
    assert (rows[0]["title"], scores) == ("Vendor", sorted(scores, reverse=True))
    assert save_as(runs.figure_button.click, tmp_path / "runs.png").stat().st_size > 10_000

    runs.items[panel.workspace.runs[0]].setCheckState(0, Qt.Unchecked)
    assert "run 1" not in panel.panes.shown
    lesions = turn_to(panel.bench.lesions)
    for answer, n_runs in ((QMessageBox.No, 3), (QMessageBox.Yes, 0)):
        monkeypatch.setattr(QMessageBox, "question", lambda *_, answer=answer: answer)
        click(lesions.scatter_button)
        assert (len(panel.workspace.runs), bool(panel.workspace.volume.lesions)) == (
            n_runs,
            not n_runs,
        )
    click(lesions.clear_button)
    wait_idle()
    assert not panel.result.notices


def test_the_acquisition_follows_the_mask(empty_panel, turn_to, wait_idle, tmp_path):
    panel = empty_panel
    panel.open(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))
    wait_idle()
    page = turn_to(panel.bench.acquisition)
    page.coil.setValue(4)
    panel.run_tab.mask_form.acceleration.value = 2
    wait_idle()
    shown = {role: pane.pixels[panel.panes.index] for role, pane in panel.panes.shown.items()}
    assert list(shown) == ["zero_filled", "kspace", "coils", "amplification"]
    assert all(np.isfinite(pixels).all() for pixels in shown.values())
    np.testing.assert_array_equal((shown["kspace"] > -80).any(axis=0), panel.workspace.scan.lines)
    assert panel.panes.layers["coils"].name == "Coil 4"
