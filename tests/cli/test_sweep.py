import json
import re

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti

from napari_scndb import InputError, Mask, open_volumes, reconstruct
from napari_scndb.data.options import Options
from napari_scndb.io.tables import read_table
from napari_scndb.methods.zero_filled import ZeroFilled
from napari_scndb.pipeline.sweep import Sweep


@pytest.fixture
def sweep(scndb, tmp_path):
    def run(path, *options):
        if "--method" not in options:
            options = (*options, "--method", "zero-filled")
        if not any(str(option).startswith("--lesion") for option in options):
            options = (*options, "--no-lesions")
        return scndb("sweep", path, "-o", tmp_path / "out", *options)

    return run


@pytest.fixture
def table(tmp_path):
    return lambda: read_table(tmp_path / "out" / "sweep.csv", "method")


@pytest.fixture
def quick_report(monkeypatch):
    monkeypatch.setattr("napari_scndb.display.sweep_report._png", lambda _: b"")


def test_the_table_has_the_scores_of_reconstruct_and_the_report_stands_alone(
    sweep, table, cascade, cascade_path, tmp_path
):
    path = write_h5(tmp_path / "SMITH.h5", kspace=coil_kspace())
    methods = ["--method", "grappa, scndb", "--model", cascade_path, "-p", "regularisation=0.1,1"]
    masks = ["--mask", "regular", "--acceleration", "2,3,", "--center-lines", 12, "--lesions"]
    lenient = ["--min-psnr", 20, "--min-contrast", 0, "--max-invented", 99, "--max-lost", 1]
    code, text, _ = sweep(path, *methods, *masks, *lenient, "--placements", 1)
    assert (code, len(table())) == (0, 6)
    for row in table():
        parameters = dict(re.findall(r"(\w+)=(\S+)", row["parameters"]))
        mask = Mask("regular", float(row["acceleration"]), center_lines=12)
        same = reconstruct(
            open_volumes(path)[0], mask, method=row["method"], model=cascade, **parameters
        )
        assert float(row["tissue_psnr"]) == same.metrics.reconstruction.tissue_psnr
        assert float(row["true_acceleration"]) == same.true_acceleration
        assert bool(row["bound_coverage"]) == (row["method"] == "scndb")
        assert 0.3 < float(row["lesion_contrast"]) < 1.2
    answer = "GRAPPA, regularisation=0.1: 2.21× (regular R3), 45% of the scan time"
    page = (tmp_path / "out" / "report.html").read_text()
    assert answer in text
    assert answer in page
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"] * 2
    assert ("LESIONS INSERTED" in page, "SMITH" in page) == (True, False)


@pytest.mark.usefixtures("quick_report")
class TestFolder:
    def test_an_interrupted_sweep_keeps_its_rows_and_goes_on(
        self, sweep, table, scan_file, monkeypatch
    ):
        seen = []
        monkeypatch.setattr("napari_scndb.pipeline.sweep_lesions.why_no_replicas", lambda _: "none")

        def restore_slice(_, acquisition):
            seen.append(acquisition.zero_filled.tobytes())
            if len(seen) == 3:
                raise KeyboardInterrupt
            return acquisition.zero_filled

        monkeypatch.setattr(ZeroFilled, "restore_slice", restore_slice)
        options = ["--acceleration", "2,3,4", "--slices", 1]
        assert (sweep(scan_file, *options)[0], len(table())) == (130, 2)
        assert (sweep(scan_file, *options)[0], len(table())) == (0, 3)
        _, text, _ = sweep(scan_file, "--acceleration", "3,6", "--slices", 1, "--json")
        assert list(map(seen.index, seen)) == [0, 1, 2, 2, 4]
        assert [row["acceleration"] for row in json.loads(text)["rows"]] == [2, 3, 4, 6]

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            (["--lesion", "1,28,26"], "other lesions"),
            (["--lesions"], "other lesions"),
            (["--slices", 1], "other slices"),
            ([], "another scan"),
        ],
    )
    def test_rows_of_other_data_are_never_mixed_in(self, sweep, table, scan_file, change, cause):
        sweep(scan_file, "--acceleration", 2)
        before = table()
        if not change:
            write_nifti(scan_file, phantom() + 1)
        code, _, (line,) = sweep(scan_file, "--acceleration", 3, *change)
        assert (code, cause in line, table()) == (1, True, before)
        assert sweep(scan_file, "--acceleration", 3, *change, "--overwrite")[0] == 0
        assert [row["acceleration"] for row in table()] == ["3.0"]

    def test_a_file_of_the_user_s_is_kept(self, sweep, scan_file, tmp_path):
        (tmp_path / "out").mkdir()
        (tmp_path / "out" / "report.html").write_text("mine")
        assert sweep(scan_file)[0] == 1
        assert (tmp_path / "out" / "report.html").read_text() == "mine"
        assert sweep(scan_file, "--overwrite")[0] == 0
        assert (tmp_path / "out" / "kept-1-report.html").read_text() == "mine"

    def test_an_edited_mask_file_leaves_no_answer_behind(self, sweep, table, scan_file, tmp_path):
        for rate in (4, 2):
            np.save(tmp_path / "SMITH.npy", Mask("random", rate).lines(64))
            rows = json.loads(sweep(scan_file, "--mask-file", tmp_path / "SMITH.npy", "--json")[1])
        assert [row["status"] for row in table()] == ["outdated", "done"]
        assert [row["id"] for row in rows["rows"]] == [table()[1]["id"]]
        page = (tmp_path / "out" / "report.html").read_text()
        assert ("own mask 1" in page, "SMITH" in page) == (True, False)

    def test_a_suspended_sweep_stays_out_of_the_one_that_replaced_it(
        self, sweep, table, volume, scan_file, tmp_path
    ):
        settings = [Options.of(acceleration=rate, method="zero-filled") for rate in (2, 3)]
        suspended = Sweep(volume, settings)
        rows = filter(None, suspended.run(suspended.folder_at(tmp_path / "out")))
        next(rows)
        assert sweep(scan_file, "--acceleration", 4, "--overwrite")[0] == 0
        with pytest.raises(InputError, match="another sweep has replaced"):
            next(rows)
        assert len(table()) == len(list(tmp_path.glob("out/.scndb-sweep/*.npz"))) == 1

    def test_a_setting_that_cannot_run_is_a_row_and_all_methods_get_the_same_data(
        self, sweep, table, scan_file
    ):
        options = ["--method", "grappa,zero-filled", "--mask", "regular", "--acceleration", 2]
        code, text, lines = sweep(scan_file, *options, "--center-lines", "0,12")
        assert (code, [row["status"] for row in table()]) == (0, ["failed", *["done"] * 3])
        assert "no result for GRAPPA, regular R2: GRAPPA cannot calibrate" in lines[-1]
        assert "scan.nii" not in table()[0]["message"]
        assert {row["simulation"] for row in table()} == {"coils+noise"}
        assert "SIMULATED (coils+noise)" in text

    def test_mask_files_and_an_undersampled_scan(self, sweep, table, tmp_path):
        lines = Mask("regular", 2).lines(64)
        np.save(tmp_path / "mine.npy", lines)
        full = write_h5(tmp_path / "full.h5", kspace=coil_kspace())
        assert "mine.npy" in sweep(full, "--mask-file", tmp_path / "mine.npy")[1]
        (masked,) = table()
        part = write_h5(tmp_path / "part.h5", kspace=coil_kspace() * lines, mask=lines)
        image = write_nifti(tmp_path / "part.nii", open_volumes(part)[0].image)
        assert "needs a reference" in sweep(image, "--undersampled")[2][0]
        rates = ("--undersampled", "--reference", full, "--acceleration", "2,4")
        assert "only methods" in sweep(image, *rates)[2][0]
        assert "as acquired" in sweep(part, "--reference", full, "--overwrite")[1]
        assert float(table()[0]["tissue_psnr"]) == pytest.approx(float(masked["tissue_psnr"]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--acceleration", "2,four"], "must be a number, not 'four'"),
        (["--method", "spirit"], "unknown method"),
        (["-p", "ridge=1"], "none of these methods has the setting 'ridge'"),
        (["--lesion", "1,2"], "SLICE,ROW,COLUMN"),
        (["--lesion", "9,20,20"], "outside the volume"),
        (["--lesion-size", "90"], "no room"),
        (["--lesion-size", "3", "--no-lesions"], "needs lesions to be scattered"),
        (["--lesion-contrast", "0"], "and not 0"),
        (["--lesions", "--placements", 0], "from 1 to"),
        (["--scan-time", 30], "a fraction of a full scan's"),
        (["--factors", "2x2"], "for --mask caipirinha"),
        (["--min-contrast", 80], "from 0 to 1"),
        (["--seed", ",".join(map(str, range(2000)))], "more than the limit"),
        (["--method", "grappa", "--simulation", "plain"], "needs coils"),
    ],
)
def test_bad_options_write_nothing(sweep, scan_file, tmp_path, options, cause):
    code, _, (line,) = sweep(scan_file, *options)
    assert (code, cause in line, (tmp_path / "out").exists()) == (1, True, False)
