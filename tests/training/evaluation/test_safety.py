from collections import Counter

import pytest
from builders import coil_kspace, phantom, write_h5

from napari_scndb import Volume
from napari_scndb.io.tables import read_table
from scndb_training.cli import main
from scndb_training.evaluation.safety import lesion_sets


def test_every_size_that_fits_comes_once_bright_and_once_dark():
    volume = Volume.from_array(phantom((1, 64, 64)), spacing=(3, 2, 2))
    sets = list(lesion_sets(volume, [2, 8, 20, 200], "last", 0))
    counts = Counter((lesion.diameter, lesion.contrast) for own in sets for lesion in own)
    assert counts == {(size, contrast): 1 for size in (2, 8, 20) for contrast in (0.5, -0.5)}


@pytest.mark.parametrize(("field", "unit"), [([], "pixels"), (["--field-of-view", 128], "mm")])
def test_raw_data_under_a_scanner_s_mask_on_both_axes(command, tiny_path, tmp_path, field, unit):
    path = write_h5(tmp_path / "raw.h5", kspace=coil_kspace((1, 4, 64, 64)))
    options = ["--split", "all", "--protocol", "R3", "--center-lines", 8, "--size", "2,10"]
    methods = ["--model", tiny_path, "--method", "zero-filled", "-o", tmp_path / "a.csv"]
    code, table, _ = command(main, "safety", path, *options, *methods, *field)
    assert (code, f"| 2 {unit} | 10 {unit} |" in table) == (0, True)
    lines = [line.split(" | ") for line in table.splitlines() if "Zero-filled" in line][:2]
    assert [line[4] for line in lines] == ["last", "first"]
    for line in lines:
        (small, _, same, _), (large, *_) = (cell.replace("%", "").split() for cell in line[6:8])
        assert 33 < int(small) == int(same) < int(large) < 100
    assert len(read_table(tmp_path / "a.csv", "kept")) == 2 * 2 * 4


def test_a_clean_image_is_checked_too(command, scan_file, tiny_path):
    options = ["--split", "all", "--model", tiny_path, "--protocol", "4x", "--size", 4]
    code, text, _ = command(main, "safety", scan_file, *options, "--phase-axis", "last")
    assert (code, "of 1 fully sampled slices marked as undersampled" in text) == (0, True)
