import numpy as np
import pytest
import torch
from builders import coil_kspace, phantom

from napari_scndb import (
    InputError,
    Mask,
    Volume,
    acquire,
    open_volumes,
    reconstruct,
    save,
    scatter_lesions,
    sweep,
)
from napari_scndb.physics.fourier import root_sum_of_squares, to_image

KSPACE = coil_kspace()
IMAGE = root_sum_of_squares(to_image(KSPACE))


@pytest.mark.parametrize(
    ("kspace", "axes"),
    [
        (KSPACE, None),
        (KSPACE.astype(np.complex128), "slice,coil,row,column"),
        (torch.from_numpy(KSPACE.conj()).conj().requires_grad_(), None),
        (torch.view_as_real(torch.from_numpy(KSPACE)), None),
        (KSPACE.transpose(2, 3, 1, 0), ("row", "column", "coil", "slice")),
        (np.fft.ifftshift(KSPACE, (2, 3)), None),
    ],
)
def test_kspace_comes_in_as_it_is_held(kspace, axes):
    volume = Volume.from_kspace(kspace, axes=axes, spacing=(3, 2, 1))
    assert (volume.source, volume.geometry.spacing, volume.files) == ("kspace", (3, 2, 1), ())
    np.testing.assert_allclose(volume.image, IMAGE, atol=1e-3)


def test_an_axis_of_one_keeps_its_usual_meaning():
    assert Volume.from_kspace(KSPACE[:1]).shape == (1, 48, 64)
    assert Volume.from_kspace(KSPACE[:, :1]).shape == (2, 48, 64)
    assert Volume.from_kspace(KSPACE[0]).shape == Volume.from_kspace(KSPACE[0, 0]).shape


def test_an_array_is_read_as_its_file_is_and_is_copied(tmp_path):
    kspace = KSPACE * Mask("regular", 2, center_lines=12).lines(64)
    np.save(tmp_path / "k.npy", kspace)
    (stored,) = open_volumes(tmp_path / "k.npy", axes="slice,coil,row,column")
    noise = np.random.default_rng(0).normal(size=(4, 500)) * np.array([[1], [1], [1], [3]])
    volume = Volume.from_kspace(kspace, noise=noise)
    kspace[:] = 0
    assert (volume.source, volume.notes) == ("undersampled", stored.notes)
    np.testing.assert_array_equal(volume.raw.mask, stored.raw.mask)
    np.testing.assert_array_equal(volume.image, stored.image)
    variances = volume.raw.noise_covariance.diagonal().real
    assert variances[3] / variances[0] == pytest.approx(9, rel=0.2)


def test_a_complex_image_keeps_its_phase_however_steep():
    image = phantom() * np.exp(1j * np.arange(64))
    result = reconstruct(
        Volume.from_array(image), Mask("regular", 1), method="zero-filled", complex_output=True
    )
    np.testing.assert_allclose(result.image * np.exp(1j * result.phase), image, atol=1e-3)


@pytest.mark.parametrize(
    ("kspace", "keywords", "cause"),
    [
        (KSPACE[0, 0, 0], {}, r"needs rows and columns, but its shape is \(64,\)"),
        (KSPACE[:0], {}, "needs rows and columns"),
        (np.where(np.arange(64) == 5, np.nan, KSPACE), {}, r"NaN .* at \(0, 0, 0, 5\)"),
        (np.abs(KSPACE), {}, "must be complex"),
        ("scan.npy", {}, "array of numbers, not str"),
        ([KSPACE[0], KSPACE[0, :2]], {}, "differ in shape"),
        (KSPACE, {"axes": "row,column"}, "names 2 axes"),
        (KSPACE, {"axes": "volume,coil,row,column"}, "2 echoes or frames.*reconstruct_all"),
        (np.stack([KSPACE] * 3), {}, 'such as axes="'),
        (KSPACE, {"noise": np.ones((3, 50))}, "4 coils"),
        (KSPACE, {"spacing": (1, 0, 1)}, "above 0"),
    ],
)
def test_bad_kspace_gets_one_line(kspace, keywords, cause):
    with pytest.raises(InputError, match=cause) as error:
        Volume.from_kspace(kspace, **keywords)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("function", [reconstruct, acquire, sweep, scatter_lesions])
def test_whatever_is_no_volume_is_told_what_to_do(function, volume):
    for given, advice in ((KSPACE, "from_kspace"), ("a.h5", "open_volumes"), ([volume], "pick")):
        with pytest.raises(InputError, match=advice):
            function(given)


def test_whatever_is_no_result_or_no_lesion_gets_one_line(volume, tmp_path):
    with pytest.raises(InputError, match="what reconstruct gives, not ndarray"):
        save(IMAGE, tmp_path / "out.h5")
    with pytest.raises(InputError, match="a lesion is a Lesion"):
        sweep(volume, method="zero-filled", lesions=3)


def test_a_sweep_tells_masks_in_memory_apart(volume):
    masks = [Mask(kind).lines(64) for kind in ("random", "magic")]
    _, first, second = sweep(volume, method="zero-filled", mask=masks).table
    assert first[1].startswith("own mask") and first[1] != second[1]
