import json

import numpy as np
import pytest
from builders import coil_kspace, write_h5

from napari_scndb import (
    InputError,
    Lesion,
    Mask,
    Volume,
    acquire,
    insert_lesions,
    reconstruct,
    sweep,
)
from napari_scndb.data.captions import caption_of
from napari_scndb.data.lesion_scores import score_lesions
from napari_scndb.display.figure import draw_figure
from napari_scndb.pipeline.run import Run
from napari_scndb.pipeline.stored import sampling_options

KSPACE, PLACES = coil_kspace((2, 8, 48, 64)), np.arange(64)
CENTER = abs(PLACES - 31.5) < 8
R2 = CENTER | (PLACES % 2 == 0)


@pytest.fixture(scope="module")
def fast():
    return Volume.from_kspace(KSPACE * R2)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("settings", [{}, {"mask": "regular"}, {"mask": "equispaced", "seed": 3}])
def test_a_further_mask_falls_on_the_scan_s_own_lines(offset, is_turned, settings):
    own = (CENTER | (offset == PLACES % 2)) & (PLACES >= 9)
    kspace = KSPACE * own
    volume = Volume.from_kspace(kspace.swapaxes(2, 3) if is_turned else kspace)
    lines = acquire(volume, acceleration=4, **settings).lines
    assert not (lines & ~own).any() and lines[30:34].all()
    assert set(np.diff(np.flatnonzero(lines[42:]))) == {4}


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (Mask("regular", 3), "subset of its own, such as regular at 4×"),
        (Mask("random", 4), "subset"),
        (np.ones(64), "lacks 24 of the mask's lines"),
        (Mask("regular", 4, center_lines=24), "has 17 calibration lines"),
    ],
)
def test_a_mask_cannot_ask_for_lines_that_were_skipped(fast, mask, cause):
    with pytest.raises(InputError, match=cause):
        acquire(fast, mask)


@pytest.mark.parametrize("mask", [Mask("regular", 4), CENTER | (PLACES % 4 == 2)])
def test_grappa_s_image_is_the_reference_and_says_so(fast, cascade, mask):
    result, as_acquired = reconstruct(fast, mask, model=cascade), reconstruct(fast, method="grappa")
    np.testing.assert_array_equal(result.reference.image, as_acquired.image)
    assert as_acquired.metrics is None and result.metrics.zero_filled.psnr < 40
    assert "GRAPPA reference" in caption_of(result) and "GRAPPA's image" in " ".join(
        result.warnings
    )
    assert draw_figure(result, 0).axes[0].get_title() == "GRAPPA reference"
    record = json.loads(result.record_text())
    assert (record["settings"]["reference"], len(record["input_identity"])) == ("GRAPPA", 1)
    again = Run(fast, sampling_options(result.settings, fast)).result.settings
    assert (again.mask, again.sampled_lines) == (
        result.settings.mask,
        result.settings.sampled_lines,
    )


def test_an_image_that_grappa_cannot_unfold_is_no_reference():
    for kspace, cause in (
        (KSPACE[:, :1] * R2, "at least 2 coils"),
        (KSPACE * (PLACES % 2 == 0), "cannot calibrate"),
    ):
        with pytest.raises(InputError, match=cause):
            reconstruct(Volume.from_kspace(kspace), acceleration=4, method="zero-filled")


def test_a_full_scan_is_the_better_reference(fast):
    full = Volume.from_kspace(KSPACE)
    result = reconstruct(fast, Mask("regular", 4), method="zero-filled", reference=full)
    assert result.reference is full and "GRAPPA" not in caption_of(result)


def test_a_lesion_goes_in_as_the_scanner_would_have_recorded_it(fast):
    lesions = [Lesion(1, 26, 22, 6)]
    sick, truly = (insert_lesions(scan, lesions) for scan in (fast, Volume.from_kspace(KSPACE)))
    added, wanted = sick.raw.read(1) - fast.raw.read(1), (truly.raw.read(1) - KSPACE[1]) * R2
    assert np.linalg.norm(added - wanted) < 0.03 * np.linalg.norm(wanted)
    assert not sick.raw.read(1)[..., ~R2].any()
    runs = (reconstruct(scan, Mask("regular", 4), method="zero-filled") for scan in (sick, fast))
    (score,) = score_lesions(*runs, 1)
    assert 0.4 < score.kept < 0.95


def test_a_sweep_takes_multiples_of_the_scan_s_rate(fast, scndb, tmp_path):
    found = sweep(fast, method="zero-filled", lesions=True)
    assert [(row["acceleration"], row["reference"]) for row in found.rows] == [
        (rate, "GRAPPA") for rate in (4, 6, 8)
    ]
    path = write_h5(tmp_path / "fast.h5", kspace=KSPACE * R2)
    options = ("--method", "zero-filled", "--acceleration", 4)
    code, printed, _ = scndb("sweep", path, "-o", tmp_path / "out", *options)
    assert code == 0 and "GRAPPA reference" in printed
    for name in ("report.html", "sweep.csv"):
        assert "GRAPPA" in (tmp_path / "out" / name).read_text()
