import csv
import os
from pathlib import Path

import numpy as np
from qtpy.QtWidgets import QFileDialog

from napari_scndb.methods.packaged import checkpoint_file, earlier_weights


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_review_by_keyboard_is_saved_exported_and_resumed(
    panel, masks, permits, hands, scan_file, tmp_path, click, wait_idle, monkeypatch
):
    masks.acceleration.value, masks.seed.value = 8, 3
    panel.show_tab(panel.review)
    panel.review.score(5)
    assert "not reconstructed yet" in panel.status.text()
    permits.release(100)
    wait_idle()
    hands.move(hands.spot(panel.panes, "result", (12, 40)))
    hands.type("2limn=1+1 fg 4\nu")
    wait_idle()
    hands.type("4aan<script>")
    hands.wheel(1)
    panel.review.note.clearFocus()
    hands.type("u")
    wait_idle()
    hands.type("3u")
    assert panel.status.text() == "Every slice has a score."

    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "out"), "")
    )
    for button in panel.review.exports.buttons.values():
        click(button)
        wait_idle()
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

    masks.acceleration.value, masks.seed.value = 4, 0
    panel.open(scan_file.rename(tmp_path / "renamed.nii.gz"))
    wait_idle()
    assert panel.review.tally.text() == "0 of 3 slices scored"
    panel.review.earlier.activated.emit(0)
    wait_idle()
    assert (panel.result.settings.acceleration, panel.result.finished.all()) == (8, True)
    assert (panel.review.note.text(), panel.workspace.points) == ("=1+1 fg 4", [(12, 40)])


def test_a_review_of_earlier_packaged_weights_opens_on_its_own_image(
    panel, methods, click, wait_idle
):
    earlier = earlier_weights("f2c27cb6")
    methods.use_file(earlier)
    panel.show_tab(panel.review)
    click(panel.all_button)
    wait_idle()
    panel.review.score(4)
    image = panel.result.image.copy()
    (run_file,) = Path(os.environ["SCNDB_REVIEWS"]).rglob("run.json")
    # Release 0.1.0 knew these weights under the packaged file's name.
    run_file.write_text(run_file.read_text().replace(earlier.name, checkpoint_file().name))

    methods.checkpoint.value = checkpoint_file()
    panel.open(*panel.result.volume.files)
    wait_idle()
    assert panel.review.tally.text() == "0 of 3 slices scored"
    panel.review.earlier.activated.emit(0)
    wait_idle()
    assert panel.review.tally.text() == "1 of 3 slices scored"
    np.testing.assert_array_equal(panel.result.image, image)
