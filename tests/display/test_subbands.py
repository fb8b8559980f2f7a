import numpy as np
import pytest
from builders import AXIAL, write_nifti

from napari_scndb import acquire, open_volumes
from napari_scndb.display.subbands import SUBBANDS, SubbandViews
from napari_scndb.display.view import View

TURNED = AXIAL[:, [1, 0, 2, 3]] * [-1, 1, 1, 1]


@pytest.mark.parametrize(("affine", "axis"), [(AXIAL, "last"), (AXIAL, "first"), (TURNED, "last")])
@pytest.mark.parametrize(
    ("degrees", "period", "name"),
    [
        (79, 3, "fine, near-vertical"),
        (34, 8, "medium, shallow rising"),
        (124, 16, "coarse, steep falling"),
    ],
)
def test_stripes_land_in_the_tile_of_their_name_and_in_their_place(
    tmp_path, affine, axis, degrees, period, name
):
    down, right = np.indices((96, 96)) - np.array([40, 56])[:, None, None]
    angle = np.radians(degrees)
    across = right * np.sin(angle) + down * np.cos(angle)
    stripes = np.cos(2 * np.pi * across / period) * np.exp(-(down**2 + right**2) / 500)
    (volume,) = open_volumes(write_nifti(tmp_path / "a.nii", np.ones((1, 96, 96)), affine))
    view, stored = View.of(volume.geometry), np.empty((96, 96))
    view(stored)[:] = stripes
    scan = acquire(volume, phase_axis=axis)
    views = SubbandViews(scan, volume)
    # The error of an image with stripes against white noise lies in the stripes' subband.
    noise = np.random.default_rng(0).normal(size=stored.shape)
    strongest = SUBBANDS[views.errors(noise, noise + stored).argmax()]
    assert (strongest.name, strongest.degrees) == (f"{name} edges", f"{degrees}°")
    (tile,) = views.tiles(scan.turned(stored), 0, [strongest])
    assert np.corrcoef(view(tile).ravel(), stripes.ravel())[0, 1] > 0.95
