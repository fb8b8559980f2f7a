"""Checkpoints of 0.2.0 keep their check for scans without aliasing."""

import numpy as np
import pytest

from napari_scndb import Mask, Volume, acquire, load_model, open_sample, reconstruct
from napari_scndb.methods.packaged import earlier_weights
from napari_scndb.methods.released.aliasing import THRESHOLD, aliasing_score
from napari_scndb.physics.masks import BENCHMARK_KINDS
from scndb_training.data.corpus import thinned


@pytest.fixture(scope="module")
def earlier():
    return load_model(earlier_weights("ff80580d"))


def test_a_clean_image_marked_as_undersampled_is_left_alone(earlier):
    clean = thinned(open_sample(), 2)
    result = reconstruct(clean.as_undersampled(), model=earlier)
    np.testing.assert_allclose(result.image, clean.image)
    assert "no sign of skipped lines" in result.warnings[0]


def test_aliasing_along_the_other_axis_is_named(earlier):
    aliased = acquire(open_sample(), phase_axis="first").zero_filled(12)
    volume = Volume.from_array(aliased).as_undersampled()
    wrong, right = (reconstruct(volume, model=earlier, phase_axis=a) for a in ("last", "first"))
    np.testing.assert_array_equal(wrong.image, volume.image)
    assert "other phase axis" in wrong.warnings[0]
    assert right.warnings == ()
    assert not np.allclose(right.image, volume.image)


@pytest.mark.parametrize("kind", BENCHMARK_KINDS)
@pytest.mark.parametrize("rate", [3, 8])
def test_every_mask_leaves_a_sign(kind, rate):
    scan = acquire(open_sample(), Mask(kind, rate))
    assert aliasing_score([scan.zero_filled(12)]) > THRESHOLD
