import numpy as np
import pytest

from napari_scndb import InputError, Mask
from napari_scndb.physics.masks import (
    BENCHMARK_KINDS,
    LINE_KINDS,
    calibration_lines,
    true_acceleration,
)

# fastMRI's own output for seed 42 at (320, 4), (320, 8), (368, 4) and (368, 8):
# the count, the first four columns and the sum of all.
GOLDEN = {
    "random": "85 4 5 6 10 13100, 43 6 10 29 32 6807, 99 4 5 6 10 17670, 51 6 10 29 32 9545",
    "equispaced": "100 2 6 10 14 15987, 51 6 14 22 30 8236, 113 2 6 10 14 20792, "
    "59 6 14 22 30 10944",
    "equispaced_fraction": "80 3 8 14 19 12835, 39 6 17 29 40 6227, 91 3 8 14 19 16698, "
    "45 6 17 29 40 8235",
    "magic": "99 3 7 11 15 15914, 52 7 15 23 31 8441, 114 3 7 11 15 21075, 59 7 15 23 31 10988",
    "magic_fraction": "75 1 7 13 19 11876, 39 7 19 31 43 6214, 86 1 7 13 19 15697, "
    "44 7 19 31 43 8059",
}


@pytest.mark.parametrize("kind", GOLDEN)
def test_matches_fastmri(kind):
    cases = [(320, 4), (320, 8), (368, 4), (368, 8)]
    for (width, rate), expected in zip(cases, GOLDEN[kind].split(","), strict=True):
        columns = np.flatnonzero(Mask(kind, rate, seed=42).lines(width))
        assert [len(columns), *columns[:4], columns.sum()] == [*map(int, expected.split())]


@pytest.mark.parametrize("kind", BENCHMARK_KINDS)
def test_every_width_and_rate_samples_the_centre(kind):
    for width in [*range(1, 40), 255, 320]:
        for rate in range(2, 13):
            lines = Mask(kind, rate, seed=width).lines(width)
            assert lines.shape == (width,)
            assert calibration_lines(lines).sum() >= max(1, round(width * 0.32 / rate))
            assert width < 255 or 0.7 * rate < true_acceleration(lines) < 1.7 * rate


def test_variable_density_is_exact_and_denser_near_the_centre():
    masks = np.array([Mask("variable_density", 4, seed=seed).lines(320) for seed in range(50)])
    assert set(masks.sum(axis=1)) == {80}
    assert masks[:, 100:140].mean() > 3 * masks[:, :40].mean()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("rosette", 4), "unknown mask"),
        (("random", 1), "from 2 to 12"),
        (("random", float("nan")), "from 2 to 12"),
        (("equispaced", 2.5), "whole acceleration"),
        (("random", 4, 0.25), "impossible mask"),
        (("equispaced_fraction", 4, 0.25), "impossible mask"),
        (("magic", 4, 1.5), "between 0 and 1"),
        (("random", 4, None, -1), "seed"),
    ],
)
def test_impossible_masks_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Mask(*arguments)


def test_a_wide_centre_shows_in_the_true_rate():
    assert true_acceleration(Mask("equispaced", 4, 0.25).lines(320)) == 320 / 140


@pytest.mark.parametrize("width", [96, 97, 320])
@pytest.mark.parametrize("rate", [1, 2, 3, 5])
def test_regular_takes_every_rth_line_through_the_centre_and_24_more(width, rate):
    offsets = np.arange(width) - width // 2
    lines = Mask("regular", rate, seed=width).lines(width)
    assert lines[np.abs(offsets) <= 11].all()
    outer = np.abs(offsets) > 12
    np.testing.assert_array_equal(lines[outer], offsets[outer] % rate == 0)
    bare = Mask("regular", rate, center_lines=0).lines(width)
    np.testing.assert_array_equal(bare, offsets % rate == 0)


@pytest.mark.parametrize("kind", LINE_KINDS)
def test_any_kind_takes_a_count_and_both_cuts(kind):
    whole = Mask(kind, 4, 0.1).lines(320)
    np.testing.assert_array_equal(Mask(kind, 4, center_lines=32).lines(320), whole)
    for cuts, (first, end) in [
        ({"partial_fourier": "6/8"}, (80, 320)),
        ({"phase_resolution": 0.5}, (80, 240)),
        ({"partial_fourier": 6 / 8, "phase_resolution": 0.5}, (120, 240)),
    ]:
        kept = np.flatnonzero(Mask(kind, 4, 0.1, **cuts).lines(320)).tolist()
        assert kept == [line for line in range(first, end) if whole[line]]


def test_no_cut_takes_the_centre_line():
    for width in range(1, 70):
        for share in (0.01, 0.5, 1):
            mask = Mask("regular", 2, partial_fourier=0.5, phase_resolution=share)
            assert mask.lines(width)[width // 2]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "regular", "acceleration": 2.5}, "whole acceleration"),
        ({"center_lines": 0}, "whole number from 1"),
        ({"center_lines": 8, "center_fraction": 0.1}, "not both"),
        ({"center_lines": 16}, "leave no other lines"),
        ({"kind": "regular", "center_lines": 65}, "more than k-space's 64"),
        ({"partial_fourier": 0.4}, "from 4/8 to 1"),
        ({"phase_resolution": 50}, "at most 1"),
    ],
)
def test_impossible_scanner_settings_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Mask(**settings).lines(64)
