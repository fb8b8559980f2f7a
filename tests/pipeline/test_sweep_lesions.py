import json

import numpy as np
import pytest
from builders import coil_kspace, phantom

from napari_scndb import InputError, Lesion, Mask, Volume, reconstruct, sweep
from napari_scndb.display.comparison import Comparison
from napari_scndb.display.row_names import RowNames
from napari_scndb.io.tables import read_table
from napari_scndb.physics.simulate import with_noise

KSPACE = coil_kspace((1, 6, 96, 64))
REGULAR = {"mask": "regular", "center_lines": 12, "lesion_size": 2}


@pytest.fixture(autouse=True)
def quick_report(monkeypatch):
    monkeypatch.setattr("napari_scndb.display.sweep_report._png", lambda _: b"")


@pytest.fixture(scope="module")
def raw():
    return Volume.from_kspace(KSPACE)


def places(row):
    return [tuple(score["lesion"].values()) for score in row["each_lesion"]]


def test_it_places_as_many_as_the_answer_needs_and_all_methods_get_the_same(raw):
    found = sweep(raw, method=["sense", "zero-filled"], acceleration=2, **REGULAR)
    good, bad = found.rows
    assert (good["lesions_passed"], bad["placements"]) == (1, 2)
    assert 2 < good["placements"] < 10 and good["lesions_passed_low"] > 0.9
    assert places(good)[: bad["lesions"]] == places(bad)
    assert {place[-1] for place in places(bad)} == {0.5, -0.5, 0.2, -0.2}
    assert [row["safe"] for row in found.protocols] == [True, False]
    assert all(
        words in found.answers[0]
        for words in ("is safe", "2 pixels at ±20% and ±50% contrast", "One slice proves little")
    )


def test_the_seed_moves_the_lesions_and_they_go_over_slices_and_masks():
    image = phantom((5, 64, 64))
    image[0, :, :40] = image[0, :40] = 0  # next to nothing is left of the organ
    settings = {"method": "zero-filled", "acceleration": 2, "min_contrast": 0.01, "lesion_size": 2}
    found = sweep(Volume.from_array(image), mask=["random", "regular"], seed=[0, 1], **settings)
    for row, n_masks in zip(found.rows, (3, 3, 1, 1), strict=True):
        assert {place[0] for place in places(row)} == {1, 2, 3, 4}
        assert len({score["mask"] for score in row["each_lesion"]}) == n_masks
    assert not set(places(found.rows[2])) & set(places(found.rows[3]))
    assert [row["seeds"] for row in found.protocols] == [[0, 1], [0, 1]]
    assert "4 slices of one scan prove little" in found.answers[0]


def test_a_stored_row_gets_more_placements_if_another_threshold_needs_them(raw, tmp_path):
    settings = {"method": "zero-filled", "acceleration": 2, "output": tmp_path, **REGULAR}
    (first,) = sweep(raw, **settings).rows
    (again,) = sweep(raw, **settings).rows
    (more,) = sweep(raw, min_contrast=0.1, **settings).rows
    assert again == first and more["seconds"] == first["seconds"]
    assert more["placements"] > 2 and places(more)[: first["lesions"]] == places(first)
    (listed,) = read_table(tmp_path / "sweep.csv", "id")
    assert (float(listed["lesions_passed"]), listed["min_contrast"]) == (1, "0.1")
    with pytest.raises(InputError, match="other lesions"):
        sweep(raw, lesion_contrast=0.3, **settings)


def test_noise_moves_the_scores_and_not_the_default_answer(raw):
    noisy = Volume.from_kspace(with_noise(KSPACE[0], 8, np.random.default_rng(0))[None])
    found = sweep(noisy, method="sense", acceleration=2, **REGULAR)
    (row,), mask = found.rows, Mask("regular", 2, center_lines=12)
    result = reconstruct(noisy, mask, method="sense")
    error = (result.image - raw.image)[0][result.body(0)] / result.data_range
    true = -10 * np.log10(np.mean(error**2))
    assert row["tissue_psnr"] > true + 3
    assert row["noise_free_psnr"] == pytest.approx(true, abs=1)
    assert row["noise_psnr"] == pytest.approx(result.tissue_psnr_of(0, raw.image[0]), abs=1)
    assert row["noise_psnr"] < 35 and found.protocols[0]["safe"]
    assert row["lesion_detectability"] < 0.85 * row["full_scan_detectability"]


@pytest.mark.parametrize("lesions", [None, [Lesion(0, 40, 20, 2, 0.5), Lesion(0, 60, 40, 6, 0.5)]])
def test_the_figure_quotes_the_lesion_that_it_enlarges(raw, lesions, monkeypatch):
    drawn = []
    monkeypatch.setattr(Comparison, "draw", lambda self, *_: drawn.append(self))
    found = sweep(raw, method="zero-filled", acceleration=[2, 3], lesions=lesions, mask="regular")
    found._report.figure()
    monkeypatch.undo()
    (comparison,), lesion = drawn, drawn[0]._quoted
    texts = [text.get_text() for text in comparison.figure().axes[0].texts]
    assert all(
        own.start <= at < own.stop
        for own, at in zip(comparison.region, (lesion.row, lesion.column), strict=True)
    )
    for row, cell in zip(found.rows, comparison.cells, strict=True):
        kept = next(own["kept"] for own in row["each_lesion"] if own["lesion"] == vars(lesion))
        assert any(text.endswith(f"lesion {kept:.0%}") for text in texts)
        shown = reconstruct(
            comparison.reference, Mask("regular", row["acceleration"]), method="zero-filled"
        )
        np.testing.assert_allclose(cell.image, shown.image[0], atol=1e-3)


def test_a_scan_without_room_is_swept_without_lesions_and_says_so():
    found = sweep(Volume.from_array(phantom((1, 6, 64))), method="zero-filled", acceleration=2)
    assert "no lesions were scattered: " in found.warnings[0]
    assert "no rate to be safe" in found.answers[0]


def test_lattices_and_denoise_are_settings_too(raw, cascade):
    quick = {"placements": 1, "center_lines": 12}
    found = sweep(
        raw, method="zero-filled", mask="caipirinha", factors="2x2", shift=[0, 1], **quick
    )
    assert [line[1] for line in found.table[1:]] == [f"caipirinha 2x2 shift {n}" for n in (0, 1)]
    found = sweep(raw, model=cascade, acceleration=2, denoise=[0, 1], lesions=False)
    assert [line[0] for line in found.table[1:]] == [f"SC-NDB, denoise {n}.0" for n in (0, 1)]


def test_a_folder_whose_lesions_0_3_0_scattered_keeps_its_rows(raw, tmp_path):
    """Its store is that of placed lesions, at the first format."""
    fixed = [Lesion(0, 40, 20, 4, 0.5), Lesion(0, 60, 40, 4, -0.5)]
    settings = {"method": "zero-filled", "acceleration": 2, "output": tmp_path}
    rows, record = sweep(raw, lesions=fixed, **settings).rows, tmp_path / ".scndb-sweep/sweep.json"
    identity = json.loads(record.read_text()) | {"scndb_sweep_format": 1}
    del identity["scattered"]
    record.write_text(json.dumps(identity))
    found = sweep(raw, lesions=True, **settings)
    assert found.rows == rows and "0.3.0 began this folder" in found.warnings[0]
    with pytest.raises(InputError, match="other lesions"):
        sweep(raw, lesion_size=3, **settings)


@pytest.mark.parametrize(
    ("steps", "names"), [(None, ["SC-NDB"]), ([2, 4], ["SC-NDB, 2 steps", "SC-NDB, 4 steps"])]
)
def test_default_steps_that_follow_the_rate_stay_one_curve(quick_path, steps, names):
    volume = Volume.from_kspace(coil_kspace((1, 4, 48, 96)))
    settings = {"mask": "regular", "acceleration": [2, 8], "model": quick_path, "lesions": False}
    protocols = sweep(volume, steps=steps, **settings).protocols
    assert {row["steps"] for row in protocols} == {2, 4}
    assert sorted(RowNames(protocols).curves(protocols)) == names
