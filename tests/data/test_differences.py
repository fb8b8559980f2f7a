import numpy as np
import pytest

from napari_scndb import Mask, Volume, reconstruct
from napari_scndb.data.differences import find_differences
from napari_scndb.pipeline.rows import result_row

BODY = np.pad(np.ones((48, 48), bool), 8)
HEALTHY = 100.0 * BODY


def cracked(row=30):
    image = HEALTHY.copy()
    image[row : row + 2, 20:36] = 60
    return image


def test_a_fracture_is_invented_or_lost_by_which_image_has_it():
    for kind, pair in (("invented", (HEALTHY, cracked())), ("lost", (cracked(), HEALTHY))):
        found = find_differences(*pair, BODY, 3)
        strongest = min(found, key=lambda own: own.contrast)
        assert {(own.kind, own.slice) for own in found} == {(kind, 3)}
        assert strongest.row in (30, 31) and 20 <= strongest.column < 36
        assert strongest.size >= 32 and strongest.contrast == pytest.approx(-0.25, abs=0.05)


def test_a_shift_of_one_pixel_and_weak_noise_are_no_structure():
    noise = np.random.default_rng(0).normal(0, 2, BODY.shape)
    assert find_differences(cracked(), cracked(31) + noise, BODY, 0) == []
    assert find_differences(0 * HEALTHY, cracked(), BODY, 0) == []


@pytest.mark.parametrize("deviation", [5, 12, 25])
def test_fresh_noise_is_next_to_no_structure_and_hides_no_strong_one(deviation):
    body = np.ones((200, 200), bool)
    first, second = 100 + np.random.default_rng(0).normal(0, deviation, (2, *body.shape))
    assert len(find_differences(first, second, body, 0)) <= 1
    assert len(find_differences(np.full(body.shape, 100.0), second, body, 0)) <= 1
    second[50:53, 40:70] -= 90
    assert find_differences(first, second, body, 0)[0].row in (50, 51, 52)


def test_the_strongest_invention_comes_first_with_its_pixels():
    image = cracked()
    image[44:47, 30:33] = 200
    spot, *others = find_differences(cracked(16), image, BODY, 0)
    assert (spot.kind, spot.row, spot.column, len(spot.pixels)) == ("invented", 45, 31, spot.size)
    assert spot.pixels.mean(axis=0) == pytest.approx([45, 31], abs=2)
    order = [(own.kind, -abs(own.contrast)) for own in others]
    assert order == sorted(order) and others[-1].kind == "lost"


def test_results_and_tables_have_them():
    volume = Volume.from_array(np.stack([HEALTHY] * 2))
    result = reconstruct(volume, Mask(), method=lambda _: cracked().astype(np.float32))
    row = result_row(result)
    assert {own.slice for own in result.differences} == {0, 1}
    assert (row["invented_structures"], row["lost_fraction"]) == (len(result.differences) / 2, 0)
    assert result.summary()["invented_structures"] == row["invented_structures"]
    assert reconstruct(volume.as_undersampled(), method="zero-filled").differences is None
