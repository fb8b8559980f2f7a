"""What a radiologist sees of a patient, and what lasts of their measurements."""

import pytest
from builders import phantom, write_nifti, write_series
from csv_files import table
from qtpy.QtCore import QPoint
from qtpy.QtWidgets import QAbstractButton, QComboBox, QLabel

from napari_scndb import Mask, acquire, open_sample, save
from napari_scndb.gui.panel import Panel

PATIENTS = (("Doe^Jane", "A-1", "20240301"), ("Roe^Zoë", "B-2", "20240302"))


@pytest.fixture
def clinic(empty_panel, tmp_path, wait_idle):
    """Two patients' series of one name in one folder. Gives a function that picks one."""
    for number, (name, code, date) in enumerate(PATIENTS):
        tags = {"PatientName": name, "PatientID": code, "StudyDate": date, "SeriesNumber": 5}
        tags["SeriesInstanceUID"] = f"2.25.{number + 1}"
        tags |= {"SeriesDescription": "Ax FLAIR", "WindowCenter": 90, "WindowWidth": 120}
        write_series(
            tmp_path / "clinic", phantom(), code, SpecificCharacterSet="ISO_IR 192", **tags
        )
    empty_panel.open(tmp_path / "clinic")
    wait_idle()

    def pick(index):
        empty_panel.source.picker.activated.emit(index)
        wait_idle()
        return empty_panel

    return pick


def entries(box):
    return [box.itemText(index) for index in range(box.count())]


def words_in(panel):
    texts = [w.text() for kind in (QLabel, QAbstractButton) for w in panel.findChildren(kind)]
    return " ".join(
        texts + [text for box in panel.findChildren(QComboBox) for text in entries(box)]
    )


def test_patients_are_named_in_the_list_and_the_panes_until_they_are_hidden(clinic, hands):
    panel = clinic(1)
    assert entries(panel.source.picker) == [
        "0: Series 5 Ax FLAIR · Doe, Jane · A-1 · 2024-03-01",
        "1: Series 5 Ax FLAIR · Roe, Zoë · B-2 · 2024-03-02",
    ]
    assert {"Roe, Zoë", "B-2", "2024-03-02"} <= set(hands.read(panel.panes, "reference"))
    assert panel.panes.window == (30, 150)
    panel.source.hide_patient.click()
    assert panel.source.picker.currentText() == "1: Series 5 Ax FLAIR · patient 2"
    seen = words_in(clinic(0)) + str(hands.read(panel.panes, "reference"))
    assert not any(word in seen for word in ("Doe", "A-1", "2024", "Roe"))


def test_naming_one_patient_in_a_report_does_not_name_the_next(clinic, save_as, tmp_path):
    exports = clinic(0).review.exports
    exports.identify.setChecked(True)
    assert "A-1" in save_as(exports.buttons[".html"].click, tmp_path / "a.html").read_text("utf-8")
    clinic(1)
    page = save_as(exports.buttons[".html"].click, tmp_path / "b.html").read_text("utf-8")
    assert not any(word in page for word in ("B-2", "Roe,", "2024-03", "Ax FLAIR"))


def test_a_layer_that_lies_over_another_patient_is_named(clinic, viewer, scan_file, wait_idle):
    panel = clinic(0)
    layer = viewer.add_points([(0, 0, 0)], name="Lesions", units=("mm",) * 3)
    assert panel.panes.annotations.mix_up == ""
    assert clinic(1).panes.annotations.mix_up == "Layer of ANOTHER PATIENT: Lesions"
    layer.visible = False
    assert panel.panes.annotations.mix_up == ""
    layer.visible = True
    assert clinic(0).panes.annotations.mix_up == ""
    panel.open(scan_file)
    wait_idle()
    assert panel.panes.annotations.mix_up == "Layer of another scan: Lesions"


def test_only_the_scanners_own_image_is_called_as_acquired(panel, click, wait_idle, tmp_path):
    def stamps():
        click(panel.source.purpose.restore_button)
        wait_idle()
        return [panel.panes.shown[role].stamp for role in ("zero_filled", "result", "error")]

    assert stamps() == ["as acquired", "RECONSTRUCTED", "RECONSTRUCTED"]
    panel.open(save(panel.workspace.run.complete(), tmp_path / "restored.nii"))
    wait_idle()
    assert stamps() == ["RECONSTRUCTED"] * 3
    assert "as acquired" not in panel.source.summary.text()


def test_titles_have_a_dark_ground_on_bright_tissue(panel, hands, wait_idle):
    panes = panel.panes
    panes.set_window(-2, -1)
    panes.viewer.scene.camera.zoom *= 3
    wait_idle()
    corner = panes.sheet.cells()["reference"].topLeft().toPoint()
    title = hands.colour(*(corner + QPoint(x, 18) for x in range(12, 80)))[:, 0]
    assert (title.min() < 100, hands.colour(corner + QPoint(200, 10)).min()) == (True, 255)


def test_the_panel_speaks_no_programmers_words(empty_panel, tmp_path, click, wait_idle):
    aliased = acquire(open_sample(), Mask("regular", 3)).zero_filled(12)[None]
    empty_panel.open(write_nifti(tmp_path / "fast.nii", aliased))
    wait_idle()
    seen = words_in(empty_panel)
    click(empty_panel.source.purpose.simulate_button)
    wait_idle()
    assert "looks aliased" in empty_panel.cautions.text()
    assert "in the left–right direction" in empty_panel.cautions.text()
    seen += words_in(empty_panel)
    assert [word for word in ("--", "last axis", "comb ", "guide mask") if word in seen] == []


def test_a_resumed_review_runs_on_the_device_that_the_user_has_chosen(panel, methods, wait_idle):
    panel.show_tab(panel.review)
    panel.review.score(4)
    panel.review.resume(panel.review.review, "reader 1")
    wait_idle()
    assert methods.device.value == "auto"

    methods.device.value = "cpu"
    wait_idle()
    panel.review.resume(panel.review.review, "reader 1")
    wait_idle()
    assert (panel.workspace.run._options.device, methods.device.value) == ("cpu", "cpu")


def test_measurements_stay_on_their_slice_outlast_the_window_and_are_exported(
    finished, masks, hands, wait_idle, save_as, scan_file, tmp_path, qtbot
):
    from napari.components import ViewerModel

    panel, panes = finished, finished.panes
    panel.show_tab(panel.review)
    drawn = {"r": ((20, 20), (29, 29)), "o": ((16, 38), (22, 44)), "d": ((34, 10), (40, 18))}
    for key, ends in drawn.items():
        hands.type(key)
        hands.drag(*(hands.spot(panes, "result", pixel) for pixel in ends))
    assert any("SNR" in text and "CNR" in text for text in hands.read(panes, "zero_filled"))
    hands.wheel(1)
    assert not any("±" in text or ": 17.0 mm" in text for text in hands.read(panes, "result"))
    hands.type("\b")  # there is none on this slice
    masks.acceleration.value = 8
    wait_idle()
    panel.review.measuring.list.activated.emit(2)
    wait_idle()
    assert "3: 17.0 mm" in hands.read(panes, "result")

    save_as(panel.review.exports.buttons[".csv"].click, tmp_path / "a.csv")
    assert [row["measurements"] for row in table(tmp_path / "a.csv")] == ["1 2 3"]
    rows = table(tmp_path / "a_measurements.csv")
    assert [row["pane"] for row in rows] == [*["Reference", "Zero-filled", "SC-NDB"] * 2, ""]
    pixels = panel.result.image[1, 20:30, 20:30]
    assert float(rows[2]["snr"]) == pytest.approx(pixels.mean() / pixels.std(), rel=1e-4)
    assert (rows[2]["area"], rows[2]["acceleration"]) == ("300.0", "8.0")
    page = save_as(panel.review.exports.buttons[".html"].click, tmp_path / "a.html").read_text(
        "utf-8"
    )
    assert "17.0 mm" in page
    assert f"{float(rows[5]['cnr']):.1f} against 1" in page

    hands.type("\b")
    again = Panel(ViewerModel())
    qtbot.addWidget(again, before_close_func=Panel.release)
    again.run_tab.method_form.method.value = "zero-filled"
    again.open(scan_file)
    qtbot.waitUntil(lambda: bool(again.review.measuring.all), timeout=60_000)
    assert again.review.measuring.all == panel.review.measuring.all
    assert [measure.ends for measure in again.review.measuring.all] == [drawn["r"], drawn["o"]]
