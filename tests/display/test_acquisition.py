import numpy as np
import pytest
from builders import coil_kspace, write_h5

from napari_scndb import Mask, acquire, open_volumes
from napari_scndb.display.acquisition import KSPACE_LIMITS, AcquisitionViews
from napari_scndb.methods.grappa import Grappa
from napari_scndb.physics.fourier import to_image


@pytest.fixture
def raw(tmp_path):
    return open_volumes(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))[0]


@pytest.mark.parametrize("axis", ["last", "first"])
def test_kspace_shows_the_measured_lines_alone_and_a_coil_its_own_image(raw, axis):
    scan = acquire(raw, Mask("regular", 3, center_lines=8), phase_axis=axis)
    views = AcquisitionViews(scan)
    is_lit = (views.kspace(0) > KSPACE_LIMITS[0]).any(axis=int(axis == "first"))
    np.testing.assert_array_equal(is_lit, scan.lines)
    whole, aliased = (views.coil(1, 2, as_measured) for as_measured in (False, True))
    truth = np.abs(to_image(raw.raw.read(1)))[2]
    np.testing.assert_allclose(whole / whole.max(), truth / truth.max(), atol=1e-5)
    assert np.abs(aliased - whole).max() > 0.1
    top, left = views.tiling.corners[2]
    np.testing.assert_array_equal(views.mosaic(1, False)[top : top + 48, left : left + 64], whole)


def test_the_g_factor_is_one_for_a_full_scan_and_grows_with_the_rate(raw):
    full, fast = (
        AcquisitionViews(acquire(raw, Mask("regular", rate))).amplification(0, Grappa())
        for rate in (1, 4)
    )
    assert full.mean() == pytest.approx(1, abs=0.05)
    assert fast[raw.image[0] > 30].mean() > 1.2


def test_without_coils_or_a_centre_there_is_a_reason(raw, volume):
    scans = [acquire(volume.as_undersampled()), acquire(volume, simulation="plain")]
    assert all("several coils" in AcquisitionViews(scan).why_no_amplification for scan in scans)
    bare = AcquisitionViews(acquire(raw, Mask("regular", 2, center_lines=0)))
    assert "centre lines" in bare.why_no_amplification
