import json
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from builders import coil_kspace, phantom, write_h5

from napari_scndb import (
    InputError,
    Lesion,
    Mask,
    Volume,
    insert_lesions,
    open_volumes,
    reconstruct,
    save,
    scatter_lesions,
)
from napari_scndb.data.captions import caption_of
from napari_scndb.data.lesion_scores import ghost_shifts, score_lesions
from napari_scndb.data.lesions import Organ
from napari_scndb.data.noise import NoiseSample
from napari_scndb.display.figure import draw_figure
from napari_scndb.display.listing import one_line
from napari_scndb.methods import METHODS
from napari_scndb.physics.fourier import to_image

SPOT = Lesion(1, 28, 26, 4, 0.5)


@pytest.fixture
def raw(tmp_path):
    return open_volumes(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))[0]


def pair(volume, lesions, mask, **settings):
    return [reconstruct(v, mask, **settings) for v in (insert_lesions(volume, lesions), volume)]


@pytest.mark.parametrize("diameter", [1, 4, 9.5])
def test_a_lesion_has_its_area_in_millimetres_on_oblong_pixels(diameter):
    coverage = Lesion(0, 20, 20, diameter).coverage((40, 40), (2, 0.5))
    assert coverage.sum() * 2 * 0.5 == pytest.approx(np.pi * diameter**2 / 4, rel=0.06)
    assert np.array_equal(coverage[1:, 1:], coverage[:0:-1, :0:-1])


def test_a_lesion_changes_its_disc_alone_and_can_be_taken_out(volume):
    sick = insert_lesions(volume, [SPOT])
    ratio = sick.image / volume.image
    assert ratio[1, 28, 26] == pytest.approx(1.5)
    assert np.ptp(np.argwhere(ratio != 1), axis=0).tolist() == [0, 4, 4]
    assert sick.identity != volume.identity
    assert insert_lesions(sick, []) is volume


def test_raw_data_gets_it_through_each_coil_s_own_gain_and_phase(raw):
    before, after = (to_image(v.raw.read(1)) for v in (raw, insert_lesions(raw, [SPOT])))
    np.testing.assert_allclose(after[:, 28, 26], 1.5 * before[:, 28, 26], rtol=0.01)
    np.testing.assert_allclose(after[:, :24], before[:, :24], atol=1e-3)


def test_padding_stays_empty_and_a_crop_keeps_the_place(tmp_path):
    kspace = coil_kspace() * (np.abs(np.arange(64) - 32) < 24)
    crop = np.linalg.norm(to_image(kspace), axis=1)[:, 5:-6, 8:-8]
    (volume,) = open_volumes(write_h5(tmp_path / "a.h5", kspace=kspace, reconstruction_rss=crop))
    sick = insert_lesions(volume, [SPOT])
    assert not sick.raw.read(1)[..., :9].any()
    change = (sick.image - volume.image)[1]
    assert np.argwhere(change > change.max() / 2).mean(axis=0) == pytest.approx([28, 26], abs=0.3)


@pytest.mark.parametrize(
    ("method", "model"), [*((m, "tiny") for m in METHODS), ("scndb", "cascade")]
)
@pytest.mark.parametrize("source", ["volume", "raw"])
def test_under_a_full_mask_every_method_keeps_all_of_it_and_changes_nothing_else(
    method, model, source, request
):
    if method == "bart" and not shutil.which("bart"):
        pytest.skip("needs the program bart")
    volume, model = map(request.getfixturevalue, (source, model))
    sick, clean = pair(volume, [SPOT], Mask("regular", 1), method=method, model=model)
    (score,) = score_lesions(sick, clean, 1)
    assert (score.kept, score.ghost) == pytest.approx((1, 0), abs=1e-3)
    rest = sick.volume.image - volume.image < 1e-3
    np.testing.assert_allclose(sick.image[rest], clean.image[rest], atol=2e-3)
    assert sick.differences == []


@pytest.mark.parametrize("axis", ["last", "first"])
def test_every_second_line_halves_a_lesion_and_puts_the_other_half_elsewhere(axis):
    flat = Volume.from_array(np.ones((2, 48, 64)))
    mask, settings = Mask("regular", 2, center_lines=0), {"simulation": "plain", "phase_axis": axis}
    sick, clean = pair(flat, [SPOT], mask, method="zero-filled", **settings)
    (score,) = score_lesions(sick, clean, 1)
    assert (score.kept, score.zero_filled_kept, score.ghost) == pytest.approx([0.5] * 3, abs=0.01)


def test_under_a_lattice_its_ghost_lies_off_its_own_lines():
    flat, mask = Volume.from_array(np.ones((2, 48, 64))), np.indices((48, 64)).sum(axis=0) % 2 == 0
    sick, clean = pair(flat, [SPOT], mask, method="zero-filled", simulation="plain")
    (score,) = score_lesions(sick, clean, 1)
    assert (score.kept, score.ghost) == pytest.approx([0.5] * 2, abs=0.01)
    organ, ghosts = Organ(flat, ["last"]), ghost_shifts(sick.settings, 0.25)
    for seed in range(20):
        lesions = organ.scatter(1, [SPOT] * 9, np.random.default_rng(seed), (), ghosts)
        places = np.array([(own.row, own.column) for own in lesions])
        assert np.linalg.norm((places[:, None] + (24, 32)) % (48, 64) - places, axis=2).min() > 7


def test_detectability_is_the_signal_over_the_noise_of_the_disc():
    flat, spot = Volume.from_array(np.full((1, 96, 96), 100.0)), Lesion(0, 48, 48, 4, -0.2)
    sick, clean = pair(flat, [spot], Mask("regular", 1), method="zero-filled")
    white = np.random.default_rng(0).normal(0, 5, (96, 96)).astype(np.float32)
    (score,) = score_lesions(sick, clean, 0, NoiseSample(2 * white, white))
    expected = 20 * np.linalg.norm(spot.coverage((96, 96), (1, 1))) / 5
    assert score.full_scan_detectability == pytest.approx(expected, rel=0.15)
    assert score.detectability == pytest.approx(score.full_scan_detectability / 2, rel=1e-3)


def test_scattered_lesions_keep_out_of_the_scalp_and_move_with_the_seed():
    radius = np.hypot(*np.indices((128, 128)) - 64)
    head = Volume.from_array(100.0 * (radius < 42) + 150 * ((radius > 46) & (radius < 58)))
    sets = [scatter_lesions(head, [3], count=40, seed=seed) for seed in range(5)]
    assert len({*map(tuple, sets)}) == 5
    assert 35 < max(radius[own.row, own.column] for one in sets for own in one) < 41


@pytest.mark.parametrize(("axis", "index"), [("last", "row"), ("first", "column")])
def test_scattered_lesions_lie_in_tissue_on_lines_of_their_own(axis, index):
    volume = Volume.from_array(phantom((5, 128, 128)), spacing=(3, 2, 2))
    lesions = scatter_lesions(volume, [4, 12], phase_axis=axis, count=4)
    assert [lesion.slice for lesion in lesions] == [0] * 4 + [2] * 4 + [4] * 4
    assert len({(lesion.diameter, lesion.contrast) for lesion in lesions}) == 4
    discs = [lesion.coverage((128, 128), (2, 2)) > 0 for lesion in lesions[:4]]
    assert sum(disc.any(axis=int(index == "row")).astype(int) for disc in discs).max() == 1
    assert volume.image[0][np.any(discs, axis=0)].min() > 50


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"row": 48}, "outside the volume"),
        ({"slice": -1}, "outside the volume"),
        ({"diameter": 30}, "0.25 to 24 mm wide"),
        ({"diameter": float("nan")}, "above 0"),
        ({"contrast": 50}, "0.5 for 50% brighter"),
        ({"contrast": 0}, "not 0"),
    ],
)
def test_an_impossible_lesion_is_refused(volume, change, cause):
    with pytest.raises(InputError, match=cause):
        insert_lesions(volume, [replace(SPOT, **change)])


def test_an_undersampled_scan_takes_no_lesion(volume):
    with pytest.raises(InputError, match="need a full scan"):
        insert_lesions(volume.as_undersampled(), [SPOT])


@pytest.mark.parametrize("name", ["a.h5", "a.nii.gz", "series"])
def test_every_export_says_so_and_so_does_what_is_made_from_it(volume, tmp_path, name):
    result = reconstruct(insert_lesions(volume, [SPOT]), method="zero-filled")
    assert json.loads(result.record_text())["settings"]["lesions"] == [vars(SPOT)]
    assert "LESIONS INSERTED" in draw_figure(result, 1).get_supxlabel()
    (saved,) = open_volumes(save(result, tmp_path / name))
    assert "LESIONS INSERTED" in one_line(saved)
    assert "LESIONS INSERTED" in caption_of(reconstruct(saved, method="zero-filled"))
    if name == "series":
        assert "LESIONS INSERTED" in pydicom.dcmread(saved.files[0]).SeriesDescription
    if name == "a.nii.gz":
        assert b"LESIONS INSERTED" in saved.nifti_header["descrip"].item()
