import numpy as np
import pytest
import torch
from builders import phantom

from napari_scndb import Mask, Volume
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.detection.proof import Signs
from napari_scndb.physics.fourier import keep_lines
from napari_scndb.physics.simulate import sensitivities, unit_axis
from scndb_training.data.noisy_batches import NoisyBatches
from scndb_training.data.slices import VolumeSlice
from scndb_training.data.stored_images import grappa_images, sense_image
from scndb_training.fitting import proof
from scndb_training.recipes.presets import load_recipe

IMAGE = torch.from_numpy(phantom((1, 64, 96)))[None]
MAPS = torch.from_numpy(sensitivities(unit_axis(64), unit_axis(96), np.random.default_rng(0)))[None]


@pytest.mark.parametrize("rate", [1, 2, 3, 4])
def test_sense_is_exact_with_true_maps_and_no_noise(rate):
    unfolded = sense_image((MAPS * IMAGE).cdouble(), MAPS.cdouble(), rate, 0.0)
    torch.testing.assert_close(unfolded.abs().float(), IMAGE, atol=0.01, rtol=0)


@pytest.mark.parametrize("n_rows", [32, 64])
def test_grappa_removes_most_of_the_aliasing(n_rows):
    coils, lines = (MAPS * IMAGE)[:, :, :n_rows], Mask("regular", 3).lines(96)
    errors = [
        coil_power(images - coils).sum().sqrt()
        for images in (grappa_images(coils, lines, 1e-3), keep_lines(coils, torch.tensor(lines)))
    ]
    assert errors[0] < 0.3 * errors[1]


def test_noisy_batches_depend_on_their_number_alone():
    slices = [VolumeSlice(Volume.from_array(phantom(s)), 0) for s in [(1, 70, 100), (1, 20, 37)]]
    recipe = load_recipe("denoiser", {"batch_pixels": 3000})
    one, two = (NoisyBatches(slices, recipe, np.ones(2)) for _ in range(2))
    batches = [one[index] for index in reversed(range(30))]
    assert torch.equal(batches[-1]["stored"], two[0]["stored"])
    errors = [(batch["stored"] - batch["target"]).std().item() for batch in batches]
    assert min(errors) > 0 and 0.005 < np.median(errors) < 0.1 and max(errors) < 1


def test_the_judgement_learns_its_examples(monkeypatch):
    monkeypatch.setattr(proof, "_STEPS", 100)
    volumes = [Volume.from_array(phantom((2, 64, 96)))]
    seeds = range(proof.N_SCANS - 6, proof.N_SCANS + 1)
    measures, verdicts, is_phase = proof.labelled_signs(volumes, seeds)
    weights = proof.fitted(measures, verdicts, is_phase)
    monkeypatch.setattr("napari_scndb.physics.detection.proof._weights", lambda: weights)
    judged = np.array([Signs(None, own).log_odds(0).argmax() for own in measures])
    assert 0.2 < np.mean(verdicts > 0) < 0.5
    assert np.mean((judged > 0) == (verdicts > 0)) > 0.9
