import csv
import json
import shutil
import sys
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from builders import AXIAL, coil_kspace, phantom, write_h5

from napari_scndb import InputError, Mask, Volume, open_volumes, reconstruct
from napari_scndb.data.captions import caption_of
from napari_scndb.data.lesions import insert_lesions
from napari_scndb.data.options import Options
from napari_scndb.data.volume import RawData
from napari_scndb.physics.fourier import root_sum_of_squares, to_image
from napari_scndb.physics.lesion import Lesion
from napari_scndb.pipeline.outside import OutsideRun
from napari_scndb.pipeline.run import Run
from napari_scndb.review import findings
from napari_scndb.review.exports import export_findings
from napari_scndb.review.findings import Review
from napari_scndb.review.resume import ResumedRun


@pytest.fixture
def model_file(tiny_path, tmp_path):
    return shutil.copy(tiny_path, tmp_path / "model.safetensors")


def reviewed(result, index=1):
    Review.of(result).record("one", index, score=2)
    return Review.all_of(result)[0]


def as_in_0_2_0(review):
    shutil.rmtree(review.images_folder)
    run = {k: v for k, v in review.run.items() if k not in ("scndb_format", "input_identity")}
    (review.folder / "run.json").write_text(json.dumps(run))
    return Review(review.folder, run)


@pytest.mark.parametrize("fate", ["deleted", "retrained"])
def test_a_review_opens_without_its_model_and_mask_file(volume, model_file, site_model_path, fate):
    own = {"mask_file": model_file.with_name("gone.npy"), "steps": 2, "samples": 2}
    run = Run(volume, Options.of(Mask("random").lines(64), model=model_file, **own))
    result = run.complete(indices=[0, 1])
    review = reviewed(result)
    model_file.unlink() if fate == "deleted" else shutil.copy(site_model_path, model_file)

    resumed = ResumedRun(review, volume)
    again = resumed.result
    for name in ("image", "zero_filled", "spread", "finished"):
        np.testing.assert_array_equal(getattr(again, name), getattr(result, name))
    assert (caption_of(again), again.metrics) == (caption_of(result), result.metrics)
    assert Review.of(again).finding("one", 1).score == 2
    assert not resumed.can_restore
    with pytest.raises(InputError, match="only its kept slices"):
        resumed.complete()


@pytest.mark.parametrize(
    "mask", [Mask("regular", 2, partial_fourier=0.75), Mask("random", 6, seed=3), np.ones(64), None]
)
def test_the_slices_that_are_restored_later_are_kept_too(volume, model_file, mask):
    scan = volume.as_undersampled() if mask is None else volume
    run = Run(scan, Options.of(mask, model=model_file))
    review = reviewed(run.complete(indices=[1]))
    ResumedRun(review, volume).complete()
    model_file.unlink()
    np.testing.assert_array_equal(ResumedRun(review, volume).result.image, run.complete().image)


def test_an_old_review_without_its_model_says_so(volume, model_file):
    review = as_in_0_2_0(reviewed(reconstruct(volume, model=model_file)))
    model_file.unlink()
    with pytest.raises(InputError, match="its findings are in the CSV"):
        ResumedRun(review, volume)


def test_an_old_review_keeps_its_slices_where_the_file_is_now_cut_otherwise(tiny_path, tmp_path):
    pixels = phantom((32, 32, 32))
    file = nibabel.Nifti1Image(np.moveaxis(pixels, 0, 2), AXIAL)
    file.header.set_dim_info(slice=0)
    nibabel.save(file, tmp_path / "scan.nii")
    options = Options(model=tiny_path)
    then = Run(Volume.from_array(pixels), options).complete(indices=[5])
    as_in_0_2_0(reviewed(then, 5))

    now = Run(open_volumes(tmp_path / "scan.nii")[0], options).result
    assert Review.of(now).rows() == []
    resumed = ResumedRun(Review.all_of(now)[0], now.volume).complete(indices=[5])
    np.testing.assert_array_equal(resumed.image, then.image)
    assert Review.of(resumed).finding("one", 5).score == 2


@pytest.mark.parametrize("fault", ["empty lines", "off-centre", "in the corner"])
def test_an_old_review_keeps_its_images_where_kspace_is_now_read_otherwise(
    tiny_path, tmp_path, fault
):
    kspace = coil_kspace().astype(np.complex64)
    if fault == "empty lines":
        kspace[..., [5, 20, 50]] = 0
    else:
        kspace = np.roll(kspace, (0, 9) if fault == "off-centre" else (24, 32), (-2, -1))
    as_stored = RawData(kspace.__getitem__, (48, 64), np.ones(64, bool))
    scan = Volume.from_array(root_sum_of_squares(to_image(kspace)))
    then = reconstruct(replace(scan, source="kspace", raw=as_stored), model=tiny_path)
    review = as_in_0_2_0(reviewed(then))
    now = reconstruct(open_volumes(write_h5(tmp_path / "a.h5", kspace=kspace))[0], model=tiny_path)
    review.keep_images(now)  # as release 0.3.0 did

    assert Review.of(now).rows() == []
    resumed = ResumedRun(*Review.all_of(now), now.volume).complete()
    np.testing.assert_array_equal(resumed.image, then.image)
    assert Review.of(resumed).finding("one", 1).score == 2
    np.testing.assert_array_equal(ResumedRun(review, now.volume).result.image, then.image)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_the_images_are_their_owners_unless_a_folder_is_shared(volume, tmp_path, monkeypatch):
    result = reconstruct(volume, method="zero-filled")
    (tmp_path / "usual").mkdir()
    assert reviewed(result).folder.stat().st_mode == (tmp_path / "usual").stat().st_mode
    monkeypatch.delenv("SCNDB_REVIEWS")
    monkeypatch.setattr(findings, "user_data_path", lambda name: tmp_path)
    folders = (reviewed(result).folder, tmp_path / "reviews")
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700] * 2


def test_the_csv_has_each_slices_scores_also_for_runs_that_are_not_open(volume, tiny, tmp_path):
    closed, opened = (reconstruct(volume, Mask(seed=seed), model=tiny) for seed in (1, 2))
    reviewed(closed, 0)
    reviewed(opened, 2)
    export_findings(opened, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["seed"])
    assert [(row["slice"], row["slice_number"], float(row["tissue_psnr"])) for row in rows] == [
        (str(index), str(index + 1), result.slice_metrics(index).reconstruction.tissue_psnr)
        for index, result in ((0, closed), (2, opened))
    ]


def test_a_review_with_inserted_lesions_is_found_from_the_plain_scan(volume):
    sick = insert_lesions(volume, [Lesion(1, 24, 32)])
    result = reconstruct(sick, method="zero-filled")
    reviewed(result)
    plain = reconstruct(volume, method="zero-filled")
    assert Review.of(plain).rows() == []
    resumed = ResumedRun(*Review.all_of(plain), volume)
    assert resumed.can_restore
    np.testing.assert_array_equal(resumed.result.reference.image, sick.image)
    assert ResumedRun(resumed.review, None).result.notices == ["LESIONS INSERTED"]


def test_a_review_of_a_reconstruction_made_elsewhere_opens_without_its_file(volume):
    result = OutsideRun(volume, Volume.from_array(volume.image + 1), title="Theirs").complete()
    again = ResumedRun(reviewed(result), volume).result
    assert (again.method, caption_of(again)) == ("Theirs", caption_of(result))
    np.testing.assert_array_equal(again.image, result.image)
