"""3-D scans under 2-D masks, which are restored in planes and given back in slices."""

import json

import numpy as np
import pytest
from builders import coil_kspace
from raw_builders import close, write_twix
from slab_builders import (
    BLOCK,
    CAIPIRINHA,
    KEPT,
    SCATTERED,
    centered,
    image_of,
    slab_kspace,
    slab_protocol,
    slab_readouts,
    under,
    with_integrated_block,
)

from napari_scndb import (
    InputError,
    Lesion,
    Mask,
    Volume,
    insert_lesions,
    open_volumes,
    reconstruct,
    sweep,
)
from napari_scndb.data.lesion_scores import score_lesions
from napari_scndb.data.options import Options
from napari_scndb.methods.method import CannotCalibrate, SliceMethod
from napari_scndb.physics.encoding import ENCODINGS
from napari_scndb.physics.fourier import root_sum_of_squares, to_image
from napari_scndb.pipeline.outside import OutsideRun
from napari_scndb.pipeline.run import Run
from napari_scndb.review.findings import Review
from napari_scndb.review.resume import ResumedRun

KSPACE = slab_kspace()
TRUTH = image_of(KSPACE)[KEPT]
OBLIQUE = {"position": (5, -7, 9), "directions": ((0, 0.6, 0.8), (1, 0, 0), (0, -0.8, 0.6))}
LAST_SLICE_FIRST = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 19], [0, 0, 0, 1]])
PLAIN = {"method": "zero-filled"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slab")
    scans = {
        "fast.dat": with_integrated_block(KSPACE, CAIPIRINHA, **OBLIQUE),
        "full.dat": slab_readouts(KSPACE, np.ones_like(BLOCK), **OBLIQUE),
    }
    return [write_twix(folder / name, slab_protocol(own)) for name, own in scans.items()]


@pytest.fixture(scope="module")
def fast(files):
    return open_volumes(files[0])[0]


@pytest.fixture(scope="module")
def full(files):
    return open_volumes(files[1])[0]


def test_a_method_gets_each_plane_whole_and_the_result_has_the_planned_slices(fast, full):
    given = []

    def doubled(acquisition):
        given.append(acquisition)
        return 2 * acquisition.zero_filled

    result = reconstruct(fast, method=doubled, reference=full)
    assert [item.coil_images.shape for item in given] == [(8, 24, 32)] * 10
    np.testing.assert_array_equal(given[0].mask, CAIPIRINHA | BLOCK)
    close(result.image, 2 * image_of(under(KSPACE, CAIPIRINHA | BLOCK))[KEPT])
    close(result.reference.image, TRUTH)
    assert result.true_acceleration == pytest.approx(1 / (CAIPIRINHA | BLOCK).mean())
    assert result.settings.mask == "file"


def test_sense_unfolds_it(fast):
    result = reconstruct(fast, method="sense")
    before, after = (np.linalg.norm(image - TRUTH) for image in (result.zero_filled, result.image))
    assert after < before / 3


def test_a_plane_of_air_needs_no_calibration():
    class Fussy(SliceMethod):
        title, encodings = "Fussy", ENCODINGS

        def restore_slice(self, acquisition):
            raise CannotCalibrate("no maps")

    volume = Volume.from_kspace(under(KSPACE, CAIPIRINHA | BLOCK), axes="partition,coil,row,column")
    planes = Run(volume, Options(method=Fussy())).planes
    close(planes.complete(indices=[0]).image[0], volume.image[:, 0])
    with pytest.raises(InputError, match="no maps"):
        planes.complete(indices=[10])


@pytest.mark.parametrize("suffix", [".nii.gz", "/"], ids=["nifti", "dicom"])
def test_the_command_exports_it_where_the_full_scan_lies(scndb, files, full, tmp_path, suffix):
    output = f"{tmp_path}/result{suffix}"
    code, text, _ = scndb("reconstruct", files[0], "-o", output, "--method=zero-filled", "--json")
    assert (code, json.loads(text)["warnings"]) == (0, [])
    (saved,) = open_volumes(output)
    affine, image = saved.geometry.affine(), saved.image
    if suffix == "/":  # DICOM's slices are sorted along their normal
        affine, image = affine @ LAST_SLICE_FIRST, image[::-1]
    close(affine, full.geometry.affine())
    close(image, image_of(under(KSPACE, CAIPIRINHA | BLOCK))[KEPT], 5e-3)  # DICOM has whole numbers


def test_a_full_scan_is_undersampled_along_its_lines_and_all_its_partitions(full):
    rule = Mask("poisson", 4, center_lines=8)
    result = reconstruct(full, rule, **PLAIN)
    close(result.image, image_of(under(KSPACE, rule.plane((24, 32))))[KEPT])
    assert result.metrics.reconstruction == result.metrics.zero_filled
    with pytest.raises(InputError, match="its readout"):
        reconstruct(full, rule, phase_axis="first", **PLAIN)


def test_a_users_mask_lies_on_the_axes_that_it_fits(full):
    own = SCATTERED | BLOCK
    for mask in (own, own.T):
        close(reconstruct(full, mask, **PLAIN).image, image_of(under(KSPACE, own))[KEPT])
    on_slices = reconstruct(full, own[2:22], **PLAIN)
    close(on_slices.image, image_of(KSPACE * own[2:22])[KEPT])


def test_an_array_whose_readout_lies_along_the_columns_keeps_its_frame():
    kspace = under(KSPACE, CAIPIRINHA | BLOCK).swapaxes(2, 3)
    volume = Volume.from_kspace(kspace, axes="partition,coil,row,column")
    result = reconstruct(volume, complex_output=True, **PLAIN)
    close(result.coil_images, centered(np.fft.ifftn, kspace))
    close(Run(volume, Options(**PLAIN)).scan.zero_filled(9), result.image[9])


@pytest.mark.parametrize("mask", [Mask("regular", 1), Mask("caipirinha", 2, center_lines=24)])
def test_complex_output_keeps_the_phase_from_slice_to_slice(full, mask):
    result = reconstruct(full, mask, complex_output=True, **PLAIN)
    close(result.coil_images, centered(np.fft.ifftn, under(KSPACE, mask.plane((24, 32))))[KEPT])
    assert np.abs(np.diff(np.exp(1j * result.phase[7:13, 5, 14]))).max() < 0.5


def test_a_cancelled_run_keeps_its_planes(fast):
    calls = []
    run = Run(fast, Options(method=lambda item: calls.append(1) or item.zero_filled))
    steps = run.restore(4)
    assert all(next(steps).are_planes for _ in range(4)) and not run.result.finished.any()
    steps.close()
    close(run.complete().image, fast.image)
    assert len(calls) == 11  # the plane that was under way is begun again


def test_a_review_of_a_few_slices_opens_again_and_goes_on(full):
    own = (SCATTERED | BLOCK).T
    result = Run(full, Options(own, **PLAIN)).complete(indices=[7])
    Review.of(result).record("one", 7, score=2)
    resumed = ResumedRun(Review.all_of(result)[0], full)
    assert resumed.can_restore and np.flatnonzero(resumed.result.finished).tolist() == [7]
    close(resumed.complete().image, image_of(under(KSPACE, own.T))[KEPT])


def test_a_sweep_sets_its_2d_masks_beside_whole_lines(full):
    masks = ["caipirinha", "regular"]
    rows = sweep(
        full, mask=masks, acceleration=2, center_lines=8, slices=1, placements=1, **PLAIN
    ).rows
    assert {row["mask"]: row["status"] for row in rows} == dict.fromkeys(masks, "done")


def test_a_reconstruction_from_elsewhere_is_scored_by_its_slices(fast, full):
    result = OutsideRun(fast, Volume.from_array(TRUTH), reference=full).complete()
    close(result.image, TRUTH)
    close(result.zero_filled, fast.image)


def test_a_lesions_ghost_is_sought_in_the_other_slices_of_its_planes(full):
    sick, all_but_a_corner = insert_lesions(full, [Lesion(7, 5, 14, 8, 0.5)]), np.ones_like(BLOCK)
    all_but_a_corner[0, 0] = False
    skipping_partitions = Mask("caipirinha", 2, center_lines=2, factors="1x2", shift=0)
    whole, folded = (
        score_lesions(
            *(Run(v, Options(mask, **PLAIN)).complete(indices=[7]) for v in (sick, full)), 7
        )[0]
        for mask in (all_but_a_corner, skipping_partitions)
    )
    assert (whole.kept, whole.ghost) == pytest.approx((1, 0), abs=0.02)
    assert folded.ghost > 0.2


def test_a_2d_mask_on_slices_has_its_ghosts_in_any_direction():
    clean = Volume.from_kspace(coil_kspace((1, 4, 48, 64)))
    sick = insert_lesions(clean, [Lesion(0, 28, 26, 4, 0.5)])
    skipping_rows = Mask("caipirinha", 2, center_lines=2, factors="1x2", shift=0)
    (score,) = score_lesions(*(reconstruct(v, skipping_rows, **PLAIN) for v in (sick, clean)), 0)
    assert score.ghost > 0.2


def test_what_cannot_take_its_mask_says_so(fast):
    for attempt in (
        lambda: insert_lesions(fast, [Lesion(7, 5, 14)]),
        lambda: fast.completed,
        lambda: reconstruct(fast, acceleration=8, **PLAIN),
    ):
        with pytest.raises(InputError, match=r"2-D mask|further mask"):
            attempt()


def test_slices_keep_their_own_2d_masks():
    masks = np.stack([CAIPIRINHA | BLOCK, SCATTERED | BLOCK])
    kspace = coil_kspace((2, 4, 24, 32)) * masks[:, None]
    result = reconstruct(Volume.from_kspace(kspace, axes="slice,coil,row,column"), **PLAIN)
    close(result.image, root_sum_of_squares(to_image(kspace)))
    assert result.true_acceleration == pytest.approx(1 / masks.mean())
