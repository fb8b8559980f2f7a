import numpy as np
import pytest

from napari_scndb.data.metrics import score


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


def test_a_slice_scores_like_a_one_slice_volume(pair):
    assert score(pair[0][0], pair[1][0]) == score(pair[0][:1], pair[1][:1])


def test_undefined_scores_are_none(pair):
    assert score(np.zeros((8, 8)), np.ones((8, 8))) is None
    assert score(pair[0], pair[0]).psnr is None
    assert score(pair[0][:, :6], pair[1][:, :6]).ssim is None
