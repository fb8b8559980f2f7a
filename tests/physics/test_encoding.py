import numpy as np
import pytest
import torch

from napari_scndb import InputError, Mask
from napari_scndb.physics.encoding import LineEncoding, PlaneEncoding, encoding_of
from napari_scndb.physics.masks import MASK_KINDS, PLANE_KINDS
from napari_scndb.physics.mirroring import MIRRORS, mirrored


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2)).view(complex)[..., 0]


def encoding_for(kind, shape):
    rule = Mask(kind, 3, center_lines=5)
    return encoding_of(rule.plane(shape) if rule.is_plane else rule.lines(shape[1]))


@pytest.mark.parametrize("shape", [(24, 36), (21, 35)])
@pytest.mark.parametrize("kind", MASK_KINDS)
def test_adjoint_normal_and_mirrors_agree_with_forward(kind, shape):
    encoding, images, kspace = encoding_for(kind, shape), noise((2, *shape)), noise((2, *shape), 1)
    assert type(encoding) is (PlaneEncoding if kind in PLANE_KINDS else LineEncoding)
    assert np.vdot(kspace, encoding.forward(images)) == pytest.approx(
        np.vdot(encoding.adjoint(kspace), images)
    )
    normal = encoding.adjoint(encoding.forward(images))
    np.testing.assert_allclose(encoding.normal(images), normal, atol=1e-12)
    np.testing.assert_allclose(encoding.normal(torch.tensor(images)).numpy(), normal, atol=1e-12)
    for axes in encoding.mirrors:
        turned = encoding.normal(mirrored(images, axes))
        np.testing.assert_allclose(turned, mirrored(normal, axes), atol=1e-12)


def test_a_2d_mask_lists_no_mirror_that_would_change_it():
    encoding, images = encoding_for("poisson", (24, 36)), noise((1, 24, 36))
    for axes in {*MIRRORS} - {*encoding.mirrors}:
        turned = encoding.normal(mirrored(images, axes))
        assert not np.allclose(turned, mirrored(encoding.normal(images), axes))


@pytest.mark.parametrize("rate", [2, 4, 7.5, 12])
@pytest.mark.parametrize("kind", ["poisson", "gaussian_2d", "radial", "spiral"])
def test_the_rate_is_the_total_one_and_the_centre_is_whole(kind, rate):
    masks = [Mask(kind, rate, seed=seed).plane((128, 117)) for seed in (0, 0, 1)]
    encoding = encoding_of(masks[0])
    assert encoding.true_acceleration == pytest.approx(rate, rel=0.06 if kind == "radial" else 1e-3)
    assert encoding.n_calibration_lines >= 24
    assert encoding.measured[encoding.calibration].all()
    assert np.array_equal(masks[0], masks[1]) and not np.array_equal(masks[0], masks[2])


def test_a_poisson_disc_has_fewer_neighbouring_samples_than_chance_gives():
    outer = Mask("poisson", 8).plane((128, 128))[:32]
    assert (outer[:, 1:] & outer[:, :-1]).mean() < 0.1 * outer.mean() ** 2


def test_caipirinha_shifts_the_partitions_from_line_to_line():
    mask = Mask("caipirinha", 6, factors="2x3", shift=2, center_lines=0).plane((6, 8))
    assert [np.flatnonzero(line).tolist() for line in mask.T] == [
        *([2, 5], [], [1, 4], []),
        *([0, 3], [], [2, 5], []),
    ]
    usual = Mask("caipirinha").lattice
    assert (usual.line_step, usual.partition_step, usual.shift) == (2, 2, 1)


def test_the_furthest_skipped_sample_lies_inside_the_rim_and_outside_the_padding():
    lines, frequency = Mask("regular", 4).lines(128), np.arange(128) - 64
    assert encoding_of(lines & (np.abs(frequency) <= 60)).furthest_skipped == 2
    cut = np.abs(frequency) <= 40
    assert encoding_of(lines & cut).furthest_skipped == 20
    assert encoding_of(lines & cut, cut).furthest_skipped == 2
    shutter = np.hypot(*np.ix_(frequency, frequency)) <= 64
    assert encoding_of(Mask("caipirinha").plane((128, 128)) & shutter).furthest_skipped == 1


def test_the_default_centre_shrinks_on_a_small_grid():
    assert Mask("poisson", 8).fitted((64, 64)).center_lines == 16
    assert Mask("poisson", 8).plane((64, 64)).sum() == 512


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "caipirinha", "factors": "2x3"}, "need the acceleration 6"),
        ({"kind": "caipirinha", "factors": "4"}, "such as 2x3"),
        ({"kind": "caipirinha", "shift": 2}, "from 0 to 1"),
        ({"kind": "caipirinha", "acceleration": 4.5}, "whole acceleration"),
        ({"kind": "poisson", "shift": 1}, "for caipirinha"),
        ({"kind": "poisson", "center_fraction": 0.5}, "below 0.5"),
        ({"kind": "poisson", "center_lines": 40}, "leaves no others"),
        ({"kind": "caipirinha", "center_lines": 65}, "more than k-space's 64"),
    ],
)
def test_impossible_2d_masks_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Mask(**settings).plane((64, 80))
