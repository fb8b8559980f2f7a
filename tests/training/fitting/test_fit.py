import csv
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series

from napari_scndb import load_model, open_volumes, reconstruct
from scndb_training.cli import main
from scndb_training.fitting.module import BridgeTraining

RECIPE = """
steps = 6
save_every = 2
warmup_steps = 0
batch_pixels = 3000
nested_share = 0.5
[architecture]
n_stages = 1
widths = [4, 4]
"""


@pytest.fixture
def data(tmp_path):
    folder = write_series(tmp_path / "data/dicom", phantom()).parent
    write_nifti(folder / "a.nii.gz", phantom((2, 70, 80)))
    write_h5(folder / "b.h5", kspace=coil_kspace((2, 3, 40, 72)))
    write_h5(folder / "c.h5", kspace=coil_kspace((1, 1, 40, 64))[:, 0])
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return folder


@pytest.fixture
def fit(command, data, tmp_path):
    def run(name, *options):
        recipe = ["--recipe", tmp_path / "recipe.toml", "--device", "cpu"]
        return command(main, "fit", data, "-o", tmp_path / name, *recipe, *options)

    return run


def weights(folder):
    return load_model(folder / "model.safetensors").networks.state_dict()


@pytest.mark.parametrize(
    ("preset", "guide", "steps"), [("default", "mask", 1), ("paper", "none", 20)]
)
def test_a_trained_checkpoint_reconstructs(fit, tmp_path, volume, preset, guide, steps):
    assert fit("run", "--preset", preset)[0] == 0
    result = reconstruct(volume, model=load_model(tmp_path / "run/model.safetensors"))
    assert (result.settings.guide, result.settings.steps) == (guide, steps)
    assert np.abs(result.image - result.zero_filled).max() > 0
    assert list((tmp_path / "run/curves").glob("events.*"))


def test_an_interrupted_run_resumes_to_the_same_weights(fit, tmp_path, monkeypatch):
    fit("whole")
    step, seen = BridgeTraining.training_step, []

    def failing_step(module, batch, index):
        seen.append(module.global_step)
        if len(seen) == 6:
            raise RuntimeError("power cut")
        return step(module, batch, index)

    monkeypatch.setattr(BridgeTraining, "training_step", failing_step)
    assert fit("parts")[0] == 1
    assert fit("parts")[0] == 0
    assert seen == [0, 1, 2, 3, 4, 5, 4, 5]
    torch.testing.assert_close(
        weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=1e-6
    )
    assert "already done" in fit("parts")[2][0]
    assert "other seed" in fit("parts", "--seed", 1)[2][-1]


def test_a_killed_process_resumes_where_it_stopped(fit, data, tmp_path):
    options = ["--recipe", tmp_path / "recipe.toml", "--device", "cpu", "--steps", "5000"]
    program = [sys.executable, "-c", "from scndb_training.cli import main; main()"]
    resume = tmp_path / "run/resume.ckpt"
    with subprocess.Popen([*program, "fit", data, "-o", resume.parent, *options]) as process:
        while not resume.exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    done = torch.load(resume, weights_only=True)["global_step"]
    code, _, lines = fit("run", "--steps", done + 1)
    assert (code, f"resuming at step {done}" in lines[0]) == (0, True)
    assert load_model(tmp_path / "run/model.safetensors").card.training["step"] == done + 1


def test_a_run_ends_with_its_cpu_minutes(fit, tmp_path):
    (tmp_path / "recipe.toml").write_text("cpu_minutes = 1e-9" + RECIPE)
    assert fit("run")[0] == 0
    assert load_model(tmp_path / "run/model.safetensors").card.training["step"] == 1
    assert "already had its" in fit("run")[2][0]


def test_fine_tuning_starts_from_the_checkpoint(fit, tiny, tiny_path, tmp_path):
    assert fit("run", "--init", tiny_path, "--steps", 1)[0] == 0
    tuned = load_model(tmp_path / "run/model.safetensors")
    assert tuned.card.training["started_from"]["sha256"] == tiny.sha256
    torch.testing.assert_close(
        tuned.networks.state_dict(), tiny.networks.state_dict(), rtol=0, atol=0.02
    )


def test_mixed_precision(fit, tmp_path):
    (tmp_path / "recipe.toml").write_text("mixed_precision = true" + RECIPE)
    assert fit("mixed")[0] == 0
    assert weights(tmp_path / "mixed")["image.stages.0.output.weight"].any()


def test_two_processes_train_one_model(data, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("from scndb_training.cli import main\nmain()")
    options = ["--recipe", tmp_path / "recipe.toml", "--device", "cpu", "--devices", "2"]
    subprocess.run(
        [sys.executable, script, "fit", data, "-o", tmp_path / "run", *options], check=True
    )
    assert load_model(tmp_path / "run/model.safetensors").card.training["step"] == 6


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stpes = 3", "unknown setting 'stpes'"),
        ('steps = "3"', "steps must be like"),
        ("steps =", "TOML"),
    ],
)
def test_bad_recipes(fit, tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    code, _, (line,) = fit("run")
    assert (code, (tmp_path / "run").exists()) == (1, False)
    assert cause in line


def test_evaluation_takes_the_users_path(command, data, tiny, tiny_path, tmp_path):
    options = ["--model", tiny_path, "--split", "all", "--guide", "mask,raw", "--acceleration", 4]
    code, table, _ = command(main, "evaluate", data, "-o", tmp_path / "scores.csv", *options)
    with (tmp_path / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (code, len(rows), len({row["seed"] for row in rows})) == (0, 8, 4)
    assert "| real k-space | equispaced_fraction | raw | 4 |" in table
    row = rows[1]
    result = reconstruct(
        open_volumes(data / row["file"])[0], model=tiny, guide="mask", seed=int(row["seed"])
    )
    assert float(row["psnr"]) == result.metrics.reconstruction.psnr
