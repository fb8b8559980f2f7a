import numpy as np
import pytest
from builders import write_h5

from napari_scndb import InputError, acquire, read_mask

LINES = [True, False, True, True, False]


@pytest.mark.parametrize(
    "text",
    [
        "1 0 1 1 0",
        "1\n0\n1\n1\n0\n",
        "\ufeff1;0;1;1;0\r\n;;;;\r\n",
        '"1","0","1","1","0"',
        "[1., 0., 1.,\n 1., 0.]",
        "TRUE\tFALSE\tTRUE\tTRUE\tFALSE",
        "1.000e+00\n0.000e+00\n1.000e+00\n1.000e+00\n0.000e+00",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    (tmp_path / "mask.csv").write_text(text, "utf-8")
    assert read_mask(tmp_path / "mask.csv").ravel().tolist() == LINES


def test_binary_forms(tmp_path):
    np.save(tmp_path / "mask.npy", np.array(LINES, "f4"))
    for path in (tmp_path / "mask.npy", write_h5(tmp_path / "mask.h5", mask=LINES)):
        assert read_mask(path).tolist() == LINES


def test_a_plane_of_whole_rows_sets_the_phase_axis(volume):
    rows = np.arange(48) % 4 == 0
    scan = acquire(volume, np.tile(rows[:, None], 64))
    assert (scan.phase_axis, scan.true_acceleration) == ("first", 4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 4 8 12", "only 0"),
        ("0 0 0", "samples nothing"),
        ("", "samples nothing"),
        ("a b", "not a mask"),
    ],
)
def test_refusals(tmp_path, text, cause):
    (tmp_path / "mask.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_mask(tmp_path / "mask.txt")
