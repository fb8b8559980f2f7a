import csv
import shutil

import numpy as np
import pytest
from builders import phantom, write_nifti
from PIL import Image

from scndb_training.cli import main
from scndb_training.evaluation.benchmark import TimedRun, measure
from scndb_training.evaluation.summary import margin_table

needs_bart = pytest.mark.skipif(not shutil.which("bart"), reason="needs the program bart")


@pytest.fixture
def evaluate(command, tmp_path):
    def run(data, *options):
        output = ["-o", tmp_path / "scores.csv", "--split", "all", "--acceleration", 4]
        return command(main, "evaluate", data, *output, *options)

    return run


def test_models_share_masks_and_skip_guides_they_lack(
    evaluate, scan_file, tiny_path, site_model_path, tmp_path
):
    models = ["--model", tiny_path, "--model", site_model_path, "--guide", "mask,raw"]
    figures = ["--figure", tmp_path / "a.png", "--time-figure", tmp_path / "b.png"]
    code, tables, _ = evaluate(scan_file, *models, *figures, "--noise", 0.01)
    with (tmp_path / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    runs = [(row["model"], row["guide"]) for row in rows]
    assert (code, runs) == (0, [("tiny", "mask"), ("tiny", "raw"), ("north", "raw")])
    assert len({row["zero_filled_psnr"] for row in rows}) == 1
    margin = float(rows[1]["tissue_psnr"]) - float(rows[2]["tissue_psnr"])
    assert f"| north, raw | raw | 1 of 1 | {margin:+.2f} |" in tables
    assert all(np.asarray(Image.open(tmp_path / name)).std() > 5 for name in ("a.png", "b.png"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--anatomy", "knee"], "no volume has the anatomy 'knee'"),
        (["--steps", "1.5"], "whole numbers"),
        (["--figure", "a.docx"], "ends in .png"),
    ],
)
def test_bad_options_write_nothing(evaluate, scan_file, tmp_path, options, cause):
    code, _, (line,) = evaluate(scan_file, *options)
    assert (code, cause in line, (tmp_path / "scores.csv").exists()) == (1, True, False)


def test_wilcoxon_counts_subjects_and_not_volumes():
    def rows(subjects):
        same = {"data": "coils", "mask": "random", "acceleration": 4, "anatomy": "brain"}
        return [
            same
            | {"model": model, "guide": "none", "steps": 1, "seed": seed}
            | {"subject": subject, "tissue_psnr": 30 + ahead * (1 + seed)}
            for model, ahead in (("ours", 1), ("theirs", 0))
            for seed, subject in enumerate(subjects)
        ]

    assert margin_table(rows("abcdef")).endswith("| 6 of 6 | +3.50 | 6 | 0.03 |")
    assert margin_table(rows("aabbcc")).endswith("| 6 | – |")


@needs_bart
def test_a_file_that_espirit_cannot_calibrate_is_reported_and_no_win(evaluate, tiny_path, tmp_path):
    write_nifti(tmp_path / "wide.nii", phantom((1, 48, 96)))
    write_nifti(tmp_path / "narrow.nii", phantom((1, 48, 12)))
    code, tables, lines = evaluate(
        tmp_path, "--model", tiny_path, "--bart", 0.003, "--guide", "raw"
    )
    assert (code, "| 1 of 2 |" in tables) == (0, True)
    assert any("narrow.nii" in line and "cannot calibrate" in line for line in lines)


def test_the_benchmark_prints_every_run(command, tiny_path, monkeypatch):
    runs = [TimedRun("default", 2), TimedRun("paper preset", 1, "paper", steps=2)]
    monkeypatch.setattr("scndb_training.evaluation.benchmark.plan_runs", lambda *_: runs)
    code, table, _ = command(main, "benchmark", "--model", tiny_path, "--size", 64)
    assert code == 0
    assert [line.split(" | ")[:2] for line in table.splitlines()[-2:]] == [
        ["| default", "2"],
        ["| paper preset", "1"],
    ]


@pytest.mark.parametrize("variant", ["channels first", "half precision"])
def test_a_variant_computes_the_same_image(tiny_path, variant):
    plain, other = (
        measure(TimedRun("", 1, variant=v), 64, tiny_path, "cpu") for v in ("", variant)
    )
    assert other[2] == pytest.approx(plain[2], abs=0.05)
