import csv
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton, QLabel, QWidget

from napari_scndb.gui.launch import dock_study
from napari_scndb.gui.study import pacing
from napari_scndb.review.journal import read_json
from napari_scndb.study.blinded import Study, key_beside


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def pressed(panel):
    return [[b.isChecked() for b in box.buttons].index(True) + 1 for box in panel.boxes]


def everything_but_pixels(viewer, panel):
    """All that a reader could see or look up, other than the images and the trial counter."""
    texts = [viewer.title, viewer.help]
    for widget in panel.window().findChildren(QWidget):
        texts += [widget.toolTip(), widget.statusTip()]
        if (
            isinstance(widget, QLabel | QAbstractButton)
            and panel.isAncestorOf(widget)
            and widget is not panel.title
        ):
            texts.append(widget.text())
    layers = [
        (
            la.name,
            la.metadata,
            la.source,
            [*map(float, la.contrast_limits)],
            la.contrast_limits_range,
            la.colormap.name,
            la.data.dtype,
            la.data.shape,
        )
        for la in viewer.layers
    ]
    return repr((sorted(set(texts)), layers, viewer.scene.camera.zoom))


@pytest.mark.parametrize("task", ["score", "ab"])
def test_two_readers_complete_a_blinded_study(
    viewer, hands, hasty, make_study, scndb, tmp_path, task
):
    folder = make_study("--task", task)
    key = key_beside(folder).rename(tmp_path / "key.json")
    condition = {
        name: facts["condition"]
        for case in read_json(key)["cases"]
        for name, facts in case["images"].items()
    }
    score = {"reference": 5, "ours": 4, "zero-filled": 1}
    appearances = set()
    for reader, n_answers in (("one", 4), ("two", 9), ("one", 5)):
        panel = dock_study(viewer, Study(folder), reader)
        hands.qtbot.wait(200)
        for _ in range(n_answers):
            hands.qtbot.waitUntil(lambda panel=panel: panel.pacing.has_looked)
            images = panel.trials[panel.place].images
            np.testing.assert_array_equal(
                viewer.layers[0].data, np.load(folder / f"images/{images[0]}.npy")
            )
            appearances.add((reader, n_answers, everything_but_pixels(viewer, panel)))
            scores = [score[condition[name]] for name in images]
            hands.type(str(scores[0]) if task == "score" else "ab"[np.argmax(scores)])
        panel.panes.clear()
        panel.parent().hide()
    assert "Every trial is answered" in panel.status.text()
    assert len(appearances) == 3
    assert not any(
        word in str(appearances) for word in ("zero-filled", "ours", "PHANTOM", *condition)
    )

    code, printed, _ = scndb("study", "export", folder, "-o", tmp_path / "out.csv", "--key", key)
    assert (code, len(rows_of(tmp_path / "out.csv"))) == (0, 18)
    differences = [float(row["mean_difference"]) for row in rows_of(tmp_path / "out_tests.csv")]
    assert differences == ([4, 1, -3] if task == "score" else [1, 1, -1])
    assert "one and two: weighted kappa 1.00" in printed


def test_a_reader_marks_a_lesion_and_answers_two_questions(
    viewer, hands, hasty, click, make_study, scndb, tmp_path
):
    questions = ["--question", "Sharp?", "--question", "Usable?|no|yes"]
    folder = make_study("--lesions", 1, *questions)
    panel = dock_study(viewer, Study(folder), "one")
    hands.qtbot.wait(200)
    assert "LESIONS MAY BE INSERTED" in hands.read(panel.panes, "")
    lesions = {n: c["lesions"] for c in read_json(key_beside(folder))["cases"] for n in c["images"]}
    while not lesions[panel.trials[panel.place].images[0]]:
        hands.type(".")
    place, (lesion,) = panel.place, lesions[panel.trials[panel.place].images[0]]
    index = lesion["slice"]
    hands.wheel(panel.panes.index - index)
    assert panel.title.text().endswith(f"slice {index + 1} of 3")
    for pixel in ((lesion["row"], lesion["column"]), (2, 3), (4, 5)):
        hands.move(hands.spot(panel.panes, "", pixel))
        hands.type("m")
    QTest.keyClick(hands.canvas, Qt.Key.Key_M, Qt.KeyboardModifier.ShiftModifier)
    assert panel.marks.text() == f"Marks on slice {index + 1}, {index + 1}"
    assert len(panel.panes.annotations.points) == 2
    assert "LESIONS MAY BE INSERTED" in hands.read(panel.panes, "")
    hands.wheel(1 if index else -1)
    assert len(panel.panes.annotations.points) == 0

    hands.type("45")  # the second question has no 5
    assert (panel.place, panel.progress.value()) == (place, 0)
    hands.type("n1 m")
    click(panel.boxes[1].buttons[1])
    assert (panel.place, panel.progress.value(), panel.note.text()) == (place + 1, 1, "")
    assert panel.marks.text().startswith("Mark any lesions")
    hands.answer(panel, ",3")
    assert (panel.place, pressed(panel), panel.note.text()) == (place, [3, 2], "1 m")

    assert scndb("study", "export", folder, "-o", tmp_path / "out.csv")[0] == 0
    assert [(r["score"], r["note"]) for r in rows_of(tmp_path / "out.csv")] == [
        ("3", "1 m"),
        ("2", "1 m"),
    ]
    (row,) = rows_of(tmp_path / "out_sensitivity.csv")
    assert (row["sensitivity"], row["other_marks_per_image"]) == ("1.0", "1.0")


def test_a_study_from_0_2_0_goes_on_where_its_reader_stopped(viewer, hands, hasty, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "released/0.2.0/study", tmp_path / "s")
    stored = map(
        json.loads, (folder / "answers/3fc4ccfe745870e2.jsonl").read_text().split("\n")[1:]
    )
    entries = {tuple(entry["images"]): entry for entry in stored}
    panel = dock_study(viewer, Study(folder), "two")
    assert panel.title.text() == "two: trial 8 of 9, slice 1 of 1"
    for _ in entries:
        hands.type(",")
        entry = entries[panel.trials[panel.place].images]
        assert (pressed(panel), panel.note.text()) == ([entry["answer"]], entry["note"])
    hands.answer(panel, "112")
    assert "Every trial is answered" in panel.status.text()


def test_a_missing_image_takes_no_answer(viewer, hands, hasty, make_study):
    study = Study(make_study())
    (study.folder / f"images/{study.trials('one')[0].images[0]}.npy").unlink()
    panel = dock_study(viewer, study, "one")
    hands.type("3")
    assert ("missing or damaged" in panel.status.text(), study.responses()) == (True, {})
    hands.type(".")
    hands.answer(panel, "3")
    assert list(study.responses()) == [("one", panel.trials[1].key)]


def test_a_held_key_and_a_double_tap_answer_one_trial_each(viewer, hands, make_study, monkeypatch):
    """The key repeats as separate taps, which Qt does not flag, after a long first delay."""
    monkeypatch.setattr(pacing, "LOOK_SECONDS", 0.3)
    study = Study(make_study())
    panel, handle = dock_study(viewer, study, "one"), hands.window.windowHandle()
    hands.type("")
    panel.show_trial(0)
    QTest.keyClick(handle, Qt.Key.Key_2)
    assert (study.responses(), "too soon" in panel.status.text()) == ({}, True)

    hands.qtbot.waitUntil(lambda: panel.pacing.has_looked)
    hands.wheel(1)
    hands.qtbot.waitUntil(lambda: panel.viewed.text() == "Viewed 2 of 3 slices")
    QTest.keyPress(handle, Qt.Key.Key_4)
    hands.qtbot.waitUntil(lambda: panel.pacing.has_looked)
    until = time.monotonic() + 1
    while time.monotonic() < until:
        hands.qtbot.wait(40)
        QTest.keyRelease(handle, Qt.Key.Key_4)
        QTest.keyPress(handle, Qt.Key.Key_4)
    QTest.keyRelease(handle, Qt.Key.Key_4)
    assert [response.viewed for response in study.responses().values()] == [{0, 1}]

    button = panel.boxes[0].buttons[2]
    for tap in (lambda: QTest.keyClick(handle, Qt.Key.Key_5), button.click):
        hands.qtbot.waitUntil(lambda: panel.pacing.has_looked)
        tap()
        tap()
    assert [r.answers[0]["answer"] for r in study.responses().values()] == [4, 5, 3]
    assert not button.isChecked()
