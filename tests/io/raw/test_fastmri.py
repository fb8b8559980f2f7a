import h5py
import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, xml_header

from napari_scndb import InputError, Mask, acquire, open_volumes, reconstruct
from napari_scndb.data.metrics import score
from napari_scndb.physics.fourier import root_sum_of_squares, to_image


@pytest.fixture
def opened(tmp_path):
    paths = (tmp_path / f"{number}.h5" for number in range(9))
    return lambda **datasets: open_volumes(write_h5(next(paths), **datasets))[0]


@pytest.mark.parametrize("prefix", ["", "ns0"])
def test_oversampled_readout_is_cropped_after_masking(opened, prefix):
    kspace = coil_kspace((2, 3, 96, 56))
    header = xml_header(
        (96, 56), (48, 48), prefix=prefix, more="<spacingBetweenSlices>6</spacingBetweenSlices>"
    )
    volume = opened(kspace=kspace, ismrmrd_header=header)
    assert (volume.source, volume.shape) == ("kspace", (2, 48, 48))
    assert (volume.geometry.spacing, volume.geometry.orientation) == ((6, 2, 1.5), None)
    np.testing.assert_allclose(volume.image, phantom((2, 96, 56))[:, 24:72, 4:52], atol=1e-3)
    scan = acquire(volume)
    assert scan[1].zero_filled.shape == (48, 56)
    masked = root_sum_of_squares(to_image(kspace[1] * Mask().lines(56)))
    np.testing.assert_allclose(scan.zero_filled(1), masked[24:72, 4:52], atol=1e-3)


def test_a_narrow_flair_file_is_cropped_to_its_width(opened, tiny):
    volume = opened(
        kspace=coil_kspace((2, 2, 96, 39)), ismrmrd_header=xml_header((96, 39), (48, 48))
    )
    assert reconstruct(volume, model=tiny).image.shape == (2, 39, 39)


def test_the_target_sets_the_crop_and_only_a_header_squares_the_metrics(opened, tiny):
    kspace, target = coil_kspace((2, 2, 96, 56)), phantom((2, 96, 56))[:, 18:78, 8:48]
    bare = reconstruct(opened(kspace=kspace, reconstruction_rss=target), model=tiny)
    header = xml_header((96, 56), (48, 48))
    full = reconstruct(
        opened(kspace=kspace, reconstruction_rss=target, ismrmrd_header=header), model=tiny
    )
    assert bare.image.shape == full.image.shape == (2, 60, 40)
    assert bare.metrics.reconstruction == score(target, bare.image)
    assert full.metrics.reconstruction == score(target[:, 10:50], full.image[:, 10:50])


def test_single_coil_padding_is_cleared_like_a_one_coil_copy(opened):
    kspace, header = coil_kspace((2, 1, 64, 48)), xml_header((64, 48), (64, 48), limits=(20, 39))
    kept = (np.arange(48) >= 4) & (np.arange(48) < 44)
    kspace = kspace * np.where(kept, 1, 1e-3)  # what emulating a single coil leaves there
    for data in (kspace[:, 0], kspace):
        scan = acquire(opened(kspace=data, ismrmrd_header=header), np.ones(48))
        np.testing.assert_array_equal(scan.lines, kept)
        np.testing.assert_allclose(
            scan.zero_filled(0), abs(to_image(kspace[0, 0] * kept)), atol=1e-3
        )
        assert scan.true_acceleration == 1


def test_a_single_coil_file_is_never_scored_against_the_rss(opened):
    image = phantom((2, 48, 64))
    kspace = coil_kspace((2, 1, 48, 64))[:, 0]
    for more in ({}, {"reconstruction_esc": image}):
        volume = opened(kspace=kspace, reconstruction_rss=2 * image, **more)
        np.testing.assert_allclose(volume.image, image, atol=1e-3)


@pytest.mark.parametrize(
    "store",
    [lambda m: m, lambda m: m.astype("f4")[None, :, None], lambda m: np.tile(m, (48, 1)), None],
)
def test_the_test_form_uses_its_own_mask(opened, tiny, store):
    lines = Mask("random", seed=5).lines(64)
    kspace = coil_kspace()
    volume = opened(kspace=kspace * lines, **({"mask": store(lines)} if store else {}))
    result = reconstruct(volume, model=tiny)
    assert (volume.source, result.settings.guide, result.metrics) == ("undersampled", "raw", None)
    assert result.true_acceleration == 64 / lines.sum()
    np.testing.assert_allclose(
        result.image, reconstruct(opened(kspace=kspace), lines, model=tiny).image, atol=1e-2
    )


def test_zero_padding_without_a_header_is_no_undersampling(opened):
    volume = opened(kspace=coil_kspace() * (abs(np.arange(64) - 32) < 25))
    assert (volume.source, volume.raw.full_lines.sum()) == ("kspace", 49)


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"kspace": np.ones((2, 2, 2, 8, 8), "c8"), "calibration_data": [0]}, "prostate"),
        ({"kspace": np.ones((2, 4, 4, 2, 3), "f4")}, "breast"),
        ({"dataset/xml": b"<x/>"}, "ISMRMRD"),
        ({"other": [1]}, "not a fastMRI file"),
        ({"kspace": np.ones((2, 8, 8), "f4")}, "must be complex"),
        ({"kspace": np.ones((0, 8, 8), "c8")}, "empty"),
        ({"kspace": coil_kspace() * np.nan}, "NaN"),
        ({"kspace": coil_kspace(), "mask": np.ones(60)}, "60 entries"),
        ({"kspace": coil_kspace(), "reconstruction_rss": np.ones((3, 8, 8))}, "does not fit"),
        ({"kspace": coil_kspace(), "ismrmrd_header": b"<broken"}, "damaged"),
    ],
)
def test_refusals_name_the_file_and_the_cause(opened, datasets, cause):
    with pytest.raises(InputError, match=rf"0\.h5: .*{cause}"):
        opened(**datasets)


@pytest.mark.parametrize("shape", [(1, 10**5, 10**5), (10**7, 320, 320), (1, 10**6, 640, 320)])
def test_an_absurd_size_is_refused_before_reading(tmp_path, shape):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("kspace", shape, "c8", chunks=True)
    with pytest.raises(InputError, match="too large"):
        open_volumes(tmp_path / "huge.h5")


def test_the_real_poisson_disc_file_opens_with_its_mask(shared):
    (volume,) = open_volumes(shared / "mri/kspace/brain_sigpy-1_8coil_undersampled.h5")
    assert volume.raw.mask.shape == (1, 230, 180)
    assert volume.raw.mask.mean() == pytest.approx(0.124, abs=0.003)
