import numpy as np
import pytest
from builders import phantom
from scipy import ndimage
from skimage.metrics import structural_similarity

from napari_scndb.data.metrics import local_ssim, score


@pytest.fixture
def pair():
    rng = np.random.RandomState(0)
    truth = rng.rand(3, 16, 16) * np.array([1, 0.5, 0.25])[:, None, None]
    return truth, truth + 0.05 * rng.randn(3, 16, 16)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_matches_fastmri_at_any_scale(pair, scale):
    scores = score(pair[0] * scale, pair[1] * scale)
    expected = pytest.approx((26.4425461, 0.92205985, 0.0157774911))
    assert (scores.psnr, scores.ssim, scores.nmse) == expected


@pytest.mark.parametrize("shape", [(7, 7), (32, 9), (33, 40), (101, 64)])
@pytest.mark.parametrize("noise", [0, 1e-4, 0.05, 30])
def test_ssim_is_scikit_image_s_at_every_pixel(shape, noise):
    rng = np.random.default_rng(0)
    truth = (rng.random(shape) > 0.3).cumsum(axis=0) / shape[0]
    truth[:, :5] = 1
    image = truth + noise * rng.normal(size=shape)
    mean, expected = structural_similarity(truth, image, data_range=1, full=True)
    np.testing.assert_allclose(local_ssim(truth, image), expected, rtol=0, atol=1e-9)
    assert score(truth, image).ssim == pytest.approx(mean, abs=1e-9)


def test_a_slice_scores_like_a_one_slice_volume(pair):
    assert score(pair[0][0], pair[1][0]) == score(pair[0][:1], pair[1][:1])


def test_undefined_scores_are_none(pair):
    assert score(np.zeros((8, 8)), np.ones((8, 8))) is None
    assert score(pair[0], pair[0]).psnr is None
    assert score(pair[0][:, :6], pair[1][:, :6]).ssim is None


def test_tissue_scores_follow_their_definition_and_ignore_the_air():
    truth = phantom()
    truth[0], truth[1, 20:32, 26:38] = truth[0] / 100, 0
    blurred = ndimage.gaussian_filter(truth, (0, 2, 2)) > 0.15 * np.percentile(truth, 99)
    body = np.array([ndimage.binary_fill_holes(plane) for plane in blurred])
    assert (body[0].any(), blurred[1, 26, 32], body[1, 26, 32]) == (False, False, True)
    image = truth + np.random.default_rng(0).normal(size=truth.shape) * [[[9]], [[1]], [[3]]]
    peak, scores = float(truth.max()), score(truth, image)
    psnr = 10 * np.log10(peak**2 / np.mean((image - truth)[body] ** 2))
    maps = [
        structural_similarity(*planes, data_range=peak, full=True)[1]
        for planes in zip(truth.astype(float), image, strict=True)
    ]
    assert (scores.tissue_psnr, scores.tissue_ssim) == pytest.approx(
        (psnr, np.array(maps)[body].mean())
    )
    assert score(truth, image + 50 * ~body).tissue_psnr == scores.tissue_psnr
