import csv
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import pydicom
import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series

from napari_scndb import open_volumes, save
from napari_scndb.data.options import Options
from napari_scndb.io.tables import read_table
from napari_scndb.pipeline.batch import BatchRun
from napari_scndb.pipeline.cases import Case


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
        with (output / "metrics.csv").open(encoding="utf-8") as file:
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


def test_overwriting_deletes_nothing_that_is_not_a_result(batch, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "metrics.csv").write_text("my,own")
    scan = write_h5(out / "knee.h5", kspace=coil_kspace()).read_bytes()
    assert batch("--overwrite")[0] == 0
    assert (out / "kept-1-metrics.csv").read_text() == "my,own"
    assert (out / "kept-1-knee.h5").read_bytes() == scan


@pytest.mark.parametrize("n_refusals", [2, 99])
def test_a_table_that_a_spreadsheet_holds_open_stops_no_case(
    batch, tmp_path, monkeypatch, n_refusals
):
    def replace_unless_held(draft, target):
        if target.name == "metrics.csv" and next(refusals, False):
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    batch()
    replace, refusals = Path.replace, iter([True] * n_refusals)
    monkeypatch.setattr(Path, "replace", replace_unless_held)
    assert batch("--seed", 1, "--overwrite")[0] == 0
    name = "metrics.csv" if n_refusals == 2 else "new-1-metrics.csv"
    rows = read_table(tmp_path / "out" / name, "case")
    assert [(row["status"], row["seed"]) for row in rows] == [("done", "1")] * 3


def test_an_anonymised_case_is_done_again_and_loses_the_name(batch, cases, tmp_path):
    batch("--format", "dicom")
    for file in (cases / "=1+1").iterdir():
        dataset = pydicom.dcmread(file)
        dataset.PatientName = "Anonymous"
        dataset.save_as(file)
    assert column(batch("--format", "dicom")[1], "status") == ["failed", "skipped", "skipped"]
    assert batch("--format", "dicom", "--overwrite")[1]["'=1+1"]["status"] == "done"
    assert pydicom.dcmread(min((tmp_path / "out/=1+1").iterdir())).PatientName == "Anonymous"


def test_other_kspace_under_the_same_target_is_another_scan(batch, cases):
    statuses = []
    for kspace in (coil_kspace(), coil_kspace(), coil_kspace()[:, :2]):
        write_h5(cases / "knee.h5", kspace=kspace, reconstruction_rss=phantom((2, 48, 64)))
        statuses.append(batch("--overwrite")[1]["knee.h5"]["status"])
    assert statuses == ["done", "skipped", "done"]


def test_no_row_of_an_interrupted_batch_describes_a_replaced_result(batch, monkeypatch):
    def save_then_stop(result, path, **options):
        save(result, path, **options)
        if path.stem == "head":
            raise KeyboardInterrupt

    batch()
    monkeypatch.setattr("napari_scndb.pipeline.batch.save", save_then_stop)
    code, rows = batch("--seed", 1, "--overwrite")
    assert (code, column(rows, "status")) == (130, ["done", "interrupted", "done"])
    assert column(rows, "seed") == ["1", "", "0"]


def test_two_batches_at_once_share_the_work_and_the_table(cases, tmp_path):
    (tmp_path / "more").mkdir()
    write_nifti(tmp_path / "more/other.nii", phantom())

    def run(folder):
        started = BatchRun(folder, tmp_path / "out", "h5", False, print)
        barrier.wait()
        return [item.status for item in started.run(Case(folder), Options(method="zero-filled"))]

    barrier = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        statuses = Counter(chain(*pool.map(run, [cases, cases, tmp_path / "more"])))
    assert statuses == {"done": 4, "skipped": 3}
    assert len(read_table(tmp_path / "out/metrics.csv", "case")) == 4


def test_the_table_has_the_cautions_and_no_folder_names(batch, cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (references := Path("PHANTOM 77 full")).mkdir()
    (references / "head.nii.gz").write_bytes(b"junk")
    (cases / "gone.nii").symlink_to(tmp_path / "PHANTOM-77 elsewhere/scan.nii")
    _, rows = batch("--undersampled", "--reference", references)
    assert rows["head.nii.gz"]["message"].startswith("reference/head.nii.gz: damaged")
    assert not any(word in str(rows) for word in ("PHANTOM", tmp_path.name))
    assert "not 12×" in batch("--acceleration", 12)[1]["head.nii.gz"]["cautions"]


@pytest.mark.parametrize("is_packed", [False, True])
def test_no_message_names_a_file_or_a_series_inside_a_case(scndb, tmp_path, is_packed):
    cases, tags = tmp_path / "cases", {"stem": "Quixote", "SeriesDescription": "Don Quixote T1"}
    inner = [cases / f"00{number}" / "Quixote, Don: Sr" for number in range(4)]
    write_series(inner[0], phantom(), **tags)
    (inner[0] / "Quixote1").write_bytes((inner[0] / "Quixote1").read_bytes()[:-999])
    write_series(inner[1], phantom(), ImageType=["ORIGINAL", "PRIMARY", "P"], **tags)
    write_series(inner[2], phantom(), Modality="CT", **tags)
    write_series(inner[3], phantom(), edit=lambda d, i: setattr(d, "SeriesNumber", i), **tags)
    for folder in inner if is_packed else ():
        shutil.make_archive(folder.parent, "zip", folder.parent)
        shutil.rmtree(folder.parent)
    lines = scndb("reconstruct", cases, "-o", tmp_path / "out", "--batch", "--method", "grappa")[2]
    messages = [row["message"] for row in read_table(tmp_path / "out/metrics.csv", "case")]
    assert "Quixote" in str(lines)
    assert not any(word in str(messages) for word in ("Quixote", "Don", "Sr"))
    causes = ("shorter than", "only magnitude", "no DICOM images", "holds 3 volumes")
    for number, (message, cause) in enumerate(zip(messages, causes, strict=True)):
        assert message.startswith(f"00{number}")
        assert cause in message
