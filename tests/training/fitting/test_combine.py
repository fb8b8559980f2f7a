from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import TINY_CASCADE

from napari_scndb import Mask, load_model, reconstruct
from napari_scndb.methods.card import ModelCard
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.checkpoints import save_model
from scndb_training.cli import main


@pytest.fixture
def raw_path(tmp_path):
    torch.manual_seed(1)
    changes = {"widths": (4, 4), "raw_widths": (4, 8), "well_posed_steps": 2}
    networks = CascadeNetworks(replace(TINY_CASCADE, **changes))
    card = ModelCard(
        "raw",
        ["random", "magic", "poisson"],
        [2, 4],
        ["raw"],
        {"credits": ["B"]},
        {"x": 1},
        {"step": 7},
    )
    save_model(networks, card, tmp_path / "raw.safetensors")
    return tmp_path / "raw.safetensors"


@pytest.mark.parametrize(("options", "steps"), [([], 2), (["--default-raw-steps", 3], 3)])
def test_named_steps_hold_for_well_posed_scans_too(
    command, cascade_path, raw_path, volume, tmp_path, options, steps
):
    both = tmp_path / "both.safetensors"
    assert command(main, "combine", cascade_path, raw_path, "-o", both, *options)[0] == 0
    result = reconstruct(volume, Mask("regular", 2), model=both, simulation="coils+noise")
    assert result.settings.steps == steps


def test_each_guide_draws_what_its_own_run_drew(command, cascade, raw_path, volume, tmp_path):
    options = ["-o", tmp_path / "both.safetensors", "--name", "both", "--default-raw-steps", 3]
    assert command(main, "combine", cascade.path, raw_path, *options)[0] == 0
    both, raw = load_model(tmp_path / "both.safetensors"), load_model(raw_path)
    for guide, part, steps in [("mask", cascade, 4), ("raw", raw, 3)]:
        ours = reconstruct(volume, model=both, guide=guide, simulation="coils+noise")
        theirs = reconstruct(volume, model=part, guide=guide, simulation="coils+noise", steps=steps)
        np.testing.assert_array_equal(ours.image, theirs.image)
    card = both.card
    assert (card.name, card.guides) == ("both", ["none", "mask", "raw"])
    assert (card.masks, card.accelerations) == (["random", "poisson"], [4])
    assert card.data["credits"] == ["B"]
    assert card.training["raw"] == {"sha256": raw.sha256, "step": 7}
    assert card.scores["raw"] == {"x": 1}


def test_what_cannot_be_combined(command, cascade_path, tiny_path, raw_path, tmp_path):
    output = ["-o", tmp_path / "both.safetensors"]
    for arguments, cause in [
        ([raw_path, cascade_path, *output], "not trained with the guide mask or none"),
        ([tiny_path, raw_path, *output], "of the bridge kind"),
        ([cascade_path, raw_path, *output, "--default-steps", 21], "at most 20 steps"),
        ([cascade_path, raw_path, "-o", raw_path, "--overwrite"], "is or holds an input"),
    ]:
        code, _, (line,) = command(main, "combine", *arguments)
        assert (code, cause in line) == (1, True), line


def test_half_the_size_gives_nearly_the_same_image(command, cascade, raw_path, volume, tmp_path):
    files = tmp_path / "whole.safetensors", tmp_path / "half.safetensors"
    for file, options in zip(files, ([], ["--half"]), strict=True):
        assert command(main, "combine", cascade.path, raw_path, "-o", file, *options)[0] == 0
    whole, half = (reconstruct(volume, model=file).image for file in files)
    assert files[1].stat().st_size < 0.6 * files[0].stat().st_size
    np.testing.assert_allclose(half, whole, atol=2e-3 * whole.max())


def test_each_cascade_keeps_its_own_history_alone(command, cascade, raw_path, tmp_path):
    once, twice = tmp_path / "once.safetensors", tmp_path / "twice.safetensors"
    assert command(main, "combine", cascade.path, raw_path, "-o", once)[0] == 0
    assert command(main, "combine", once, once, "-o", twice)[0] == 0
    before, after = load_model(once), load_model(twice)
    assert after.card.training == {
        part: {"sha256": before.sha256, part: before.card.training[part]}
        for part in ("image", "raw")
    }
