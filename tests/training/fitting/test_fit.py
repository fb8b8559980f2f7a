import csv
import errno
import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace
from unittest.mock import ANY

import h5py
import numpy as np
import pytest
import torch
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series

from napari_scndb import load_model, open_volumes, reconstruct
from napari_scndb.io.atomic import DRAFT_PREFIX
from napari_scndb.methods.packaged import PACKAGED
from scndb_training.cli import main
from scndb_training.data.corpus import SPLITS, read_corpus
from scndb_training.data.slices import batches_of
from scndb_training.fitting.module import BridgeTraining
from scndb_training.fitting.nested_loss import nested_weight
from scndb_training.recipes import presets as recipes

BRIDGE = """
steps = 6
save_every = 2
warmup_steps = 0
batch_pixels = 3000
[architecture]
n_stages = 1
widths = [4, 4]
"""
PAPER = BRIDGE.replace("n_stages = 1", "return_widths = [4]")
RECIPE = BRIDGE + "n_raw_stages = 1\nraw_widths = [4, 4]"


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
    def run(name, *options, text=None):
        if text is not None:
            (tmp_path / "recipe.toml").write_text(text)
        recipe = ["--recipe", tmp_path / "recipe.toml", "--device", "cpu"]
        return command(main, "fit", data, "-o", tmp_path / name, *recipe, *options)

    return run


def weights(folder):
    return load_model(folder / "model.safetensors").networks.state_dict()


@pytest.mark.parametrize(
    ("preset", "text", "guide", "steps"),
    [("default", RECIPE, "mask", 4), ("paper", PAPER, "none", 20)],
    ids=["default", "paper"],
)
def test_a_trained_checkpoint_reconstructs(fit, tmp_path, volume, preset, text, guide, steps):
    assert fit("run", "--preset", preset, text=text)[0] == 0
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
    assert "other architecture" in fit("parts", "--preset", "paper", text=PAPER)[2][-1]


def test_a_run_keeps_its_recipe_and_start_when_a_release_changes_them(
    fit, cascade, cascade_path, tiny_path, tmp_path, monkeypatch
):
    monkeypatch.setitem(PACKAGED, "default", cascade_path)
    assert fit("run", "--init", "default", "--steps", 1)[0] == 0
    monkeypatch.setitem(PACKAGED, "default", tiny_path)
    monkeypatch.setitem(recipes._BASES, "default", replace(recipes._BASES["default"], l2_share=0.1))
    code, _, lines = fit("run", "--init", "default", "--steps", 2)
    assert (code, "resuming at step 1" in lines[0]) == (0, True)
    training = load_model(tmp_path / "run/model.safetensors").card.training
    assert training["recipe"]["l2_share"] != 0.1
    assert training["started_from"]["sha256"] == cascade.sha256
    assert "other initial weights" in fit("run", "--init", tiny_path)[2][-1]


def test_a_run_resumes_on_the_same_scans_only(fit, data):
    assert fit("run", "--steps", 1)[0] == 0
    with h5py.File(data / "b.h5", "r+") as file:
        file["kspace"][0] *= 1j
    code, _, (line,) = fit("run")
    assert (code, "other scans" in line) == (1, True)


def test_sigterm_saves_the_step_and_is_no_success(fit, tmp_path, monkeypatch):
    step = BridgeTraining.training_step

    def last_step(module, batch, index):
        signal.raise_signal(signal.SIGTERM)
        return step(module, batch, index)

    monkeypatch.setattr(BridgeTraining, "training_step", last_step)
    assert fit("run")[::2] == (143, [ANY, "stopped at step 1; the same command resumes"])
    assert "resuming at step 1" in fit("run")[2][0]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_is_one_line(fit, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", refuse)
    code, _, lines = fit("run")
    assert (code, lines[1:]) == (1, ["error: [Errno 28] No space left on device"])


def test_spawned_workers_can_receive_the_batches(data):
    recipe = recipes.load_recipe("default", {"batch_pixels": 20_000})
    batches = batches_of(read_corpus(data, SPLITS, print), recipe)
    received = pickle.loads(pickle.dumps(batches))
    for ours, theirs in zip(batches.slices, received.slices, strict=True):
        np.testing.assert_array_equal(ours.load(), theirs.load())
    torch.testing.assert_close(batches[0]["coil_images"], received[0]["coil_images"])


def test_a_fractional_acceleration_trains_as_such(data):
    changes = {"accelerations": [2.5], "masks": ["equispaced_fraction"], "augment": False}
    recipe = recipes.load_recipe("bridge", changes | {"guides": ["mask"]})
    lines = batches_of(read_corpus(data, SPLITS, print), recipe)[0]["mask"]
    assert len(lines) / lines.sum() == pytest.approx(2.5, abs=0.15)


def test_the_nested_terms_may_never_start():
    recipe = recipes.load_recipe("bridge", {"nested_start": 1})
    assert [nested_weight(recipe, progress) for progress in (0.5, 1)] == [0, 0]


def test_a_killed_process_resumes_where_it_stopped(fit, data, tmp_path):
    options = ["--recipe", tmp_path / "recipe.toml", "--device", "cpu", "--steps", "5000"]
    program = [sys.executable, "-c", "from scndb_training.cli import main; main()"]
    resume = tmp_path / "run/resume.ckpt"
    with subprocess.Popen([*program, "fit", data, "-o", resume.parent, *options]) as process:
        while not resume.exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    done = torch.load(resume, weights_only=True)["global_step"]
    draft = resume.with_name(f"{DRAFT_PREFIX}killed")
    draft.mkdir()
    (draft / "model.safetensors").touch()
    code, _, lines = fit("run", "--steps", done + 1)
    assert not list(resume.parent.glob(".*"))
    assert (code, f"resuming at step {done}" in lines[0]) == (0, True)
    assert load_model(tmp_path / "run/model.safetensors").card.training["step"] == done + 1


def test_a_run_ends_with_its_cpu_minutes(fit, tmp_path):
    (tmp_path / "recipe.toml").write_text("cpu_minutes = 1e-9" + RECIPE)
    assert fit("run")[0] == 0
    assert load_model(tmp_path / "run/model.safetensors").card.training["step"] == 1
    assert "already had its" in fit("run")[2][0]


def test_fine_tuning_starts_from_the_checkpoint(fit, tiny, tiny_path, tmp_path):
    code, _, lines = fit("run", "--init", tiny_path, text="nested_share = 0.5" + BRIDGE)
    tuned = load_model(tmp_path / "run/model.safetensors")
    assert (code, tuned.card.training["started_from"]["sha256"]) == (0, tiny.sha256)
    torch.testing.assert_close(
        tuned.networks.state_dict(), tiny.networks.state_dict(), rtol=0, atol=0.02
    )
    assert lines[-3].startswith("before fine-tuning: val PSNR")
    assert lines[-2].startswith("after fine-tuning: val PSNR")
    assert f"raw {tuned.card.scores['val_gain_db']['raw']:+.2f}" in lines[-2]
    assert tuned.card.training["step"] == 6


@pytest.mark.parametrize("has_val", [True, False])
def test_fine_tuning_never_keeps_worse_weights(fit, data, cascade, cascade_path, tmp_path, has_val):
    if not has_val:
        (data / "manifest.csv").write_text("file\na.nii.gz")
    for steps in (1, 2):
        text = "learning_rate = 1.0" + RECIPE
        code, _, lines = fit("run", "--init", cascade_path, "--steps", steps, text=text)
        assert (code, "holds those" in lines[-2]) == (0, True)
    torch.testing.assert_close(
        weights(tmp_path / "run"), cascade.networks.state_dict(), rtol=0, atol=0
    )
    assert load_model(tmp_path / "run/model.safetensors").card.masks == cascade.card.masks


@pytest.mark.parametrize(("setting", "kind"), [("true", torch.bfloat16), ("false", torch.float32)])
def test_mixed_precision(fit, monkeypatch, setting, kind):
    step, seen = BridgeTraining.training_step, set()

    def watched_step(module, batch, index):
        seen.add((torch.ones(1, 1) @ torch.ones(1, 1)).dtype)
        return step(module, batch, index)

    monkeypatch.setattr(BridgeTraining, "training_step", watched_step)
    text = f"mixed_precision = {setting}" + PAPER
    assert (fit("run", "--preset", "paper", "--steps", 1, text=text)[0], seen) == (0, {kind})


def test_the_packaged_paper_model_trains_on_in_both_networks(
    fit, paper_path, tmp_path, monkeypatch
):
    monkeypatch.setitem(PACKAGED, "paper", paper_path)
    assert fit("run", "--init", "paper", "--steps", 1, text="batch_pixels = 3000")[0] == 0
    recipe = load_model(tmp_path / "run/model.safetensors").card.training["recipe"]
    assert (recipe["nested_share"], recipe["nested_weight"], recipe["nested_noise"]) == (1, 1, 1.2)
    trained = torch.load(tmp_path / "run/resume.ckpt", weights_only=True)["state_dict"]
    for name, before in load_model("paper").networks.state_dict().items():
        assert ".output." not in name or not torch.equal(trained[f"networks.{name}"], before)


def test_a_denoiser_starts_from_a_cascade_resumes_and_is_used(fit, cascade_path, volume, tmp_path):
    text, options = "batch_pixels = 3000\n[architecture]\nwidths = [8, 8]", ["--init", cascade_path]
    assert fit("run", "--preset", "denoiser", *options, "--steps", 1, text=text)[0] == 0
    code, _, lines = fit("run", "--preset", "denoiser", *options, "--steps", 2)
    assert (code, "resuming at step 1" in lines[0]) == (0, True)
    file = tmp_path / "run/model.safetensors"
    result = reconstruct(volume, model=cascade_path, steps=1, denoise=1, denoiser=file)
    assert result.settings.denoiser_sha256 == load_model(file).sha256
    assert not np.array_equal(result.image, result.with_denoise(0).image)


WATCHED_FIT = """
import os, torch
from scndb_training.cli import main
from scndb_training.fitting.module import BridgeTraining

seeds = []
BridgeTraining.on_train_batch_start = lambda module, batch, index: seeds.append(batch["seed"])
BridgeTraining.on_train_end = lambda module: torch.save(
    (seeds, module.networks.state_dict()), f"process-{module.global_rank}.pt"
)
main()
"""


def test_two_processes_train_one_model_also_in_a_one_task_slurm_job(data, tmp_path):
    (tmp_path / "train.py").write_text(WATCHED_FIT)
    options = ["--recipe", "recipe.toml", "--device", "cpu", "--devices", "2"]
    slurm = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0"}
    command = [sys.executable, "train.py", "fit", data, "-o", "run", *options]
    subprocess.run(command, cwd=tmp_path, env=os.environ | slurm, check=True)
    (ours, first), (theirs, second) = (torch.load(tmp_path / f"process-{n}.pt") for n in (0, 1))
    assert len({*ours, *theirs}) == 12
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert load_model(tmp_path / "run/model.safetensors").card.training["step"] == 6


def test_a_slurm_job_with_other_tasks_is_refused(fit, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "3")
    code, _, (line,) = fit("run", "--devices", 2)
    assert (code, "--ntasks-per-node=2" in line) == (1, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stpes = 3", "unknown setting 'stpes'"),
        ('steps = "3"', "steps must be like"),
        ("strip_heights = [32.5]", "holds 32.5"),
        ("steps =", "TOML"),
        ("nested_share = 0.5", "use the preset 'bridge'"),
        ("mixed_precision = true", "use the preset 'bridge'"),
        ("end_time_share = 0.5", "use the preset 'bridge'"),
        ("[architecture]\npatch = 1", "use the preset 'bridge'"),
        ('preset = "bridge"\nwalk_steps = [1]', "use the preset 'default'"),
    ],
)
def test_bad_recipes(fit, tmp_path, text, cause):
    code, _, (line,) = fit("run", text=text)
    assert (code, (tmp_path / "run").exists()) == (1, False)
    assert cause in line


def test_a_preset_of_one_kind_does_not_tune_the_other(fit, cascade_path):
    code, _, (line,) = fit("run", "--preset", "paper", "--init", cascade_path)
    assert (code, "trains the nested kind" in line) == (1, True)


def test_evaluation_takes_the_users_path(command, data, tiny, tiny_path, tmp_path):
    options = ["--model", tiny_path, "--split", "all", "--guide", "mask,raw", "--acceleration", 4]
    code, table, _ = command(main, "evaluate", data, "-o", tmp_path / "scores.csv", *options)
    with (tmp_path / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (code, len(rows), len({row["seed"] for row in rows})) == (0, 8, 4)
    assert any("real k-space" in line and "| raw |" in line for line in table.splitlines())
    row = next(row for row in rows if (row["file"], row["guide"]) == ("b.h5", "mask"))
    result = reconstruct(
        open_volumes(data / row["file"])[0], model=tiny, guide="mask", seed=int(row["seed"])
    )
    assert float(row["psnr"]) == result.metrics.reconstruction.psnr
