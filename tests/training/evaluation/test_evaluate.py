import re
import shutil

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti
from PIL import Image

from napari_scndb import Mask, open_volumes, reconstruct
from napari_scndb.io.tables import read_table
from napari_scndb.methods.method import Step
from scndb_training.cli import main
from scndb_training.evaluation.summary import margin_table

needs_bart = pytest.mark.skipif(not shutil.which("bart"), reason="needs the program bart")


@pytest.fixture
def evaluate(command, tmp_path):
    def run(data, *options):
        rate = ["--acceleration", 4] * ("--protocol" not in options)
        output = ["-o", tmp_path / "scores.csv", "--split", "all", *rate]
        return command(main, "evaluate", data, *output, *options)

    return run


def test_models_share_masks_and_skip_guides_they_lack(
    evaluate, scan_file, tiny_path, site_model_path, tmp_path
):
    models = ["--model", tiny_path, "--model", site_model_path, "--guide", "mask,raw"]
    figures = ["--figure", tmp_path / "a.png", "--time-figure", tmp_path / "b.png"]
    code, tables, _ = evaluate(scan_file, *models, *figures, "--noise", 0.01)
    rows = read_table(tmp_path / "scores.csv", "file")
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
        (["--steps", "1.5"], "with no fraction"),
        (["--protocol", "R2+4x"], "is no protocol"),
        (["--protocol", "R2", "--mask", "random"], "give one of the two"),
        (["--files", "*.h5"], "is named like"),
        (["-p", "ridge=1"], "none of these methods has"),
        (["--figure", "a.docx"], "ends in .png"),
    ],
)
def test_bad_options_write_nothing(evaluate, scan_file, tmp_path, options, cause):
    code, _, (line,) = evaluate(scan_file, *options)
    assert (code, cause in line, (tmp_path / "scores.csv").exists()) == (1, True, False)


def test_each_file_has_its_rival_at_its_best_under_each_protocol(evaluate, tiny_path, tmp_path):
    path = write_h5(tmp_path / "raw.h5", kspace=coil_kspace((1, 4, 48, 64)))
    rival = ["--method", "grappa", "-p", "regularisation=100,0.1", "--best", "--by-file"]
    masks = ["--protocol", "R2,3x,PF6/8,R2+PR1/2", "--figure", tmp_path / "a.png"]
    code, tables, _ = evaluate(path, "--model", tiny_path, *rival, *masks)
    rows = read_table(tmp_path / "scores.csv", "file")
    assert (code, len(rows), {row["guide"] for row in rows}) == (0, 12, {"raw"})
    volume, cells = open_volumes(path)[0], []
    for mask in (
        Mask("regular", 2),
        Mask(acceleration=3),
        Mask("regular", 1, partial_fourier=0.75),
        Mask("regular", 2, phase_resolution=0.5),
    ):
        runs = [reconstruct(volume, mask, method="grappa", regularisation=r) for r in (100, 0.1)]
        best = max((run.metrics.reconstruction for run in runs), key=lambda s: s.tissue_psnr)
        cells.append(f"{best.tissue_psnr:.1f} / {best.tissue_ssim:.3f}")
    assert (
        f"| raw.h5 | real k-space | GRAPPA, best of 2 | raw | 1 | {' | '.join(cells)} |" in tables
    )
    assert Image.open(tmp_path / "a.png").width > 5 * 220  # the reference and all four masks


def test_scans_whose_default_steps_differ_share_their_mean(evaluate, quick_path, tmp_path):
    (tmp_path / "scans").mkdir()
    for name, n_coils in (("array", 4), ("single", 1)):
        write_h5(tmp_path / f"scans/{name}.h5", kspace=coil_kspace((1, n_coils, 48, 64)))
    options = ["--model", quick_path, "--protocol", "R2", "--guide", "raw", "--split", "all"]
    code, tables, _ = evaluate(tmp_path / "scans", *options)
    rows = read_table(tmp_path / "scores.csv", "file")
    assert (code, sorted(row["steps"] for row in rows)) == (0, ["2", "4"])
    (line,) = tables.splitlines()[2:]
    assert "| raw | 2 or 4 |" in line


def test_the_figure_gives_default_steps_one_row_under_all_masks(evaluate, quick_path, tmp_path):
    path = write_h5(tmp_path / "raw.h5", kspace=coil_kspace((1, 4, 48, 64)))
    options = [path, "--model", quick_path, "--protocol", "R2,8x", "--guide", "raw", "--overwrite"]
    for name, steps in (("default.png", []), ("four.png", ["--steps", 4])):
        assert evaluate(*options, *steps, "--figure", tmp_path / name)[0] == 0
    assert Image.open(tmp_path / "default.png").size == Image.open(tmp_path / "four.png").size


def test_a_rival_that_needs_coils_shares_its_data_with_the_model(evaluate, scan_file, tiny_path):
    code, tables, _ = evaluate(scan_file, "--model", tiny_path, "--method", "grappa")
    assert code == 0
    assert re.search(r"\| coils\+noise .* GRAPPA [\d.]+, raw \| raw \| 1 of 1", tables)


@pytest.mark.parametrize(("share", "cell"), [(0.6, "100% / 1.00"), (0.4, "0% / 1.00")])
def test_an_error_bound_is_scored(evaluate, scan_file, tiny, tiny_path, monkeypatch, share, cell):
    planes = iter(phantom())

    def restore(*_, **__):
        truth = next(planes)[None]
        yield Step(1, truth, 1.5 * truth, share * truth)

    monkeypatch.setattr(type(tiny), "restore", restore)
    _, tables, _ = evaluate(scan_file, "--model", tiny_path, "--by-file")
    assert tables.endswith(f"| tiny | mask | 1 | {cell} |\n")


def test_wilcoxon_counts_subjects_and_not_volumes():
    def rows(subjects):
        same = {"data": "coils", "sampling": "random 4×", "anatomy": "brain"}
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
        tmp_path,
        "--model",
        tiny_path,
        "--method",
        "bart",
        "-p",
        "wavelet_weight=0.003",
        "--guide",
        "raw",
    )
    assert (code, "| 1 of 2 |" in tables) == (0, True)
    assert any("narrow.nii" in line and "cannot calibrate" in line for line in lines)


def test_2d_masks_are_scored_by_those_that_take_them(evaluate, cascade_path, tiny_path, tmp_path):
    scan = write_h5(tmp_path / "raw.h5", kspace=coil_kspace((1, 4, 48, 64)))
    models = ["--model", cascade_path, "--model", tiny_path, "--method", "grappa", "--steps", 1]
    code, _, notes = evaluate(scan, *models, "--protocol", "R2,C1x3,P4")
    masks = [(row["model"][:6], row["mask"]) for row in read_table(tmp_path / "scores.csv", "file")]
    assert code == 0 and any("only a lattice" in note for note in notes)
    assert [mask for name, mask in masks if name == "GRAPPA"] == ["regular", "caipirinha"]
    assert [mask for _, mask in masks].count("poisson") == 1
