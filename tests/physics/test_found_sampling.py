import numpy as np
import pytest
from builders import phantom

from napari_scndb import Mask, Volume, acquire, open_sample, open_volumes
from napari_scndb.physics.detection.found_sampling import find_sampling
from napari_scndb.physics.detection.stated_sampling import StatedSampling
from napari_scndb.physics.fourier import keep_lines, to_image, to_kspace
from napari_scndb.physics.masks import overlap

HALF = Mask("regular", 1, phase_resolution=0.5)
SIX_EIGHTHS = Mask("regular", 1, partial_fourier=6 / 8)


@pytest.fixture(scope="module")
def brain():
    return Volume.from_array(open_sample().image[9:16:3, 32:224])


def stored(volume, mask, phase_axis="last"):
    """As a 12-bit image, and the true lines."""
    scan = acquire(volume, mask, phase_axis=phase_axis)
    slices = np.stack([scan.zero_filled(index) for index in range(len(scan))])
    return np.rint(slices / slices.max() * 4095), scan.lines


@pytest.mark.parametrize("axis", ["last", "first"])
@pytest.mark.parametrize(
    "mask",
    [
        *(Mask("regular", rate) for rate in (2, 3, 4)),
        Mask(),
        Mask(center_fraction=0.12),
        HALF,
        SIX_EIGHTHS,
    ],
    ids=["R2", "R3", "R4", "4x", "wide centre", "half", "6/8"],
)
def test_lines_and_axis_are_found(brain, mask, axis):
    slices, lines = stored(brain, mask, axis)
    found = find_sampling(slices)
    assert (found.verdict, found.phase_axis) == ("known", axis)
    assert overlap(found.lines, lines) > 0.9
    assert found.is_aliased == (mask.acceleration > 1)


def test_the_description(brain):
    mask = Mask("regular", 2, partial_fourier=6 / 8)
    found = find_sampling(stored(brain, mask)[0], StatedSampling("last", partial_fourier=True))
    np.testing.assert_array_equal(found.lines, mask.lines(256))
    assert found.description == (
        "regular 2× with 24 centre lines, partial Fourier 6/8 on the last axis (108 of 256 lines), "
        "from the header and the image"
    )


def test_random_lines_are_unknown(brain):
    found = find_sampling(stored(brain, Mask("random", 4))[0])
    assert (found.verdict, found.phase_axis, found.lines) == ("unknown", "last", None)


def test_only_the_chosen_axis_is_searched(brain):
    assert find_sampling(stored(brain, Mask())[0], phase_axis="first").verdict == "full"


def test_clean_images_are_fully_sampled(brain):
    interpolated = np.abs(to_image(np.pad(to_kspace(brain.image), [(0, 0), (96, 96), (128, 128)])))
    drawn = np.zeros((2, 128, 128))
    drawn[:, 30:90, 40:72] = 100
    for slices in (
        brain.image,
        brain.image * 1e-20,
        interpolated,
        phantom((5, 48, 40)),
        drawn,
        0 * drawn,
    ):
        assert find_sampling(slices).verdict == "full"
    assert find_sampling(interpolated, StatedSampling("last", 256, 192, 100, 100)).verdict == "full"


@pytest.mark.parametrize(
    ("fraction", "stated"),
    [
        (0.625, StatedSampling("last", 160, 192, 62.5, 133.3)),
        (0.625, StatedSampling("last", 160, 192, 100, 100)),
        (0.625, StatedSampling("last", percent_sampling=62.5)),
        (0.625, StatedSampling("last", 120, 192, 62.5, 75)),
    ],
    ids=["Siemens", "matrix alone", "percentage alone", "a narrow field padded with air"],
)
def test_the_header_gives_the_resolution(brain, fraction, stated):
    slices, lines = stored(brain, Mask("regular", 1, phase_resolution=fraction))
    np.testing.assert_array_equal(find_sampling(slices, stated).lines, lines)


def test_a_header_that_counts_partial_fourier_as_resolution(brain):
    slices, lines = stored(brain, SIX_EIGHTHS)
    found = find_sampling(slices, StatedSampling("last", 192, 192, 75, 100))
    np.testing.assert_array_equal(found.lines, lines)


def test_lines_that_the_scanner_filled_are_not_claimed_empty(brain):
    assert (
        find_sampling(brain.image, StatedSampling("first", 96, 256, 50, 100, True)).verdict
        == "full"
    )


def test_a_real_multi_coil_scan(shared):
    (volume,) = open_volumes(shared / "mri/kspace/brain_pulseq-1_16coil.h5")
    assert find_sampling(volume.image).verdict == "full"
    slices, lines = stored(volume, Mask("regular", 2))
    assert overlap(find_sampling(slices).lines, lines) > 0.85


def test_a_phantoms_own_grid_is_no_ghost(shared):
    (volume,) = open_volumes(shared / "mri/kspace/phantom_pulseq-2_1coil.h5")
    assert find_sampling(volume.image).verdict == "full"
    slices, lines = stored(volume, Mask("regular", 3))
    assert overlap(find_sampling(slices).lines, lines) > 0.85


@pytest.mark.parametrize("case", ["enhanced_siemens_time_series", "mosaic_blank_tiles"])
def test_the_faint_ghost_of_epi_is_no_mask(shared, case):
    assert not open_volumes(shared / "dicom" / case)[0].found_sampling.is_aliased


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(24))
def test_any_image_and_header_get_an_answer(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 4), *rng.integers(30, 100, 2))
    noise = rng.uniform(size=shape)
    tiles = np.tile(noise[..., : rng.integers(2, 20)], 50)[..., : shape[2]]
    image = [
        noise,
        noise > 0.999,
        tiles,
        noise[:, :1] + 0 * noise,
        noise[..., :1] + 0 * noise,
        phantom(shape),
    ][seed % 6]
    stated = StatedSampling(
        "first", *rng.integers(1, 120, 2).tolist(), *rng.uniform(1, 150, 2).tolist(), True
    )
    for header in (None, stated):
        found = find_sampling(np.float32(image * 10.0 ** rng.integers(-30, 30)), header)
        assert (found.lines is not None) == (found.verdict == "known")
        if found.lines is not None:
            assert len(found.lines) == shape[2 if found.phase_axis == "last" else 1]
            assert found.lines[len(found.lines) // 2]


def test_a_pattern_along_the_headers_readout_is_no_ghost():
    images = np.abs(keep_lines(open_sample().image[12:13], Mask("regular", 3).lines(256)))
    assert find_sampling(images).is_aliased
    assert not find_sampling(images, StatedSampling(phase_axis="first")).is_aliased
