import csv
from collections import Counter

import numpy as np
import pytest
from builders import phantom, write_nifti

from napari_scndb import open_volumes, reconstruct
from napari_scndb.display.view import window_of
from napari_scndb.review.journal import read_json
from napari_scndb.study.blinded import WHITE, Study
from napari_scndb.study.create import read_cases
from napari_scndb.study.statistics import paired_tests, quadratic_kappa


def conditions(folder):
    cases = read_json(folder / "key.json")["cases"]
    return {name: facts["condition"] for case in cases for name, facts in case["images"].items()}


def test_the_readers_files_do_not_differ_by_condition(make_study):
    folder = make_study()
    files = list((folder / "images").iterdir())
    assert len(files) == 9
    assert len({(len(path.name), path.stat().st_size, path.stat().st_mtime) for path in files}) == 1
    public = (folder / "study.json").read_text()
    assert not any(word in public for word in ("reference", "zero", "ours", "PHANTOM", "seed"))
    assert all(
        case["images"] == sorted(case["images"])
        for case in read_json(folder / "study.json")["cases"]
    )


def test_the_key_names_the_right_images(make_study, tiny):
    folder = make_study("--slices", 1, "--seed", 4)
    case = read_json(folder / "key.json")["cases"][2]
    volume = open_volumes(case["path"])[0]
    result = reconstruct(volume, model=tiny, seed=6)
    wanted = {"reference": volume.image, "zero-filled": result.zero_filled, "ours": result.image}
    white = window_of(volume.image[1:2])[1]
    for name, facts in case["images"].items():
        np.testing.assert_allclose(
            Study(folder).load(name), wanted[facts["condition"]][1:2] * WHITE / white, atol=0.51
        )


@pytest.mark.parametrize("task", ["score", "ab"])
def test_order_and_side_say_nothing_about_the_condition(make_study, task):
    folder = make_study("--task", task)
    study, condition = Study(folder), conditions(folder)
    firsts = Counter(
        condition[study.trials(f"reader {number}")[0].images[0]] for number in range(900)
    )
    assert all(200 < firsts[name] < 400 for name in ("reference", "zero-filled", "ours"))
    assert [trial.images for trial in study.trials("a")] == [
        trial.images for trial in Study(folder).trials("a")
    ]


def test_export_takes_the_last_answer_and_hides_names(make_study, scndb, tmp_path):
    study = Study(make_study())
    for score in (1, 4):
        study.answer("one", study.trials("one")[0], score, "=1+1", 2.0)
    code, _, warnings = scndb("study", "export", study.folder, "-o", tmp_path / "out.csv")
    text = (tmp_path / "out.csv").read_text()
    (row,) = csv.DictReader(text.splitlines())
    assert (code, row["score"], row["note"], "PHANTOM" in text) == (0, "4", "'=1+1", False)
    assert warnings == ["warning: one has answered 1 of 9 trials"]
    assert scndb("study", "export", study.folder, "-o", tmp_path / "out.csv")[0] == 1
    scndb("study", "export", study.folder, "-o", tmp_path / "out.csv", "--identify", "--overwrite")
    assert "PHANTOM" in (tmp_path / "out.csv").read_text()


def test_a_list_from_a_spreadsheet_reads_like_a_clean_one(tmp_path):
    for name in ("é a.nii", "b.nii"):
        write_nifti(tmp_path / name, phantom())
    (tmp_path / "clean.csv").write_text(
        "file,volume,undersampled\né a.nii,0,no\nb.nii,,yes\n", "utf-8"
    )
    (tmp_path / "saved.csv").write_text(
        "File;Volume;Undersampled\r\n;;\r\né a.nii;0,00;FALSE\r\n\r\nb.nii;;TRUE\r\n;;\r\n",
        "utf-8-sig",
    )
    clean = read_cases(tmp_path / "clean.csv", print)
    assert [(case.volume, case.undersampled) for case in clean] == [(0, False), (None, True)]
    assert read_cases(tmp_path / "saved.csv", print) == clean


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-c reference", "2 to 12 conditions"),
        ("-c reference -c sense", "must start with"),
        ("-c reference -c scndb:speed=4", "scndb takes"),
        ("-c reference -c scndb:steps=x", "must be a number"),
        ("-c scndb -c scndb", "one name"),
        ("-c reference -c scndb:guide=raw", "needs raw k-space"),
        ("--task rank", "unknown task"),
        ("-o .", "choose a new folder"),
    ],
)
def test_a_bad_request_gets_one_line_and_leaves_nothing(
    scndb, scan_file, tmp_path, monkeypatch, options, cause
):
    monkeypatch.chdir(tmp_path)
    code, _, (line,) = scndb("study", "create", ".", "-o", "study", *options.split())
    assert (code, list(tmp_path.iterdir())) == (1, [scan_file])
    assert cause in line


def test_the_case_is_the_unit_of_the_paired_tests():
    rows = [
        {"case": case, "reader": reader, "condition": name, "score": score}
        for case in range(6)
        for reader in "xyz"
        for name, score in (("a", 4), ("b", 2), ("c", 2))
    ]
    tests = paired_tests(rows, ["a", "b", "c"], "score")
    # Six cases that all agree have the two-sided probability 2 / 2**6.
    assert [(t["cases"], t["p"], t["p_holm"]) for t in tests] == [(6, 1 / 32, 3 / 32)] * 2 + [
        (6, 1, 1)
    ]


def test_kappa_matches_its_definition():
    one, other = np.random.default_rng(0).integers(1, 6, (2, 40))
    other[:20] = one[:20]
    observed = np.histogram2d(one, other, np.arange(0.5, 6))[0] / 40
    weights = np.subtract.outer(range(5), range(5)) ** 2
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0))
    assert quadratic_kappa(one, other) == pytest.approx(
        1 - (weights * observed).sum() / (weights * expected).sum()
    )
    assert quadratic_kappa(np.ones(3), np.ones(3)) is None
