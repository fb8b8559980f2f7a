import csv
import os
from pathlib import Path

import numpy as np
import pytest
from qtpy.QtWidgets import QAbstractButton, QFileDialog, QLabel, QWidget

from napari_scndb.gui.launch import dock_study
from napari_scndb.methods.checkpoints import DEFAULT_WEIGHTS, earlier_weights
from napari_scndb.review.journal import read_json
from napari_scndb.study.blinded import Study


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_review_by_keyboard_is_saved_exported_and_resumed(
    panel, hands, scan_file, tmp_path, click, settle, monkeypatch
):
    panel.mask_form.acceleration.value, panel.mask_form.seed.value = 8, 3
    panel.tabs.setCurrentIndex(3)
    hands.type("5")
    assert "Reconstruct this slice" in panel.status.text()
    click(panel.slice_button)
    settle()
    hands.move(hands.spot(panel.panes, "result", (12, 40)))
    hands.type("2limn=1+1 fg 4\nu")
    settle()
    hands.type("4aan<script>")
    hands.wheel(1)
    panel.review.note.clearFocus()
    hands.type("u3u")
    assert panel.status.text() == "Every slice has a score."

    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "out"), "")
    )
    for button in panel.review.exports.buttons.values():
        click(button)
        settle()
    names = (
        "slice",
        "score",
        "artefact",
        "lost_structure",
        "points",
        "note",
        "acceleration",
        "seed",
    )
    assert [[row[name] for name in names] for row in rows_of(tmp_path / "out.csv")] == [
        ["0", "3", "0", "0", "", "", "8.0", "3"],
        ["1", "2", "0", "1", "(12 40)", "'=1+1 fg 4", "8.0", "3"],
        ["2", "4", "0", "0", "", "<script>", "8.0", "3"],
    ]
    assert "&lt;script&gt;" in (tmp_path / "out.html").read_text("utf-8")
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")

    panel.mask_form.acceleration.value, panel.mask_form.seed.value = 4, 0
    panel.open(scan_file.rename(tmp_path / "renamed.nii.gz"))
    settle()
    assert panel.review.tally.text() == "0 of 3 slices scored"
    panel.review.earlier.activated.emit(0)
    settle()
    assert (panel.result.settings.acceleration, panel.result.finished.all()) == (8, True)
    assert (panel.review.note.text(), panel.workspace.points) == ("=1+1 fg 4", [(12, 40)])


def test_a_review_of_earlier_packaged_weights_opens_on_its_own_image(panel, hands, click, settle):
    earlier = earlier_weights("f2c27cb6")
    panel.model_form.use_file(earlier)
    panel.tabs.setCurrentIndex(3)
    click(panel.all_button)
    settle()
    hands.type("4")
    image = panel.result.image.copy()
    (run_file,) = Path(os.environ["SCNDB_REVIEWS"]).rglob("run.json")
    # Release 0.1.0 knew these weights under the packaged file's name.
    run_file.write_text(run_file.read_text().replace(earlier.name, DEFAULT_WEIGHTS.name))

    panel.model_form.checkpoint.value = "packaged"
    panel.open(*panel.result.volume.files)
    settle()
    assert panel.review.tally.text() == "0 of 3 slices scored"
    panel.review.earlier.activated.emit(0)
    settle()
    assert panel.review.tally.text() == "1 of 3 slices scored"
    np.testing.assert_array_equal(panel.result.image, image)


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
def test_two_readers_complete_a_blinded_study(viewer, hands, make_study, scndb, tmp_path, task):
    folder = make_study("--task", task)
    key = (folder / "key.json").rename(tmp_path / "key.json")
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
