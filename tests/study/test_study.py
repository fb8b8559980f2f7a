import csv
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from builders import phantom, write_nifti

from napari_scndb import InputError, open_volumes, reconstruct
from napari_scndb.display.view import window_of
from napari_scndb.io.tables import read_table
from napari_scndb.methods import checkpoints
from napari_scndb.pipeline.cases import Case
from napari_scndb.pipeline.run import Run
from napari_scndb.review.journal import read_json
from napari_scndb.study.blinded import WHITE, Study, key_beside
from napari_scndb.study.conditions import parse_conditions
from napari_scndb.study.create import Design, create_study
from napari_scndb.study.questions import parse_questions

CLASSICAL = ["-c", "reference", "-c", "zero-filled"]


def rows_of(path):
    return read_table(path, "condition_1" if path.stem.endswith("tests") else "condition")


def key_of(folder):
    return read_json(key_beside(folder))


def conditions(folder):
    cases = key_of(folder)["cases"]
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
        for case in read_json(folder / "study.json", 2)["cases"]
    )


def test_the_key_names_the_right_images(make_study, tiny):
    folder = make_study("--slices", 1, "--seed", 4)
    case = key_of(folder)["cases"][2]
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
        study.record("one", study.trials("one")[0], answer=score, note="=1+1", seconds=2)
    code, _, warnings = scndb("study", "export", study.folder, "-o", tmp_path / "out.csv")
    text = (tmp_path / "out.csv").read_text()
    (row,) = csv.DictReader(text.splitlines())
    assert (code, row["score"], row["note"], "PHANTOM" in text) == (0, "4", "'=1+1", False)
    assert warnings[0] == "warning: one has answered 1 of 9 trials"
    assert scndb("study", "export", study.folder, "-o", tmp_path / "out.csv")[0] == 1
    scndb("study", "export", study.folder, "-o", tmp_path / "out.csv", "--identify", "--overwrite")
    assert "PHANTOM" in (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-c reference", "2 to 12 conditions"),
        ("-c reference -c spirit", "must start with"),
        ("-c reference -c scndb:speed=4", "scndb takes"),
        ("-c reference -c scndb:steps=x", "must be a number"),
        ("-c scndb -c scndb", "one name"),
        ("-c reference -c scndb:guide=raw", "needs raw k-space"),
        ("--task rank", "unknown task"),
        ("--task ab --mark", "use --task score"),
        ("--lesions 21", "0 to 20 lesions"),
        ("--lesions 1 --lesion-size 3;4", "takes numbers"),
        ("--lesions 1 --lesion-contrast 50", "contrast must be from"),
        ("--lesion-size 3", "go with --lesions"),
        ("--washout -1", "0 to 365 days"),
        ("--repeats 4", "0 to 3 trials"),
        ("--margin 0", "above 0"),
        ("--margin 4", "the whole scale"),
        ("--margin nan", "above 0"),
        ("--margin 0.5 --standard best", "is no condition"),
        ("--standard reference", "goes with --margin"),
        ("--margin 0.1 --question Usable?|no|yes", "--proportion-margin"),
        ("--proportion-margin 0.1", "two answers, or lesions"),
        ("--proportion-margin 10 --lesions 1", "such as 0.1"),
        ("--lesion-masks nowhere", "no lesion masks named scan"),
        ("--question a|b", "2 to 9 words"),
        ("--question a --question a", "asked twice"),
        ("--key study/key.json", "outside the readers' folder"),
        ("-c reference -c outside", "needs folder="),
        ("-c reference -c outside:folder=. --lesions 1", "cannot show inserted lesions"),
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


def test_the_key_lies_beside_the_study_for_its_owner_alone(make_study, scndb, tmp_path):
    folder = make_study()
    assert {path.name for path in folder.iterdir()} == {"images", "study.json"}
    assert sys.platform == "win32" or (tmp_path / "s.key.json").stat().st_mode & 0o777 == 0o600
    key = key_of(folder)
    folder.rename(tmp_path / "with the readers")
    code, _, (line,) = scndb("study", "create", tmp_path / "cases", "-o", folder, *CLASSICAL)
    assert (code, "may unblind another study" in line, key_of(folder)) == (1, True, key)


def test_another_studys_key_is_refused(make_study, scndb, tmp_path):
    study, key = Study(make_study()), tmp_path / "secret/key.json"
    scndb("study", "create", tmp_path / "cases", "-o", tmp_path / "t", "--key", key, *CLASSICAL)
    study.record("one", study.trials("one")[0], answer=1, seconds=1)
    code, _, (line,) = scndb(
        "study", "export", study.folder, "-o", tmp_path / "a.csv", "--key", key
    )
    assert (code, line.endswith("is not this study's key")) == (1, True)


def test_a_study_that_appears_meanwhile_keeps_its_answers(scan_file, tmp_path):
    def appear():
        (tmp_path / "s/answers").mkdir(parents=True)

    design = Design(parse_conditions(CLASSICAL[1::2], None), "score", parse_questions([], "score"))
    with pytest.raises(InputError, match="appeared meanwhile"):
        create_study([Case(scan_file)], design, tmp_path / "s", tmp_path / "key", on_case=appear)
    assert {path.name for path in tmp_path.rglob("*")} == {scan_file.name, "s", "answers"}


def test_a_rerun_removes_the_images_that_a_killed_attempt_left(scndb, scan_file, tmp_path):
    arguments = ["study", "create", tmp_path, "-o", tmp_path / "out/s", *CLASSICAL]
    killed = """if True:
        import os, napari_scndb.cli, napari_scndb.review.journal as journal
        journal.write_json = lambda *_: os._exit(9)
        napari_scndb.cli.main()"""
    assert subprocess.run([sys.executable, "-c", killed, *arguments]).returncode == 9
    assert len(list(tmp_path.glob("out/.*/s/images/*"))) == 2
    (tmp_path / "list.csv").write_text(f"file\n{scan_file.name}")
    assert scndb(*arguments[:2], tmp_path / "list.csv", *arguments[3:])[0] == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"s", "s.key.json"}


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_stop_at_the_very_end_leaves_a_key_only_with_its_study(
    scndb, scan_file, tmp_path, monkeypatch, is_killed, is_whole
):
    def stop(draft, target):
        if target.name != "s":
            return replace(draft, target)
        if is_whole:
            replace(draft, target)
        raise KeyboardInterrupt

    (tmp_path / "list.csv").write_text(f"file\n{scan_file.name}")
    arguments = ["study", "create", tmp_path / "list.csv", "-o", tmp_path / "s", *CLASSICAL]
    replace = Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop)
        if is_killed:  # nothing is cleared away
            patch.setattr(shutil, "rmtree", Mock())
            patch.setattr(Path, "unlink", Mock())
        assert scndb(*arguments)[0] == 130
    assert (tmp_path / "s.key.json").exists() == (is_whole or is_killed)
    assert scndb(*arguments)[0] == is_whole
    images = {file.stem for file in tmp_path.glob("s/images/*")}
    assert images == key_of(tmp_path / "s")["cases"][0]["images"].keys()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_every_reader_of_a_shared_study_can_add_answers(make_study, tmp_path):
    (tmp_path / "s").mkdir()
    (tmp_path / "s").chmod(0o2770)
    study = Study(make_study())
    study.record("one", study.trials("one")[0], answer=1, seconds=1)
    assert (tmp_path / "s/answers").stat().st_mode & 0o7777 == 0o2770


@pytest.mark.parametrize(
    ("written", "text", "n_scores"),
    [
        ("Quality (1=bad|5=good)", None, 5),
        ("Quality [poor|fair|good]?", None, 5),
        ("Quality: 1=bad | 3=fair | 5=good", None, 5),
        ("Is it sharp|clear?", None, 5),
        ("Noise (a|b)?|1 = severe|2 = none (or faint|unsure)", "Noise (a|b)?", 2),
        ("Noise|1) severe|2) mild|3) none", "Noise", 3),
    ],
)
def test_only_some_bars_begin_a_scale(written, text, n_scores):
    (question,) = parse_questions([written], "score")
    assert (question.text, len(question.scale)) == (text or written, n_scores)


def test_each_checkpoint_is_loaded_once(make_study, tiny_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "load_model", load := Mock(wraps=checkpoints.load_model))
    make_study("-c", f"scndb:model={tiny_path},acceleration=8", "--slices", 1)
    assert load.call_count == 1


def test_a_reconstruction_made_elsewhere_is_a_condition(make_study, tmp_path):
    (tmp_path / "theirs").mkdir()
    for number in range(3):
        mirrored = (phantom() * (number + 1)).round()[:, ::-1] * 7
        mirrored[:, 0, 0] = 100 * (number + 1) ** 2
        write_nifti(tmp_path / f"theirs/PHANTOM-{number}.nii.gz", mirrored)
    folder = make_study("-c", f"outside:folder={tmp_path / 'theirs'}")
    study = Study(folder)
    for number, case in enumerate(key_of(folder)["cases"]):
        shown = {facts["condition"]: study.load(name) for name, facts in case["images"].items()}
        difference = shown["outside:folder=theirs"] - shown["reference"].astype(int)
        assert np.abs(difference[:, :-1]).max() <= 5
        assert shown["outside:folder=theirs"][0, -1, 0] / (number + 1) == pytest.approx(70, rel=0.1)


def test_each_question_has_its_own_scale_and_statistics(make_study, scndb, tmp_path):
    study = Study(make_study("--question", "Sharp?", "--question", "Usable? | no | yes"))
    condition, (*trials, last) = conditions(study.folder), study.trials("one")
    for trial in trials:
        is_reference = condition[trial.images[0]] == "reference"
        study.record("one", trial, question=1, answer=1 + is_reference, seconds=1)
    for trial in (*trials, last):
        study.record("one", trial, question=0, answer=3, seconds=1)
    with pytest.raises(InputError, match="no answer"):
        study.record("one", last, question=1, answer=3, seconds=1)
    code, printed, warnings = scndb("study", "export", study.folder, "-o", tmp_path / "a.csv")
    assert (code, warnings[0]) == (0, "warning: one has answered 8 of 9 trials")
    assert re.search(r"Usable\?\n  reference: yes in (.) of \1, 100% \(95% CI", printed)
    assert Counter(row["question"] for row in rows_of(tmp_path / "a.csv")) == {
        "Sharp?": 9,
        "Usable?": 8,
    }
    tests = [(row["question"], row["mean_difference"]) for row in rows_of(tmp_path / "a_tests.csv")]
    assert tests == [*[("Sharp?", "0.0")] * 3, *[("Usable?", "1.0")] * 2, ("Usable?", "0.0")]


def test_marks_on_inserted_lesions_give_the_sensitivity(make_study, scndb, tmp_path):
    study = Study(
        make_study("--lesions", 2, "--slices", 2, "--lesion-size", 8, "--lesion-contrast", 1)
    )
    cases = key_of(study.folder)["cases"]
    assert sorted(len(case["lesions"]) for case in cases) == [0, 1, 2]
    assert not any(
        word in (study.folder / "study.json").read_text() for word in ("row", "contrast")
    )
    for trial in study.trials("one"):
        (name,) = trial.images
        case = next(case for case in cases if name in case["images"])
        places = [
            (case["slices"].index(x["slice"]), x["row"], x["column"]) for x in case["lesions"]
        ]
        condition, image = case["images"][name]["condition"], study.load(name)
        marks = {
            "reference": [(s, r + by, c) for s, r, c in places for by in (0, 3)],
            "ours": places[:1],
            "zero-filled": [(0, 0, 0), *((s, r, c + 6) for s, r, c in places[1:])],
        }[condition]
        if condition == "reference":
            assert all(image[s, r, c] > 1.8 * image[s, 26, 32] for s, r, c in places)
        study.record("one", trial, marks=marks)
        study.record("one", trial, answer=3, seconds=1)
        study.record("two", trial, marks=marks)  # not answered, so not yet a miss or a find

    code, printed, _ = scndb("study", "export", study.folder, "-o", tmp_path / "a.csv")
    rows = rows_of(tmp_path / "a_sensitivity.csv")
    assert [(row["condition"], row["found"], row["chances"]) for row in rows] == [
        ("reference", "3", "3"),
        ("zero-filled", "0", "3"),
        ("ours", "2", "3"),
    ]
    assert [float(row["other_marks_per_image"]) for row in rows] == pytest.approx([0, 4 / 3, 0])
    assert (code, "ours: found 2 of 3, sensitivity 0.67 (95% CI" in printed) == (0, True)
    lesions = rows_of(tmp_path / "a_lesions.csv")
    assert {(row["slice"], row["shown_as_slice"]) for row in lesions} <= {("0", "1"), ("2", "2")}
    assert (len(lesions), len(rows_of(tmp_path / "a_marks.csv"))) == (9, 12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [("-c zero-filled:acceleration=8", "can take no mask"), ("--lesions 1", "need a full scan")],
)
def test_an_undersampled_case_is_not_undersampled_again(scndb, scan_file, tmp_path, options, cause):
    cases = tmp_path / "list.csv"
    cases.write_text(f"file,undersampled,reference\n{scan_file.name},yes,{scan_file.name}")
    code, _, lines = scndb(
        "study", "create", cases, "-o", tmp_path / "s", *CLASSICAL, *options.split()
    )
    assert (code, cause in lines[-1]) == (1, True)


def test_a_bad_last_case_is_refused_before_any_work(scndb, scan_file, tmp_path, monkeypatch):
    monkeypatch.setattr(Run, "complete", complete := Mock())
    write_nifti(tmp_path / "z.nii", np.stack([phantom()] * 2, axis=-1))
    code, _, (line,) = scndb("study", "create", tmp_path, "-o", tmp_path / "s", *CLASSICAL)
    assert (code, "z.nii holds 2 volumes" in line, complete.called) == (1, True, False)
