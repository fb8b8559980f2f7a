import csv
import shutil

import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series

from napari_scndb import open_volumes


@pytest.fixture
def cases(tmp_path):
    folder = tmp_path / "PHANTOM-77"
    write_series(folder / "=1+1", phantom())
    write_nifti(folder / "head.nii.gz", phantom())
    write_h5(folder / "knee.h5", kspace=coil_kspace())
    (folder / "head.json").write_text("{}")
    return folder


@pytest.fixture
def batch(scndb, cases, tiny_path, tmp_path):
    def run(*options, output=tmp_path / "out"):
        code, _, _ = scndb(
            "reconstruct", cases, "-o", output, "--batch", "--model", tiny_path, *options
        )
        with (output / "metrics.csv").open() as file:
            return code, {row["case"]: row for row in csv.DictReader(file)}

    return run


def column(rows, name):
    return [row[name] for row in rows.values()]


@pytest.mark.parametrize(("name", "suffix"), [("h5", ".h5"), ("nifti", ".nii.gz"), ("dicom", "")])
def test_a_bad_case_is_reported_and_a_rerun_skips_the_rest(batch, cases, tmp_path, name, suffix):
    (cases / "bad.h5").write_bytes(b"junk")
    code, rows = batch("--format", name)
    assert (code, list(rows)) == (1, ["'=1+1", "bad.h5", "head.nii.gz", "knee.h5"])
    assert column(rows, "status") == ["done", "failed", "done", "done"]
    assert rows["bad.h5"]["message"].startswith("bad.h5: damaged")
    assert "PHANTOM" not in (tmp_path / "out/metrics.csv").read_text()
    written = {f"{stem}{suffix}" for stem in ("=1+1", "head", "knee")}
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*written, "metrics.csv"}

    shutil.copy(cases / "knee.h5", cases / "bad.h5")
    code, again = batch("--format", name)
    assert (code, column(again, "status")) == (0, ["skipped", "done", "skipped", "skipped"])
    assert again["bad.h5"]["psnr"] == again["knee.h5"]["psnr"] == rows["knee.h5"]["psnr"] != ""


def test_other_settings_or_data_replace_nothing_unasked(batch, cases, tmp_path):
    _, first = batch()
    code, refused = batch("--seed", 1)
    assert (code, set(column(refused, "status"))) == (1, {"failed"})
    assert column(refused, "psnr") == column(first, "psnr")
    write_nifti(cases / "head.nii.gz", phantom()[::-1])
    assert column(batch()[1], "status") == ["skipped", "failed", "skipped"]
    assert column(batch("--seed", 1, "--overwrite")[1], "status") == ["done"] * 3
    assert open_volumes(tmp_path / "out/head.h5")[0].provenance["settings"]["seed"] == 1


def test_clashing_names_and_an_output_among_the_cases(batch, cases):
    write_nifti(cases / "knee.nii", phantom())
    assert batch(output=cases / "out")[0] == batch(output=cases / "out")[0] == 0
    assert {"knee.h5.h5", "knee.nii.h5"} < {path.name for path in (cases / "out").iterdir()}


def test_someone_elses_table_is_kept(scndb, cases, tmp_path):
    (tmp_path / "metrics.csv").write_text("my,own")
    code, _, (line,) = scndb("reconstruct", cases, "-o", tmp_path, "--batch")
    assert (code, (tmp_path / "metrics.csv").read_text()) == (1, "my,own")
    assert "--overwrite" in line
