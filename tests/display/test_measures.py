from dataclasses import replace

import numpy as np
import pytest

from napari_scndb.display.measures import Measure, roi_values

PLANE = np.random.default_rng(0).normal(
    np.repeat([50, 80, 0], 20), np.repeat([2, 4, 1], 20), (20, 60)
)
PARTS = np.split(PLANE, 3, axis=1)
ROIS = [Measure(n + 1, "rectangle", 0, ((19, 20 * n), (0, 20 * n + 19))) for n in range(3)]


def test_without_a_noise_roi_the_ratios_take_the_tissues_own_noise():
    first, second, _ = PARTS
    values = roi_values(ROIS[:2], PLANE)
    assert (values[1].snr, values[1].cnr) == (pytest.approx(first.mean() / first.std()), None)
    assert values[2].snr == pytest.approx(second.mean() / second.std())
    assert values[2].cnr == pytest.approx((second.mean() - first.mean()) / first.std())


def test_roles_choose_the_noise_and_the_background():
    first, second, air = PARTS
    rois = [ROIS[0], replace(ROIS[1], role="background"), replace(ROIS[2], role="noise")]
    values = roi_values(rois, PLANE)
    assert values[1].snr == pytest.approx(first.mean() / air.std())
    assert values[1].cnr == pytest.approx((first.mean() - second.mean()) / air.std())
    assert (values[2].cnr, values[3].snr) == (None, None)


def test_an_ellipse_leaves_out_its_corners():
    pixels = Measure(1, "ellipse", 0, ((0, 0), (19, 39))).pixels(PLANE)
    assert pixels.size == pytest.approx(np.pi * 10 * 20, rel=0.02)
    assert (PLANE[0, 0] in pixels, PLANE[10, 0] in pixels) == (False, True)


def test_flat_and_unfinished_slices_have_no_ratios():
    assert roi_values(ROIS, np.full((20, 60), 0.1))[2].ratios_text() == ""
    assert roi_values(ROIS, PLANE * np.nan) == {}
