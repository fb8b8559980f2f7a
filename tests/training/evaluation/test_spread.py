import numpy as np
import pytest
from builders import phantom
from scipy.ndimage import gaussian_filter

from napari_scndb import Volume, reconstruct
from scndb_training.evaluation.spread import bound_auc


def test_only_a_bound_that_points_at_the_wrong_patch_has_a_large_area():
    volume = Volume.from_array(phantom((1, 96, 96)))
    result = reconstruct(volume, method="zero-filled")
    assert bound_auc(result) is None
    blot = np.zeros(volume.shape, np.float32)
    blot[0, 44:52, 44:52] = 30
    result.image = volume.image + blot
    pointing = gaussian_filter(blot, (0, 2, 2))
    for bound, area in [(pointing, 1), (-pointing, 0), (np.ones_like(blot), 0.5)]:
        result.error_bound = bound
        assert bound_auc(result) == pytest.approx(area, abs=0.01)
