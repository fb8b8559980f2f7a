"""Images as a clinic stores them, and the noise of any result."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from builders import write_nifti

from napari_scndb import (
    InputError,
    Mask,
    Volume,
    acquire,
    open_sample,
    reconstruct,
    reconstruct_all,
    save,
)
from napari_scndb.data.noise import DEFAULT_DENOISE
from napari_scndb.data.options import Options
from napari_scndb.methods.packaged import PACKAGED_DENOISER
from napari_scndb.pipeline.run import Run
from scndb_training.data.stored_images import clinic_image


@pytest.fixture(scope="module")
def brain():
    return Volume.from_array(open_sample().image[12, 32:224:2, ::2])


@pytest.fixture(scope="module")
def stored(brain):
    return Volume.from_array(clinic_image(brain, 3, 0.04, seed=0)).as_undersampled()


def test_grappas_image_is_denoised_by_default_and_never_taken_for_zero_filled(
    cascade, brain, stored
):
    result = reconstruct(stored, model=cascade, reference=brain)
    assert (result.settings.denoise, result.settings.found_lines) == (DEFAULT_DENOISE, None)
    before, after = result.metrics.zero_filled, result.metrics.reconstruction
    assert after.tissue_psnr > before.tissue_psnr + 2.6
    is_covered = np.abs(result.image - brain.image) <= result.error_bound
    assert 0.88 < is_covered[0][result.body(0)].mean() < 0.97
    np.testing.assert_array_equal(reconstruct(stored, model=cascade, denoise=0).image, stored.image)


def test_a_simulated_scan_keeps_its_noise_unless_asked(cascade, volume):
    plain, denoised = (reconstruct(volume, model=cascade, steps=1, denoise=d) for d in (None, 0.5))
    assert (plain.settings.denoise, plain.settings.denoiser_sha256, plain.noise) == (0, None, {})
    assert not np.array_equal(plain.image, denoised.image)
    assert plain.settings.identity() != denoised.settings.identity()
    np.testing.assert_array_equal(plain.error_bound, denoised.error_bound)


def test_another_strength_needs_no_network_and_equals_a_fresh_run(cascade, volume):
    options = Options(model=cascade, steps=1, samples=2)
    run = Run(volume, options)
    run.estimates_noise = True
    untouched = run.complete(indices=[0]).image[0].copy()
    run.result = run.result.with_denoise(0.6)
    changed, fresh = run.complete(), Run(volume, replace(options, denoise=0.6)).complete()
    for name in ("image", "spread", "error_bound"):
        np.testing.assert_array_equal(getattr(changed, name), getattr(fresh, name))
    assert (changed.settings, changed.metrics) == (fresh.settings, fresh.metrics)
    np.testing.assert_array_equal(changed.with_denoise(0).image[0], untouched)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"denoise": 1.5}, "from 0 to 1"),
        ({"denoise": float("nan")}, "from 0 to 1"),
        ({"denoise": 1, "method": "zero-filled"}, "takes no denoise"),
        ({"denoise": 1, "denoiser": "paper"}, "is no denoiser"),
        ({"model": PACKAGED_DENOISER}, "give it as the denoiser"),
    ],
)
def test_bad_settings(volume, settings, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct(volume, **settings)


def test_a_zero_filled_image_is_restored_as_it_is_unless_a_mask_is_asked_for(
    scndb, cascade_path, brain, tmp_path
):
    aliased = acquire(brain, Mask()).zero_filled(0)[None]
    scan = write_nifti(tmp_path / "scan.nii", aliased)
    common = ["reconstruct", scan, "--model", cascade_path, "--steps", 1, "--json", "-o"]
    taken = json.loads(scndb(*common, tmp_path / "a.nii")[1])
    assert (taken["settings"]["source"], taken["metrics"]) == ("undersampled", None)
    again = json.loads(scndb(*common, tmp_path / "b.nii", "--acceleration", 4)[1])
    assert again["settings"]["source"] == "magnitude"
    assert any("looks aliased already" in warning for warning in again["warnings"])
    result = reconstruct(Volume.from_array(aliased), model=cascade_path, steps=1)
    assert result.settings.found_lines == tuple(taken["settings"]["found_lines"])
    (alike,) = reconstruct_all([Volume.from_array(aliased)], model=cascade_path, steps=1)
    assert alike.settings == result.settings


def test_a_users_denoiser_is_an_input_that_no_output_replaces(cascade, volume, tmp_path):
    own = shutil.copy(PACKAGED_DENOISER, tmp_path / "own.h5")
    result = reconstruct(volume, model=cascade, steps=1, denoise=1, denoiser=str(own))
    with pytest.raises(InputError, match="is or holds an input"):
        save(result, own, overwrite=True)
