"""3-D scans that skip partitions, and 2-D masks on slices."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from builders import coil_kspace, write_h5
from raw_builders import close, write_mrd, write_twix
from slab_builders import (
    BLOCK,
    CAIPIRINHA,
    KEPT,
    LINES,
    PARTITIONS,
    SCATTERED,
    SHUTTER,
    image_of,
    slab_kspace,
    slab_protocol,
    slab_readouts,
    under,
    with_integrated_block,
)

from napari_scndb import InputError, Volume, open_volumes
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image

KSPACE = slab_kspace()
PARTIAL_FOURIER = (PARTITIONS >= 6) & (LINES >= 8)


@pytest.fixture(params=[write_twix, write_mrd])
def opened(request, tmp_path):
    def opened(readouts, **others):
        name = "scan.dat" if request.param is write_twix else "scan.h5"
        (volume,) = open_volumes(request.param(tmp_path / name, slab_protocol(readouts, **others)))
        return volume

    return opened


@pytest.mark.parametrize(
    ("pattern", "first"),
    [(CAIPIRINHA, (0, 0)), (SCATTERED & SHUTTER & PARTIAL_FOURIER, (6, 8))],
    ids=["caipirinha", "scattered, with a shutter and partial Fourier"],
)
def test_a_scan_that_skips_partitions_opens_in_its_planned_slices(opened, pattern, first):
    readouts = with_integrated_block(KSPACE, pattern, first=first)
    volume = opened(readouts, acceleration=2, partition_acceleration=2)
    assert (volume.source, volume.skips_partitions, volume.notes) == ("undersampled", True, ())
    close(pickle.loads(pickle.dumps(volume)).image, image_of(under(KSPACE, pattern | BLOCK))[KEPT])
    np.testing.assert_array_equal(volume.planes.raw.mask[0], pattern | BLOCK)
    np.testing.assert_allclose(volume.geometry.spacing, (3, 4, 2))


def test_the_planes_of_a_full_scan_hold_its_voxels_in_their_places(opened):
    oblique = ((0, 0.6, 0.8), (1, 0, 0), (0, -0.8, 0.6))
    readouts = slab_readouts(KSPACE, SHUTTER, position=(5, -7, 9), directions=oblique)
    volume = opened(readouts)
    planes = volume.planes
    assert (volume.source, planes.shape, planes.raw.mask) == ("kspace", (10, 20, 32), None)
    np.testing.assert_array_equal(planes.raw.full_samples, SHUTTER)
    own = root_sum_of_squares(center_crop(to_image(planes.raw.read(3)), planes.shape[1:]))
    close(own, volume.image[:, 3])
    # An affine takes row, column and slice.
    close(planes.geometry.affine() @ (7, 11, 3, 1), volume.geometry.affine() @ (3, 11, 7, 1))
    assert planes.identity != volume.identity


@pytest.mark.parametrize(
    ("tissues", "error"), [((60, 40), 1e-5), ((20, -15), 0.01)], ids=["same", "other contrast"]
)
def test_a_separate_reference_fills_the_centre_with_the_scans_own_contrast(opened, tissues, error):
    reference = slab_readouts(0.3j * slab_kspace(tissues), BLOCK, first=(6, 10), kind="reference")
    volume = opened(reference + slab_readouts(KSPACE, CAIPIRINHA))
    assert volume.notes == ("the centre lines are filled in from a separate reference scan",)
    np.testing.assert_array_equal(volume.planes.raw.mask[0], CAIPIRINHA | BLOCK)
    wanted = image_of(under(KSPACE, CAIPIRINHA | BLOCK))[KEPT]
    assert np.linalg.norm(volume.image - wanted) < error * np.linalg.norm(wanted)


def test_a_block_of_few_partitions_does_not_blur_a_scan_that_skips_only_lines(opened):
    pattern = LINES % 2 == 0
    volume = opened(with_integrated_block(KSPACE, pattern))
    wanted = image_of(under(KSPACE, pattern | BLOCK.any(axis=0)))[KEPT]
    assert np.linalg.norm(volume.image - wanted) < 0.01 * np.linalg.norm(wanted)


def test_a_reference_that_counts_from_its_own_start_is_centred_under_partial_fourier(opened):
    pattern = CAIPIRINHA & (PARTITIONS >= 4) & (LINES >= 8)
    reference = slab_readouts(KSPACE, BLOCK, first=(6, 10), kind="reference")
    volume = opened(reference + slab_readouts(KSPACE, pattern, first=(4, 8)))
    close(volume.image, image_of(under(KSPACE, pattern | BLOCK))[KEPT])


def test_a_reference_of_coils_that_hardly_differ_gets_a_caution(opened):
    alike = KSPACE[:, :1] * np.arange(1, 5)[:, None, None]
    reference = slab_readouts(alike, BLOCK, kind="reference")
    assert "expect ghosts" in opened(reference + slab_readouts(alike, CAIPIRINHA)).notes[0]


def test_alternating_partitions_give_the_slab_in_one_piece(opened):
    volume = opened(with_integrated_block(under(KSPACE, (-1.0) ** PARTITIONS), CAIPIRINHA))
    assert "every other partition" in volume.notes[0]
    close(volume.image, image_of(under(KSPACE, CAIPIRINHA | BLOCK))[KEPT])


def test_a_stated_acceleration_that_the_partitions_do_not_show_gets_a_caution(opened):
    readouts = slab_readouts(KSPACE, PARTITIONS % 2 == 0)
    gapless = [replace(r, partition=r.partition // 2, center_partition=6) for r in readouts]
    assert "numbered without gaps" in opened(gapless, partition_acceleration=2).notes[0]


LARGER = slab_kspace(sizes=(32, 40, 48))
_Z, _Y = np.indices((32, 48))
_CENTER = (abs(_Z - 15.5) < 8) & (abs(_Y - 23.5) < 8)
LARGER_MASKS = {
    "caipirinha": _CENTER | ((_Y % 2 == 0) & ((_Z + _Y // 2) % 2 == 0)),
    "scattered": _CENTER | (np.random.default_rng(0).random(_Y.shape) < 0.15),
}


@pytest.mark.parametrize("mask", LARGER_MASKS.values(), ids=LARGER_MASKS)
@pytest.mark.parametrize(
    ("order", "is_turned"),
    [((0, 1, 2, 3), False), ((2, 3, 0, 1), False), ((1, 0, 3, 2), True)],
    ids=["usual", "matlab", "readout last"],
)
def test_a_bare_array_shows_its_readout_and_its_coils(tmp_path, mask, order, is_turned):
    np.save(tmp_path / "a.npy", under(LARGER, mask).transpose(order).astype("c8"))
    (volume,) = open_volumes(tmp_path / "a.npy")
    wanted = image_of(under(LARGER, mask))
    close(volume.image, wanted.swapaxes(1, 2) if is_turned else wanted)
    np.testing.assert_array_equal(volume.planes.raw.mask[0], mask)


def test_an_array_that_skips_most_partitions_never_passes_for_slices():
    mask = (_Z % 4 == 0) | (abs(_Z - 15.5) < 4)
    kspace = under(slab_kspace(sizes=(32, 48, 48), n_coils=1), mask)
    close(Volume.from_kspace(kspace[:, 0]).image, image_of(kspace))


def test_an_array_without_a_whole_readout_is_refused():
    holes = np.random.default_rng(0).random((24, 1, 20, 32)) < 0.4
    with pytest.raises(InputError, match="all three axes"):
        Volume.from_kspace(KSPACE * holes, axes="partition,coil,row,column")


SLICES = coil_kspace((2, 4, 32, 48))
SAMPLES = LARGER_MASKS["scattered"]


@pytest.mark.parametrize("mask", LARGER_MASKS.values(), ids=LARGER_MASKS)
@pytest.mark.parametrize("is_applied", [False, True])
def test_a_fastmri_files_mask_may_be_2d(tmp_path, mask, is_applied):
    kspace = SLICES * mask if is_applied else SLICES
    (volume,) = open_volumes(write_h5(tmp_path / "a.h5", kspace=kspace, mask=mask[None, None]))
    np.testing.assert_array_equal(volume.raw.mask, [mask] * 2)
    close(volume.image, root_sum_of_squares(to_image(SLICES * mask)))
    assert len(volume.notes) == (0 if is_applied else 1)


def test_the_gaps_in_kspace_outrank_a_stored_2d_mask(tmp_path):
    other = LARGER_MASKS["caipirinha"]
    (volume,) = open_volumes(write_h5(tmp_path / "a.h5", kspace=SLICES * SAMPLES, mask=other))
    np.testing.assert_array_equal(volume.raw.mask[0], SAMPLES)
    assert "does not agree" in volume.notes[0]


def test_each_slice_may_have_its_own_2d_mask_and_a_centre_in_the_corner():
    masks = np.stack([*LARGER_MASKS.values()])
    kspace = np.fft.ifftshift(SLICES * masks[:, None], (2, 3))
    volume = Volume.from_kspace(kspace, axes="slice,coil,row,column")
    np.testing.assert_array_equal(volume.raw.mask, masks)
    close(volume.image, root_sum_of_squares(to_image(SLICES * masks[:, None])))
