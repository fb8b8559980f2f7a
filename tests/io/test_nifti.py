import gzip
import pickle

import nibabel
import numpy as np
import pytest
from builders import AXIAL, phantom, write_nifti, write_series

from napari_scndb import InputError, open_sample, open_volumes, reconstruct, save
from napari_scndb.io.folders import case_paths


def test_slices_and_geometry(scan_file):
    (volume,) = open_volumes(scan_file)
    np.testing.assert_array_equal(volume.image[1], nibabel.load(scan_file).get_fdata()[:, :, 1])
    assert volume.geometry.spacing == (4, 2, 1.5)
    np.testing.assert_allclose(volume.geometry.orientation, [1, 0, 0, 0, 1, 0])
    np.testing.assert_allclose(volume.geometry.positions[1], [-40, -30, -6])


def test_a_spacing_only_affine_gives_no_orientation(tmp_path):
    (volume,) = open_volumes(write_nifti(tmp_path / "a.nii", phantom(), np.diag([2, 1, 5, 1])))
    assert (volume.geometry.spacing, volume.geometry.orientation) == ((5, 2, 1), None)


@pytest.mark.parametrize("shape", [(20, 24), (20, 24, 2), (20, 24, 2, 1)])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_in_gives_the_same_shape_and_affine_out(tiny, tmp_path, shape, kind):
    affine = AXIAL + np.pad(np.random.default_rng(0).normal(0, 0.1, (3, 4)), ((0, 1), (0, 0)))
    source = kind(np.random.default_rng(0).uniform(0, 9, shape), affine, dtype="i2")
    source.header["descrip"] = "PHANTOM-77"
    nibabel.save(source, tmp_path / "in.nii")
    result = reconstruct(open_volumes(tmp_path / "in.nii")[0], model=tiny)
    written = nibabel.load(save(result, tmp_path / "out.nii"))
    assert written.shape == shape
    np.testing.assert_allclose(written.affine, affine, atol=1e-5)
    np.testing.assert_array_equal(open_volumes(tmp_path / "out.nii")[0].image, result.image)
    assert b"PHANTOM" not in (tmp_path / "out.nii").read_bytes()


def test_a_time_series_gives_a_volume_each(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", np.stack([phantom(), 2 * phantom()], axis=-1))
    np.testing.assert_array_equal(open_volumes(path)[1].image, 2 * phantom())


def test_a_flipped_bit_in_the_compressed_stream_is_caught(tmp_path):
    path = write_nifti(tmp_path / "a.nii", phantom())
    packed = bytearray(gzip.compress(path.read_bytes(), compresslevel=0))
    packed[5000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(InputError, match="CRC"):
        _ = open_volumes(tmp_path / "a.nii.gz")[0].image


@pytest.mark.parametrize(
    ("shape", "cause"), [((30000,) * 3, "too large"), ((900, 900, 500), "cut short")]
)
def test_an_absurd_header_is_refused_before_reading(tmp_path, shape, cause):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(99)))
    with pytest.raises(InputError, match=cause):
        open_volumes(tmp_path / "a.nii.gz")


def test_negative_values(tiny, tmp_path):
    (signed,) = open_volumes(write_nifti(tmp_path / "a.nii", phantom() - 50))
    assert signed.kind == "unlabelled field map"
    with pytest.raises(InputError, match="negative values"):
        reconstruct(signed, model=tiny)
    (interpolated,) = open_volumes(write_nifti(tmp_path / "b.nii", phantom() - 1))
    assert "are taken as zero" in reconstruct(interpolated, model=tiny).warnings[0]


def test_the_sample_has_its_true_geometry():
    sample = open_sample()
    assert sample.shape == (25, 256, 256)
    assert sample.geometry.spacing == pytest.approx((6.5, 0.78125, 0.78125))
    np.testing.assert_allclose(sample.geometry.orientation, [1, 0, 0, 0, -1, 0])
    np.testing.assert_allclose(sample.geometry.positions[0], [-99.609375, 99.609375, -78])


def test_nan_is_background(tmp_path):
    body = phantom() > 10
    (volume,) = open_volumes(write_nifti(tmp_path / "a.nii", np.where(body, phantom(), np.nan)))
    np.testing.assert_array_equal(volume.image, phantom() * body)
    for value, cause in ((np.nan, "every pixel is NaN"), (np.inf, "infinite")):
        with pytest.raises(InputError, match=cause):
            _ = open_volumes(write_nifti(tmp_path / "b.nii", phantom() + value))[0].image


@pytest.mark.parametrize("through", [0, 1, 2])
@pytest.mark.parametrize("named", ["all axes", "the plane"])
def test_slices_lie_on_the_axis_that_the_header_names(tiny, tmp_path, through, named):
    order = [1, 2]
    order.insert(through, 0)
    source = nibabel.Nifti1Image(
        phantom().transpose(order), AXIAL[:, [*np.take([2, 0, 1], order), 3]]
    )
    source.header.set_dim_info(
        order.index(2), order.index(1), through if named == "all axes" else None
    )
    nibabel.save(source, tmp_path / "in.nii")
    (volume,) = open_volumes(tmp_path / "in.nii")
    (usual,) = open_volumes(write_nifti(tmp_path / "usual.nii", phantom()))
    assert (volume.identity, volume.phase_axis) == (usual.identity, "first")
    if through != 2:
        np.testing.assert_array_equal(volume.load_as_before()[1], source.dataobj[:, :, 1])
    result = reconstruct(volume, model=tiny)
    written = nibabel.load(save(result, tmp_path / "out.nii"))
    np.testing.assert_array_equal(written.get_fdata(), result.image.transpose(order))
    np.testing.assert_array_equal(written.affine, source.affine)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.AnalyzeImage])
@pytest.mark.parametrize("packed", [(), ("img",), ("hdr", "img")])
def test_a_pair_opens_from_either_half(tmp_path, kind, packed):
    nibabel.save(kind(np.moveaxis(phantom(), 0, 2), AXIAL), tmp_path / "a.img")
    for path in (tmp_path / f"a.{half}" for half in packed):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    halves = sorted(tmp_path.iterdir())
    for given in (*halves, halves):
        (volume,) = open_volumes(given)
        np.testing.assert_array_equal(volume.image, phantom())
        assert (sorted(volume.files), volume.geometry.spacing) == (halves, (4, 2, 1.5))
        assert (volume.geometry.orientation is None) == (kind is nibabel.AnalyzeImage)
    assert case_paths(tmp_path, print) == halves[1:]


def test_half_a_pair_is_named_and_dicom_may_end_in_img(tmp_path):
    nibabel.save(nibabel.Nifti1Pair(phantom(), AXIAL), tmp_path / "a.img")
    (tmp_path / "a.img").write_bytes(bytes(100))
    with pytest.raises(InputError, match=r"a\.img: the file is cut short"):
        open_volumes(tmp_path / "a.hdr")
    (tmp_path / "a.hdr").unlink()
    with pytest.raises(InputError, match=r"its other half, a\.hdr, is missing"):
        open_volumes(tmp_path / "a.img")
    (write_series(tmp_path, phantom()) / "IM0").rename(tmp_path / "b.img")
    assert open_volumes(tmp_path / "b.img")[0].dicom


def test_a_volume_can_be_sent_to_a_spawned_worker(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", np.stack([phantom(), 2 * phantom()], axis=-1))
    first, second = open_volumes(path)
    np.testing.assert_array_equal(first.image, phantom())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(second)).image, 2 * phantom())
