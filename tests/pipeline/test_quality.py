"""The packaged weights, on real scans. The full tables come from ``scndb-train evaluate``."""

import numpy as np
import pytest

from napari_scndb import Mask, Volume, acquire, open_sample, open_volumes, reconstruct
from napari_scndb.methods.checkpoints import DEFAULT_WEIGHTS
from napari_scndb.physics.aliasing import THRESHOLD, aliasing_score
from napari_scndb.physics.masks import BENCHMARK_KINDS
from scndb_training.data.corpus import read_corpus, thinned
from scndb_training.evaluation.safety import intact_psnr
from scndb_training.evaluation.spread import spread_correlations


def gain(result):
    before, after = result.metrics.zero_filled, result.metrics.reconstruction
    assert after.ssim > before.ssim
    return after.psnr - before.psnr


def test_the_weights_are_small_and_credit_their_data(packaged):
    assert DEFAULT_WEIGHTS.stat().st_size < 15e6
    assert any("Cheng" in credit for credit in packaged.card.data["credits"])


@pytest.mark.parametrize(("rate", "least"), [(4, 5), (8, 3)])
def test_the_sample_improves(packaged, rate, least):
    assert (
        gain(reconstruct(thinned(open_sample(), 3), Mask(acceleration=rate), model=packaged))
        > least
    )


def test_a_clean_image_marked_as_undersampled_is_left_alone(packaged):
    clean = thinned(open_sample(), 2)
    result = reconstruct(clean.as_undersampled(), model=packaged)
    np.testing.assert_allclose(result.image, clean.image)
    assert "no sign of skipped lines" in result.warnings[0]


def test_aliasing_along_the_other_axis_is_named(packaged):
    aliased = acquire(open_sample(), phase_axis="first").zero_filled(12)
    volume = Volume.from_array(aliased).as_undersampled()
    wrong, right = (reconstruct(volume, model=packaged, phase_axis=a) for a in ("last", "first"))
    np.testing.assert_array_equal(wrong.image, volume.image)
    assert "other phase axis" in wrong.warnings[0]
    assert right.warnings == ()
    assert not np.allclose(right.image, volume.image)


@pytest.mark.parametrize("kind", BENCHMARK_KINDS)
@pytest.mark.parametrize("rate", [3, 8])
def test_every_mask_leaves_a_sign(kind, rate):
    scan = acquire(open_sample(), Mask(kind, rate))
    assert aliasing_score([scan.zero_filled(12)]) > THRESHOLD


def test_no_held_out_volume_comes_back_harmed(shared, packaged):
    volumes = [e.volume for e in read_corpus(shared / "mri", ("test", "ood"), print)]
    assert min(intact_psnr(packaged, [v for v in volumes if not v.raw], "cpu")) > 38


def test_the_spread_ranks_the_error_better_than_edges_do(packaged):
    rho = spread_correlations(
        reconstruct(thinned(open_sample(), 2), model=packaged, steps=2, samples=4)
    )
    assert rho["rho_spread"] > rho["rho_edges"]


def test_every_anatomy_of_the_test_split_improves(shared, packaged):
    entries = [e for e in read_corpus(shared / "mri", ("test",), print) if not e.volume.raw]
    by_anatomy = {entry.anatomy: entry.volume for entry in entries}
    assert len(by_anatomy) == 4
    for seed, volume in enumerate(by_anatomy.values()):
        assert gain(reconstruct(thinned(volume, 1), model=packaged, seed=seed)) > 1


@pytest.mark.parametrize(("guide", "least"), [("none", 0), ("mask", 1.5), ("raw", 3)])
def test_real_kspace_improves(shared, packaged, guide, least):
    paths = sorted((shared / "mri/kspace").glob("brain_*coil.h5"))
    gains = [
        gain(reconstruct(open_volumes(path)[0], model=packaged, guide=guide)) for path in paths
    ]
    assert len(gains) == 3
    assert min(gains) > 0
    assert np.mean(gains) > least
