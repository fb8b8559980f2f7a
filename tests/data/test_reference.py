from dataclasses import replace

import numpy as np
import pytest
from builders import coil_kspace, phantom

from napari_scndb import InputError, Mask, Volume, acquire, open_sample, reconstruct
from napari_scndb.data.geometry import Geometry
from napari_scndb.data.reference import find_reference, pick_reference

PLACED = Geometry((3, 1, 1), np.array([1.0, 0, 0, 0, 1, 0]), np.outer(range(4), [0, 0, 3.0]))


@pytest.fixture(scope="module")
def truth():
    return open_sample().image[10:14, ::2, ::2]


def aliased(image, mask=None):
    scan = acquire(Volume.from_array(image), mask)
    return Volume.from_array(np.stack([scan.zero_filled(k) for k in range(len(image))]))


@pytest.fixture(scope="module")
def fast(truth):
    return aliased(truth).as_undersampled()


def scored(volume, reference=None):
    return reconstruct(volume, method="zero-filled", reference=reference)


@pytest.mark.parametrize("gain", [1e-25, 0.01, 0.85, 0.93, 1.07, 1.2, 2, 1e25])
def test_another_scale_is_matched(fast, truth, gain):
    right, result = (scored(fast, Volume.from_array(truth * factor)) for factor in (1, gain))
    assert right.warnings == ()
    np.testing.assert_array_equal(right.reference.image, truth)
    assert result.metrics.zero_filled.psnr == pytest.approx(right.metrics.zero_filled.psnr, abs=0.2)
    assert "the reference: it had another scale" in result.warnings[0]


@pytest.mark.parametrize("axes", ["slice,coil,row,column", "slice,coil,column,row"])
def test_raw_data_show_a_small_difference_of_scale_by_their_power(axes):
    kspace = coil_kspace((2, 4, 48, 96))
    truth = Volume.from_kspace(kspace, axes=axes).image
    fast = Volume.from_kspace(kspace * Mask("regular", 3).lines(96), axes=axes)
    assert pick_reference(fast, Volume.from_array(truth)).notes == ()
    for gain in (0.96, 1.04):
        matched = pick_reference(fast, Volume.from_array(truth * gain))
        np.testing.assert_allclose(matched.image, truth, rtol=0.005)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_reversed_axes_are_matched_once(fast, truth, axes):
    given = Volume.from_array(np.flip(truth, axes))
    result = scored(fast, find_reference(fast, [given]))
    np.testing.assert_array_equal(result.reference.image, truth)
    assert len(result.warnings) == 1
    assert "were reversed" in result.warnings[0]
    np.testing.assert_array_equal(result.reference.load_as_before(), given.image)


def test_slices_that_differ_only_in_brightness_are_matched():
    fast = aliased(phantom()).as_undersampled()
    matched = pick_reference(fast, Volume.from_array(phantom()[::-1]))
    np.testing.assert_array_equal(matched.image, phantom())


def test_a_stack_stored_the_other_way_is_found_by_its_geometry(fast, truth):
    backwards = replace(PLACED, positions=PLACED.positions[::-1])
    reference = replace(Volume.from_array(truth[::-1]), geometry=backwards)
    found = find_reference(replace(fast, geometry=PLACED), [Volume.from_array(truth[0]), reference])
    np.testing.assert_array_equal(found.image, truth)


def test_what_cannot_be_matched_is_refused(fast, truth):
    with pytest.raises(InputError, match="shifted or in another order"):
        pick_reference(fast, Volume.from_array(open_sample().image[11:15, ::2, ::2]))
    folded = aliased(truth, Mask("regular", 2, center_lines=0)).as_undersampled()
    assert pick_reference(folded, Volume.from_array(truth)).notes == ()
    with pytest.raises(InputError, match="another scale"):
        pick_reference(folded, Volume.from_array(truth * 10))


@pytest.mark.parametrize("mask", [Mask(), Mask("regular", 2), Mask("random", 4)], ids=str)
def test_an_aliased_image_is_not_its_own_reference_in_silence(truth, fast, mask):
    again = reconstruct(aliased(truth, mask), Mask(), method="zero-filled")
    assert "restore it as it is" in again.warnings[0]
    assert scored(aliased(truth, mask)).metrics is None
    assert "the reference looks aliased" in scored(fast, aliased(truth, mask)).warnings[-1]
    assert scored(Volume.from_array(truth)).warnings == ()


@pytest.mark.parametrize("gain", [1, 0.8, 1000])
def test_noise_in_a_full_image_is_not_taken_for_another_scale(truth, gain):
    real, imaginary = np.random.default_rng(0).normal(0, 0.05 * truth.max(), (2, *truth.shape))
    noisy = Volume.from_array(np.hypot(truth + real, imaginary)).as_undersampled()
    matched = pick_reference(noisy, Volume.from_array(truth * gain))
    np.testing.assert_allclose(matched.image, truth, rtol=0.01)
    assert bool(matched.notes) == (gain != 1)
