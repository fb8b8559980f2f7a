"""An image that is all there is: its sampling is found or named, and its result is judged."""

import h5py
import nibabel
import numpy as np
import pytest
from builders import write_nifti

from napari_scndb import Mask, Volume, acquire, open_sample, reconstruct
from napari_scndb.data.trust import BEYOND_TRUST, is_beyond_trust, slice_trust
from napari_scndb.methods.cascade.model import CascadeModel


@pytest.fixture(scope="module")
def brain():
    return Volume.from_array(open_sample().image[12, ::2, ::2])


@pytest.fixture
def given(monkeypatch):
    """The guide and the mask that reach the network."""
    calls, restore = [], CascadeModel.restore

    def spy(model, acquisitions, **settings):
        calls.append((acquisitions[0].guide, acquisitions[0].mask))
        return restore(model, acquisitions, **settings)

    monkeypatch.setattr(CascadeModel, "restore", spy)
    return calls


def as_acquired(volume, mask, axis="last"):
    image = acquire(volume, mask, phase_axis=axis).zero_filled(0)
    return Volume.from_array(image).as_undersampled()


@pytest.mark.parametrize("axis", ["last", "first"])
def test_the_lines_and_their_axis_are_found_told_used_and_recorded(cascade, brain, given, axis):
    mask = Mask("regular", 2)
    result = reconstruct(as_acquired(brain, mask, axis), model=cascade)
    assert result.settings.phase_axis == axis
    assert "from the image alone" in result.warnings[0] and "2×" in result.warnings[0]
    assert given[0][1].sum() == pytest.approx(mask.lines(128).sum(), abs=6)
    assert result.settings.found_lines == tuple(np.flatnonzero(given[0][1]))


def test_a_clean_image_is_left_alone_unless_its_mask_is_named(cascade, brain, given):
    clean = brain.as_undersampled()
    np.testing.assert_array_equal(reconstruct(clean, model=cascade, denoise=0).image, brain.image)
    assert not given
    named = reconstruct(clean, Mask("regular", 1, phase_resolution=0.9), model=cascade)
    np.testing.assert_array_equal(named.zero_filled, brain.image)
    assert given[0][1].sum() == 115


def test_the_wrong_axis_is_named(cascade, brain):
    result = reconstruct(as_acquired(brain, Mask(), "first"), model=cascade, phase_axis="last")
    assert "other phase axis" in result.warnings[0]


def test_the_guide_none_never_sees_the_true_mask(cascade, brain, given):
    reconstruct(brain, Mask("random", 4), model=cascade, guide="none")
    assert given == [("none", None)]


@pytest.mark.parametrize(
    ("mask", "caution"),
    [
        (Mask(), None),
        (Mask("regular", 2), "not 2×"),
        (Mask("random"), "may not have"),
    ],
)
def test_the_paper_model_says_when_the_image_shows_another_mask(paper_path, brain, mask, caution):
    result = reconstruct(as_acquired(brain, mask), model=paper_path, steps=1)
    trained = [warning for warning in result.warnings if "trained" in warning]
    assert (caution in trained[-1]) if caution else not trained
    assert result.settings.found_lines is None


def test_trust_follows_the_bound_and_ignores_slices_of_noise(brain):
    image = brain.image[0]
    noise = np.random.default_rng(0).uniform(0, 0.02 * image.max(), image.shape)
    tight, loose = (slice_trust(image, fraction * image, 4) for fraction in (0.05, 0.5))
    assert not is_beyond_trust(
        [tight, slice_trust(noise, noise, 4), slice_trust(0 * image, image, 4)]
    )
    assert is_beyond_trust([tight, loose, loose])
    by_rate = [is_beyond_trust([slice_trust(image, 0.17 * image, rate)]) for rate in (2, 8)]
    assert by_rate == [False, True]


def test_an_image_that_is_only_denoised_is_trusted_as_at_a_rate_of_one(cascade, brain, monkeypatch):
    def spy(image, bound, rate):
        rates.append(rate)
        return slice_trust(image, bound, rate)

    rates = []
    monkeypatch.setattr("napari_scndb.data.result.slice_trust", spy)
    reconstruct(brain.as_undersampled(), model=cascade).with_denoise(0.5)
    simulated = reconstruct(brain, model=cascade)
    assert rates == [1, 1, simulated.true_acceleration]


@pytest.mark.parametrize(("fraction", "is_told"), [(1e-6, True), (1e6, False)])
def test_a_result_beyond_trust_says_so_everywhere(
    scndb, cascade_path, brain, tmp_path, monkeypatch, fraction, is_told
):
    monkeypatch.setattr("napari_scndb.data.trust.TRUSTED_FRACTION", fraction)
    scan = write_nifti(tmp_path / "scan.nii", brain.image)
    for name in ("out.nii", "out.h5"):
        code, out, lines = scndb(
            "reconstruct", scan, "-o", tmp_path / name, "--model", cascade_path
        )
        assert (code, any(BEYOND_TRUST in line for line in lines)) == (0, is_told)
        assert ("BEYOND TRUST" in out) == is_told
    assert (
        b"BEYOND TRUST" in nibabel.load(tmp_path / "out.nii").header["descrip"].item()
    ) == is_told
    with h5py.File(tmp_path / "out.h5") as file:
        assert (BEYOND_TRUST in file.attrs["scndb"]) == is_told
        assert file["error_bound"].shape == brain.shape
