"""K-space is checked against itself, whatever its file says."""

import h5py
import numpy as np
import pytest
from builders import coil_kspace, write_h5, xml_header

from napari_scndb import Mask, open_volumes, reconstruct
from napari_scndb.physics.fourier import root_sum_of_squares, to_image, to_kspace
from napari_scndb.physics.masks import calibration_lines

KSPACE = coil_kspace((3, 4, 48, 64))
LINES = Mask("random", 3, 0.15).lines(64)
PLANE = (-2, -1)


@pytest.fixture
def opened(tmp_path):
    paths = (tmp_path / f"{number}.h5" for number in range(99))
    return lambda kspace, **more: open_volumes(write_h5(next(paths), kspace=kspace, **more))[0]


def image_of(kspace):
    return root_sum_of_squares(to_image(kspace))


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max(), rtol=0)


def header(encoded, field_of_view, recon, recon_field_of_view, limits=None):
    def sizes(values):
        return "<fieldOfView_mm><x>{}</x><y>{}</y><z>3</z></fieldOfView_mm>".format(*values)

    text = xml_header(encoded, recon, limits).decode()
    text = text.replace(sizes((96, 72)), sizes(recon_field_of_view))
    return text.replace("</encodedSpace>", sizes(field_of_view) + "</encodedSpace>").encode()


@pytest.mark.parametrize("seed", range(30))
def test_any_shift_scale_axis_and_round_off_give_the_same_image_and_lines(opened, seed):
    rng = np.random.default_rng(seed)
    n_slices, *_, columns = shape = rng.integers((1, 1, 32, 40), (6, 5, 70, 70))
    masks = np.stack(
        [Mask("random", 2.5, 0.2, int(s)).lines(columns) for s in rng.integers(99, size=n_slices)]
    )
    masks |= seed % 3 == 0
    kspace = coil_kspace(shape) * masks[:, None, None] * np.float32(10.0 ** rng.integers(-12, 12))
    if seed % 2:
        kspace = to_kspace(to_image(kspace))
    shifts = rng.choice([0, -9, -6, 7, 10], 2)
    stored = np.roll(kspace, shifts, PLANE)
    is_turned = seed % 3 == 1
    volume = opened(stored.swapaxes(-1, -2) if is_turned else stored)

    close(volume.image, image_of(kspace.swapaxes(-1, -2) if is_turned else kspace))
    peak = np.unravel_index(root_sum_of_squares(volume.raw.read(0)).argmax(), volume.raw.shape)
    assert np.abs(peak - np.floor_divide(volume.raw.shape, 2)).max() <= 3
    assert (volume.source == "kspace") == masks.all()
    if not masks.all():
        assert volume.phase_axis == ("first" if is_turned else "last")
        np.testing.assert_array_equal(volume.raw.mask.sum(axis=1), masks.sum(axis=1))
        assert calibration_lines(volume.raw.mask[0]).sum() >= 0.2 * columns - 1


@pytest.mark.parametrize("shape", [(2, 2, 48, 64), (1, 3, 47, 61)])
@pytest.mark.parametrize(
    "store",
    [
        lambda k: np.fft.fft2(to_image(k), norm="ortho"),
        lambda k: np.fft.ifftshift(k, PLANE),
        lambda k: np.fft.ifftshift(k, -1),
        lambda k: np.fft.fftshift(np.fft.fft2(to_image(k), norm="ortho"), PLANE),
    ],
    ids=["fft2", "corner", "one axis", "no ifftshift"],
)
@pytest.mark.parametrize("is_undersampled", [False, True])
def test_every_habit_of_shifting_gives_the_same_kspace(opened, shape, store, is_undersampled):
    kspace = coil_kspace(shape) * (
        Mask("random", 3, 0.2).lines(shape[-1]) | ~np.bool_(is_undersampled)
    )
    volume = opened(store(kspace))
    close(volume.raw.read(0), kspace[0])
    assert volume.notes


@pytest.mark.parametrize(
    "place",
    [(10, 50), (slice(8, 12), 50), (slice(5, 8), slice(9, 12)), (24, 37), ([3, 4, 40], [7, 8, 9])],
)
@pytest.mark.parametrize("shift", [0, 9])
def test_a_spike_is_not_the_centre(opened, place, shift):
    spiked = KSPACE.copy()
    spiked[..., *place] = 5 * abs(KSPACE).max()
    volume = opened(np.roll(spiked, shift, -1))
    np.testing.assert_array_equal(volume.raw.read(0), spiked[0])
    assert "spikes" in volume.notes[0]


@pytest.mark.parametrize(
    "arrange",
    [lambda parts: np.stack(parts, -1), lambda parts: np.stack(parts, -2)],
    ids=["by turns", "in halves"],
)
def test_real_and_imaginary_channels_on_the_last_axis(tmp_path, arrange):
    """As Calgary-Campinas has them: centred, but from an image that was not shifted."""
    kspace = np.moveaxis(np.fft.fftshift(np.fft.fft2(to_image(KSPACE), norm="ortho"), PLANE), 1, -1)
    channels = arrange([kspace.real, kspace.imag]).reshape(3, 48, 64, 8)
    np.save(tmp_path / "a.npy", channels)
    close(open_volumes(write_h5(tmp_path / "a.h5", kspace=channels))[0].image, image_of(KSPACE))
    close(open_volumes(tmp_path / "a.npy", axes="slice,row,column,coil")[0].image, image_of(KSPACE))


def test_unpadded_kspace_keeps_its_matrix_without_a_header_and_is_padded_with_one(opened):
    short = KSPACE[..., 12:, :48]
    bare = opened(short)
    assert (bare.shape, bare.source) == ((3, 36, 48), "kspace")
    close(bare.image, image_of(short))
    told = opened(short, ismrmrd_header=header((48, 64), (96, 128), (48, 64), (96, 128), (32, 47)))
    padded = np.pad(short, [(0, 0), (0, 0), (12, 0), (0, 16)])
    close(told.image, image_of(padded))
    assert (told.geometry.spacing, told.raw.full_lines.sum()) == ((3, 2, 2), 48)


def test_padding_that_centring_wraps_into_the_middle_is_no_undersampling(opened):
    volume = opened(np.roll(KSPACE, -8, -1) * (np.arange(64) >= 10))
    assert (volume.source, volume.raw.full_lines.sum()) == ("kspace", 54)


@pytest.mark.parametrize("limits", [(24, 47), (32, 40), (0, 63), (60, 63)])
@pytest.mark.parametrize("lines", [np.arange(64) >= 16, np.ones(64, bool), LINES])
def test_a_header_never_erases_measured_lines(opened, limits, lines):
    volume = opened(KSPACE * lines, ismrmrd_header=xml_header((48, 64), (48, 64), limits))
    close(volume.image, image_of(KSPACE * lines))
    assert (volume.source == "undersampled") == (lines is LINES)


@pytest.mark.parametrize(
    ("recon", "field_of_view", "shape"),
    [
        ((96, 128), (96, 192), (48, 64)),
        ((24, 32), (96, 192), (48, 64)),
        ((96, 96), (48, 96), (24, 32)),
    ],
)
def test_spacing_and_crop_follow_the_encoded_pixels(opened, recon, field_of_view, shape):
    volume = opened(KSPACE, ismrmrd_header=header((48, 64), (96, 192), recon, field_of_view))
    assert (volume.shape[1:], volume.geometry.spacing) == (shape, (3, 2, 3))


def test_oversampling_that_was_removed_after_the_header_was_written(opened):
    volume = opened(KSPACE, ismrmrd_header=header((96, 64), (192, 128), (48, 64), (96, 128)))
    assert (volume.shape[1:], volume.geometry.spacing) == ((48, 64), (3, 2, 2))


@pytest.mark.parametrize("empty", [0, 1, 2])
def test_an_empty_slice_hides_nothing(opened, tiny, empty):
    kspace = KSPACE * LINES * (np.arange(3) != empty)[:, None, None, None]
    volume = opened(kspace)
    np.testing.assert_array_equal(volume.raw.mask, [LINES] * 3)
    assert np.isfinite(reconstruct(volume, model=tiny).image).all()


def test_one_undersampled_slice_among_many_is_found(opened):
    kspace = coil_kspace((12, 1, 48, 64))
    kspace[0] *= LINES
    np.testing.assert_array_equal(opened(kspace).raw.mask.sum(axis=1), [LINES.sum()] + [64] * 11)


@pytest.mark.parametrize(
    "mask", [np.ones(64), np.roll(LINES, 1), np.fft.ifftshift(LINES), LINES & (np.arange(64) != 31)]
)
def test_the_data_outrank_a_mask_that_disagrees(opened, mask):
    volume = opened(KSPACE * LINES, mask=mask)
    np.testing.assert_array_equal(volume.raw.mask[0], LINES)
    assert "does not agree" in volume.notes[0]


@pytest.mark.parametrize(
    "store", [lambda m: m, lambda m: m[:, None, None], lambda m: m[:, None] * np.ones((48, 1))]
)
def test_a_mask_may_differ_by_slice(opened, store):
    masks = np.stack([Mask("random", seed=seed).lines(64) for seed in range(3)])
    volume = opened(KSPACE * masks[:, None, None], mask=store(masks))
    np.testing.assert_array_equal(volume.raw.mask, masks)
    assert not volume.notes


@pytest.mark.parametrize("store", [lambda m: m, lambda m: m[:, None]])
def test_a_square_file_may_skip_rows(opened, store):
    volume = opened(coil_kspace((1, 2, 64, 64)) * LINES[:, None], mask=store(LINES))
    assert (volume.phase_axis, volume.notes) == ("first", ())


def test_a_mask_beside_full_kspace_is_applied(opened):
    close(opened(KSPACE, mask=LINES).image, image_of(KSPACE * LINES))


def test_round_off_does_not_hide_a_2d_mask(opened):
    scattered = np.random.default_rng(0).random((48, 64)) < 0.5
    volume = opened(to_kspace(to_image(KSPACE * scattered)))
    np.testing.assert_array_equal(volume.raw.mask[0], scattered)


@pytest.mark.parametrize("level", [1e-9, 1e-6, 2e-6, 1e-5])
def test_faint_values_in_the_gaps_are_no_measurement(opened, level):
    faint = np.random.default_rng(0).normal(0, level * abs(KSPACE).max(), KSPACE.shape)
    np.testing.assert_array_equal(opened(KSPACE * LINES + faint).raw.mask, [LINES] * 3)


def test_a_shutter_is_no_mask(opened):
    y, x = np.ogrid[-1:1:48j, -1:1:64j]
    assert opened(KSPACE * (np.hypot(y, x) < 1)).source == "kspace"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda image: image * 1e-4,
        lambda image: image * 55,
        lambda image: image[:, ::-1],
        lambda image: image / image.max(axis=PLANE, keepdims=True),
    ],
    ids=["smaller", "larger", "upside down", "scaled by slice"],
)
def test_a_target_of_another_kind_leaves_the_scores_alone(opened, spoil):
    results = [
        reconstruct(opened(KSPACE, reconstruction_rss=target), method="zero-filled")
        for target in (image_of(KSPACE), spoil(image_of(KSPACE)))
    ]
    plain, spoiled = (result.metrics.reconstruction.psnr for result in results)
    assert spoiled == pytest.approx(plain, abs=0.01)
    assert results[1].volume.notes


@pytest.mark.parametrize(
    "shape", [(2, 1, 48, 40), (2, 8, 48, 40), (1, 32, 40, 36), (2, 48, 32, 32)]
)
def test_coils_on_the_last_axis_never_pass_for_columns(opened, shape):
    kspace = coil_kspace(shape)
    for stored in (kspace, np.moveaxis(kspace, 1, -1)):
        close(opened(stored).image, image_of(kspace))


def as_records(kspace, *names):
    return np.stack([kspace.real, kspace.imag], -1).view([(name, "f4") for name in names])[..., 0]


@pytest.mark.parametrize(
    "datasets",
    [
        {"kspace": np.stack([KSPACE.real, KSPACE.imag], -1)},
        {"kspace": np.stack([KSPACE.real, KSPACE.imag])},
        {"kspace": np.stack([KSPACE.real, KSPACE.imag], 2)},
        {"kspace": np.moveaxis(np.stack([KSPACE.real, KSPACE.imag]), 2, -1)},
        {"kspace": as_records(KSPACE, "real", "imag")},
        {"kspace": as_records(KSPACE, "re", "im")},
        {"kspace_real": KSPACE.real, "kspace_imag": KSPACE.imag},
        {"kspace/real": KSPACE.real, "kspace/imag": KSPACE.imag},
    ],
)
def test_real_and_imaginary_parts_in_their_usual_spellings(tmp_path, datasets):
    (volume,) = open_volumes(write_h5(tmp_path / "a.h5", **datasets))
    close(volume.image, image_of(KSPACE))


def test_stored_records_still_know_a_file_that_is_now_read_otherwise(opened):
    corner = np.fft.fft2(to_image(KSPACE), norm="ortho").astype("c8")
    volume = opened(corner)
    np.testing.assert_array_equal(volume.load_as_before(), image_of(corner))
    assert volume.earlier_digest != volume.digest
    for same in (
        opened(KSPACE * LINES),
        opened(KSPACE, ismrmrd_header=xml_header((48, 64), (24, 40))),
    ):
        assert same.earlier_digest == same.digest


def test_the_corpus_is_read_as_it_is_stored(shared):
    paths = [path for path in (shared / "mri/kspace").iterdir() if "undersampled" not in path.name]
    assert paths
    for path in paths:
        (volume,) = open_volumes(path)
        with h5py.File(path) as file:
            np.testing.assert_array_equal(volume.raw.read(0), file["kspace"][0])
        assert volume.raw.full_lines.all() and not volume.notes
        assert volume.digest == volume.earlier_digest
