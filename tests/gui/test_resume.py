import shutil
from pathlib import Path

import numpy as np
import pytest

from napari_scndb import Mask
from napari_scndb.methods.packaged import earlier_weights


def test_a_review_opens_without_its_checkpoint_and_mask_file(
    panel, masks, methods, hands, click, wait_idle, tiny_path, tmp_path
):
    files = [shutil.copy(tiny_path, tmp_path / "own.safetensors"), tmp_path / "own.npy"]
    np.save(files[1], Mask("random").lines(64))
    methods.use_file(files[0])
    masks.use_file(files[1])
    panel.show_tab(panel.review)
    click(panel.all_button)
    wait_idle()
    hands.type("4")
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


def test_a_review_takes_its_checkpoint_from_the_user(empty_panel, settle, reviews_of_0_3_0):
    panel = empty_panel
    panel.open(reviews_of_0_3_0 / "scans/raw.h5")
    panel.show_tab(panel.review)
    for finished in ([True, False], [True, True]):
        settle()
        panel.review.earlier.activated.emit(0)
        settle()
        assert panel.result.finished.tolist() == finished
        assert ("need the checkpoint 0fb8bfc8" in panel.status.text()) == (not finished[1])
        panel.run_tab.method_form.use_file(reviews_of_0_3_0 / "twin.safetensors")


def test_a_review_of_raw_data_opens_without_its_scan(empty_panel, settle, reviews_of_0_3_0):
    panel = empty_panel
    panel.show_tab(panel.review)
    settle()
    assert panel.review.earlier.itemText(0).startswith("one: OTHER OR MISREAD SCAN, 20")
    panel.review.earlier.activated.emit(0)
    settle()
    assert (panel.review.title.text(), panel.workspace.points) == ("Slice 1: poor", [(19, 41)])
