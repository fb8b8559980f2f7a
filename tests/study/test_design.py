"""Sittings, repeats, margins, lesion masks and the report."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from builders import AXIAL, phantom, write_nifti, write_series
from csv_files import table

from napari_scndb import InputError, open_volumes
from napari_scndb.display.view import window_of
from napari_scndb.review.journal import read_json
from napari_scndb.study.blinded import WHITE, Study, key_beside
from napari_scndb.study.lesion_masks import DrawnLesion, read_lesions


def drawn_mask():
    """A long lesion over two slices, one of another value that touches it, and one apart."""
    mask = np.zeros((3, 48, 64), np.uint8)
    mask[0:2, 10:13, 20:40], mask[1, 13:16, 20:23], mask[2, 30, 5] = 1, 2, 1
    return mask


@pytest.mark.parametrize("task", ["score", "ab"])
def test_a_case_appears_once_in_a_sitting_and_repeats_are_new_trials(make_study, task):
    study = Study(make_study("--task", task, "--washout", 0, "--repeats", 4, "--slices", 1))
    cases = read_json(key_beside(study.folder))["cases"]
    case_of = {name: number for number, case in enumerate(cases) for name in case["images"]}
    for reader in ("one", "two"):
        sittings = [[case_of[t.images[0]] for t in trials] for trials in study.sittings(reader)]
        assert (
            [len(set(sitting)) for sitting in sittings] == [*map(len, sittings)] == [3, 3, 3, 3, 1]
        )
        assert len({trial.key for trial in study.trials(reader)}) == study.n_trials == 13
    assert {t.key for t in study.trials("one")} == {t.key for t in study.trials("two")}


def test_the_next_sitting_opens_after_the_washout(make_study, scndb, tmp_path):
    study = Study(make_study("--washout", 14, "--slices", 1))
    second = study.sittings("one")[1]
    for reader, days_ago in (("one", 20), ("two", 5)):
        time = (datetime.now(UTC) - timedelta(days_ago)).isoformat(timespec="seconds")
        for trial in study.sittings(reader)[0]:
            study.record(reader, trial, answer=3, seconds=1, time=time)
    assert (study.standing("one").sitting, study.standing("one").opens) == (1, None)
    assert (study.standing("two").opens - datetime.now(UTC)).days == 8
    study.record("one", second[0], answer=3, seconds=1)
    scndb("study", "export", study.folder, "-o", tmp_path / "a.csv")
    page = (tmp_path / "a_report.html").read_text("utf-8")
    assert "3 sittings, at least 14 days apart" in page
    assert "<td>20.0</td>" in page


def test_the_report_stands_alone_and_says_what_it_lacks(make_study, scndb, tmp_path):
    question = "<b>Usable?|no $x_$|yes"
    study = Study(make_study("--question", question, "--proportion-margin", 0.1, "--repeats", 2))
    for reader in ("<i>", "two"):
        for trial in study.trials(reader):
            answer = 1 if trial.is_repeat and reader == "two" else 2
            study.record(reader, trial, answer=answer, seconds=1, viewed=[0, 2])
    code, printed, warnings = scndb(
        "study", "export", study.folder, "-o", tmp_path / "a.csv", "--identify"
    )
    page = (tmp_path / "a_report.html").read_text("utf-8")
    assert (code, "mean score" in printed, len(table(tmp_path / "a.csv"))) == (0, False, 18)
    assert [row["identical_share"] for row in table(tmp_path / "a_intra_reader.csv")] == [
        "1.0",
        "0.0",
    ]
    assert table(tmp_path / "a.csv")[0]["slices_viewed"] == "1 3"
    for words in ("too few readers", "too few cases", "18 of 18 answers came before every slice"):
        assert (words in page, words in str(warnings)) == (True, True)
    assert "10 percentage points" in page
    assert not any(text in page for text in ("<b>", "<i>", "http:", "PHANTOM", "<script"))
    plots = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    assert len(plots) == page.count("src=") == 2
    assert b"<svg" in base64.b64decode(plots[0])


@pytest.mark.parametrize("margins", [None, {"standard": "reference", "points": 1.0}])
def test_a_margin_cannot_be_changed_afterwards(make_study, scndb, tmp_path, margins):
    study = Study(make_study("--margin", 0.5, "--slices", 1))
    study.record("one", study.trials("one")[0], answer=3, seconds=1)
    key = key_beside(study.folder)
    key.write_text(json.dumps(read_json(key) | {"margins": margins}))
    code, _, (line,) = scndb("study", "export", study.folder, "-o", tmp_path / "a.csv")
    assert (code, "not those that the study was created with" in line) == (1, True)


def test_a_mask_may_store_the_scans_voxels_in_another_order(scan_file, tmp_path):
    (volume,), mask = open_volumes(scan_file), drawn_mask()
    backwards = AXIAL @ [[0, -1, 0, 47], [1, 0, 0, 0], [0, 0, -1, 2], [0, 0, 0, 1]]
    path = write_nifti(tmp_path / "mask.nii", mask[::-1, ::-1].swapaxes(1, 2), backwards)
    lesions = [DrawnLesion.from_stored(lesion.stored()) for lesion in read_lesions(path, volume)]
    assert sorted(len(lesion.voxels) for lesion in lesions) == [1, 9, 120]
    assert all(mask[*lesion.voxels.T].all() for lesion in lesions)


@pytest.mark.parametrize(
    ("mask", "shift", "cause"),
    [
        (drawn_mask(), 2, "is not a mask of"),
        (drawn_mask()[:, 1:], 0, "is not a mask of"),
        (drawn_mask() / 2, 0, "whole numbers"),
        (phantom().round(), 0, "is it a mask"),
    ],
)
def test_what_is_no_mask_of_the_scan_is_refused(scan_file, tmp_path, mask, shift, cause):
    path = write_nifti(tmp_path / "mask.nii", mask, AXIAL + shift * np.eye(4, k=3))
    with pytest.raises(InputError, match=cause):
        read_lesions(path, open_volumes(scan_file)[0])


def test_marks_are_judged_by_the_users_masks_and_their_confidence(scndb, scan_file, tmp_path):
    write_nifti(tmp_path / "mask.nii", drawn_mask())
    write_nifti(tmp_path / "healthy.nii", phantom())
    (tmp_path / "list.csv").write_text(f"file,lesion_mask\n{scan_file.name},mask.nii\nhealthy.nii,")
    options = ["-c", "reference", "-c", "zero-filled", "--slices", 1, "--confidence"]
    _, _, notes = scndb("study", "create", tmp_path / "list.csv", "-o", tmp_path / "s", *options)
    assert "only 2 of its mask's 3 lesions are on shown slices" in notes[0]
    study = Study(tmp_path / "s")
    assert not study.may_hold_lesions
    sureness = {(0, 14, 39): 5, (0, 15, 39): 2}  # two pixels from the far end, and three
    for trial in study.trials("one"):
        study.record("one", trial, marks=list(sureness), answer=3, seconds=1)
        for mark, confidence in sureness.items():
            study.record("one", trial, mark=mark, confidence=confidence)
    assert (
        "reference: found 1 of 2"
        in scndb("study", "export", study.folder, "-o", tmp_path / "a.csv")[1]
    )
    curve = [
        (r["sensitivity"], r["other_marks_per_image"]) for r in table(tmp_path / "a_confidence.csv")
    ]
    assert curve == [*[("0.5", "0.5")] * 3, *[("0.5", "1.5")] * 2] * 2


def test_a_dicom_keeps_its_window_but_not_its_patient(scndb, tmp_path):
    write_series(
        tmp_path / "cases/a", phantom(), WindowCenter=90, WindowWidth=120, StudyDate="19991231"
    )
    options = ["-c", "reference", "-c", "zero-filled", "--slices", 1]
    assert scndb("study", "create", tmp_path / "cases", "-o", tmp_path / "s", *options)[0] == 0
    study = Study(tmp_path / "s")
    trial = study.trials("one")[0]
    gain = WHITE / window_of(phantom()[1].astype(int))[1]
    assert trial.window == pytest.approx((30 * gain, 150 * gain))
    public = (study.folder / "study.json").read_text()
    assert not any(word in public for word in ("Phantom", "PHANTOM", "1999-", "19991231"))
