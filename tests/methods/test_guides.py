import numpy as np
import pytest
import torch
from builders import phantom

from napari_scndb import Mask
from napari_scndb.methods.cascade.aliased_waves import N_WAVES, AliasedWaves
from napari_scndb.methods.cascade.mask_guide import MaskGuide
from napari_scndb.methods.cascade.sensitivity_guide import SensitivityGuide
from napari_scndb.methods.released.guides import Evidence, reacquire, start_guide
from napari_scndb.physics.fourier import keep_lines, root_sum_of_squares
from napari_scndb.physics.simulate import sensitivities, unit_axis


def acquisition(guide, n_coils):
    truth = phantom((1, 96, 128))[0] / 100
    lines = Mask().lines(128)
    maps = sensitivities(unit_axis(96), unit_axis(128), np.random.default_rng(0), n_coils)
    measured = keep_lines(truth * maps, lines)
    images = (torch.from_numpy(a)[None, None] for a in (truth, root_sum_of_squares(measured)))
    return *images, Evidence(guide, torch.from_numpy(lines)[None], torch.from_numpy(measured)[None])


@pytest.mark.parametrize("n_coils", [1, 8])
def test_the_mask_guide_learns_phase_that_a_plain_model_cannot_explain(n_coils):
    truth, zero_filled, evidence = acquisition("mask", n_coils)
    guide = start_guide(evidence, zero_filled)
    residuals = [guide(truth)[0, 1].norm() for _ in range(5)]
    plain = np.abs(keep_lines(truth.numpy(), evidence.mask[0].numpy()))
    assert residuals[-1] < residuals[0]
    assert residuals[-1] < 0.75 * np.linalg.norm(plain - zero_filled.numpy())


def test_following_the_raw_guide_alone_removes_aliasing():
    truth, zero_filled, evidence = acquisition("raw", 8)
    guide, estimate = start_guide(evidence, zero_filled), zero_filled
    for _ in range(5):
        estimate = estimate + guide(estimate)[:, 2:3]
    assert (estimate - truth).norm() < 0.8 * (zero_filled - truth).norm()


def test_reacquiring_the_truth_gives_nearly_the_zero_filled_image():
    truth, zero_filled, evidence = acquisition("raw", 8)
    assert (reacquire(truth, evidence) - zero_filled).norm() < 0.5 * (truth - zero_filled).norm()


def misfit_of(guide, image):
    return [guide(image) for _ in range(4)][-1][0, 1].norm()


@pytest.mark.parametrize("n_coils", [1, 8])
def test_fitted_sensitivities_explain_the_true_image_and_not_a_wrong_one(n_coils):
    truth, zero_filled, evidence = acquisition("mask", n_coils)
    cracked = truth.clone()
    cracked[..., 40:56, 60:62] *= 0.5
    true, wrong = (
        misfit_of(SensitivityGuide(zero_filled, evidence.mask), image) for image in (truth, cracked)
    )
    assert true < 0.7 * wrong
    assert true < 0.3 * misfit_of(MaskGuide(zero_filled, evidence.mask), truth)


def test_the_sensitivity_guides_step_leads_towards_the_true_image():
    truth, zero_filled, evidence = acquisition("mask", 8)
    guide, estimate = SensitivityGuide(zero_filled, evidence.mask), truth.clone()
    estimate[..., 40:56, 60:62] *= 0.5
    before = (estimate - truth).norm()
    misfit_of(guide, truth)
    for _ in range(4):
        estimate = estimate + guide(estimate)[:, :1]
    assert (estimate - truth).norm() < 0.85 * before


def test_the_sensitivity_guide_takes_an_empty_image():
    empty = torch.zeros(1, 1, 3, 64)
    assert not SensitivityGuide(empty, torch.from_numpy(Mask().lines(64))[None])(empty).any()


@pytest.mark.parametrize("width", [2, 31, 64])
def test_shifted_spectra_alias_the_waves_as_the_mask_does(width):
    generator = torch.Generator().manual_seed(width)
    mask = torch.rand(2, width, generator=generator) < 0.6
    images, waves = torch.randn(2, 5, width, generator=generator), AliasedWaves(mask)
    expected = keep_lines(images[:, :, None] * waves.values, mask)
    torch.testing.assert_close(waves.forward(images), expected)
    back = torch.randn(2, 5, N_WAVES, width, dtype=torch.complex64, generator=generator)
    expected = (keep_lines(back, mask) * waves.values.conj()).sum(dim=2).real
    torch.testing.assert_close(waves.adjoint(back), expected)
