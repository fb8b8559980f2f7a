"""The reader's notes, and GRAPPA's doubts, reach whoever looks at a result."""

import csv
import json

import numpy as np
import pytest
from builders import coil_kspace, write_h5
from raw_builders import complex_noise

from napari_scndb import Mask, Volume, open_volumes, reconstruct, save

NOTE = "k-space was centred on its peak"


@pytest.fixture
def shifted(tmp_path):
    (tmp_path / "scans").mkdir()
    return write_h5(tmp_path / "scans/Quixote.h5", kspace=np.roll(coil_kspace(), 9, -1))


def test_a_note_is_a_caution_and_is_saved_without_a_name(shifted, tmp_path):
    (volume,) = open_volumes(shifted)
    result = reconstruct(volume, method="zero-filled")
    assert result.warnings == volume.notes and NOTE in volume.notes[0]
    record = open_volumes(save(result, tmp_path / "out.h5"))[0].provenance
    assert record["notes"] == record["warnings"] == list(volume.notes)
    assert "Quixote" not in json.dumps(record)


def test_commands_tell_a_note_once_and_their_reports_keep_it(shifted, scndb, tmp_path):
    common = ("--method", "zero-filled", "-o")
    for arguments in (
        ("reconstruct", shifted, *common, tmp_path / "out.h5"),
        ("reconstruct", shifted.parent, "--batch", *common, tmp_path / "batch"),
        ("sweep", shifted, *common, tmp_path / "sweep"),
    ):
        code, *printed = scndb(*arguments)
        assert (code, str(printed).count(NOTE)) == (0, 1)
    (row,) = csv.DictReader((tmp_path / "batch/metrics.csv").read_text("utf-8-sig").splitlines())
    assert NOTE in row["cautions"]
    assert (tmp_path / "sweep/report.html").read_text("utf-8").count(NOTE) == 1


@pytest.mark.parametrize(
    ("n_coils", "mask", "is_worse"),
    [
        (8, Mask("regular", 2), False),
        (4, Mask("random", 4, 0.2), True),
        (1, Mask("random", 4, 0.2), True),
    ],
)
def test_grappa_does_not_fall_below_zero_filled_in_silence(n_coils, mask, is_worse):
    kspace = coil_kspace((1, n_coils, 64, 128))[0] + complex_noise(n_coils, 64, 128)
    full, fast = (
        reconstruct(Volume.from_kspace(k, axes="coil,row,column"), own, method="grappa")
        for k, own in ((kspace, mask), (kspace * mask.lines(128), None))
    )
    assert (full.metrics.reconstruction.psnr < full.metrics.zero_filled.psnr) == is_worse
    assert any("further from the reference" in text for text in full.warnings) == is_worse
    assert any("may be worse" in text for text in fast.warnings) == is_worse
