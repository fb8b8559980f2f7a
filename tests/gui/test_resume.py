import shutil
from pathlib import Path

import numpy as np
import pytest
from qtpy.QtWidgets import QFileDialog

from napari_scndb import Mask
from napari_scndb.methods.packaged import earlier_weights


def test_a_review_opens_without_its_checkpoint_and_mask_file(
    panel, masks, methods, click, wait_idle, tiny_path, tmp_path
):
    files = [shutil.copy(tiny_path, tmp_path / "own.safetensors"), tmp_path / "own.npy"]
    np.save(files[1], Mask("random").lines(64))
    methods.use_file(files[0])
    masks.use_file(files[1])
    panel.show_tab(panel.review)
    click(panel.all_button)
    wait_idle()
    panel.review.score(4)
    seen = panel.result

    methods.use_file(tiny_path)
    for file in files:
        file.unlink()
    panel.open(*seen.volume.files)
    masks.kind.value = "random"
    wait_idle()
    assert panel.review.tally.text() == "0 of 3 slices scored"
    panel.review.earlier.activated.emit(0)
    wait_idle()
    assert (panel.result is seen, panel.review.tally.text()) == (False, "1 of 3 slices scored")
    np.testing.assert_array_equal(panel.result.image, seen.image)


def test_a_review_without_its_weights_takes_them_or_gives_way_to_a_new_one(
    panel, methods, click, wait_idle, tiny_path, cascade_path, tmp_path, monkeypatch
):
    def resume():
        methods.use_file(cascade_path)
        panel.open(*seen.volume.files)
        wait_idle()
        review.earlier.activated.emit(0)
        wait_idle()

    review, own = panel.review, shutil.copy(tiny_path, tmp_path / "own.safetensors")
    methods.use_file(cascade_path)  # or the run with the same weights would stay
    methods.use_file(own)
    panel.show_tab(review)
    wait_idle()
    review.score(4)
    seen = panel.result
    assert not review.new_button.isVisible()
    own.unlink()
    resume()
    assert seen.settings.model_sha256[:8] in panel.status.text()
    panel.show_tab(panel.steps)
    wait_idle()
    assert "opens only its kept slices" in panel.status.text()
    panel.show_tab(review)
    click(review.new_button)
    assert (panel.result.model_file, review.tally.text()) == (cascade_path, "0 of 3 slices scored")

    resume()
    for path, n_finished in ((cascade_path, 1), (tiny_path, 3)):
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_, p=path, **__: (str(p), ""))
        click(review.weights_button)
        assert ("is not this review's checkpoint" in panel.status.text()) == (n_finished == 1)
        wait_idle()
        assert (panel.result.finished.sum(), review.tally.text()) == (
            n_finished,
            "1 of 3 slices scored",
        )
    assert not review.weights_button.isVisible()


def test_a_review_from_0_2_0_opens_on_its_slices_and_gains_its_images(
    empty_panel, wait_idle, tmp_path, monkeypatch
):
    panel, stored = empty_panel, Path(__file__).parents[1] / "released/0.2.0"
    reviews = shutil.copytree(stored / "reviews", tmp_path / "reviews")
    monkeypatch.setenv("SCNDB_REVIEWS", str(reviews))
    panel.open(stored / "scans/head.nii.gz")
    panel.show_tab(panel.review)
    wait_idle()
    panel.review.earlier.activated.emit(0)
    wait_idle()
    assert (panel.result.model_file, panel.result.finished.all()) == (
        earlier_weights("ff80580d"),
        True,
    )
    assert list(reviews.glob("*/*/images/*.npz"))
    shown = []
    for index in (0, 1):
        panel.panes.go_to(index)
        shown.append((panel.review.title.text(), panel.workspace.points, panel.review.note.text()))
    assert shown == [("Slice 1: poor", [(19, 41)], ""), ("Slice 2: unread", [], "é, blurred")]


@pytest.fixture
def reviews_of_0_3_0(tmp_path, monkeypatch):
    stored = Path(__file__).parents[1] / "released/0.3.0"
    monkeypatch.setenv("SCNDB_REVIEWS", str(shutil.copytree(stored / "reviews", tmp_path / "r")))
    return stored


def test_a_review_takes_its_checkpoint_from_the_user(empty_panel, wait_idle, reviews_of_0_3_0):
    panel = empty_panel
    panel.open(reviews_of_0_3_0 / "scans/raw.h5")
    panel.show_tab(panel.review)
    for finished in ([True, False], [True, True]):
        wait_idle()
        panel.review.earlier.activated.emit(0)
        wait_idle()
        assert panel.result.finished.tolist() == finished
        assert ("need the checkpoint 0fb8bfc8" in panel.status.text()) == (not finished[1])
        panel.run_tab.method_form.use_file(reviews_of_0_3_0 / "twin.safetensors")


def test_a_review_of_raw_data_opens_without_its_scan(empty_panel, wait_idle, reviews_of_0_3_0):
    panel = empty_panel
    panel.show_tab(panel.review)
    wait_idle()
    assert panel.review.earlier.itemText(0).startswith("one: OTHER OR MISREAD SCAN, 20")
    panel.review.earlier.activated.emit(0)
    wait_idle()
    assert (panel.review.title.text(), panel.workspace.points) == ("Slice 1: poor", [(19, 41)])
