import json
import os
import subprocess
import sys

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series

from napari_scndb import Mask, open_volumes, reconstruct


def test_the_command_gives_the_apis_numbers(scndb, scan_file, tmp_path):
    options = ["--mask", "random", "--acceleration", 3, "--seed", 5, "--steps", 2, "--json"]
    code, printed, errors = scndb("reconstruct", scan_file, "-o", tmp_path / "out.h5", *options)
    result = reconstruct(open_volumes(scan_file)[0], Mask("random", 3, seed=5), steps=2)
    assert (code, errors) == (0, [])
    np.testing.assert_array_equal(open_volumes(tmp_path / "out.h5")[0].image, result.image)
    summary = json.loads(printed)
    assert summary["metrics"]["reconstruction"] == vars(result.metrics.reconstruction)
    assert (summary["guide"], summary["true_acceleration"]) == ("mask", result.true_acceleration)


def test_info(scndb, scan_file):
    (entry,) = json.loads(scndb("info", scan_file, "--json")[1])
    assert entry["slice_means"] == pytest.approx(phantom().mean(axis=(1, 2)))
    wanted = {"index": 0, "source": "magnitude", "kind": "magnitude", "shape": [3, 48, 64]}
    assert {**wanted, "spacing": [4, 2, 1.5], "origin": [-40, -30, -10]}.items() <= entry.items()
    assert "25 slices of 256 × 256" in scndb("info", "sample")[1]
    assert "1 slice of 256 × 216, fully sampled k-space" in scndb("info", "sample-raw")[1]


def test_several_volumes_need_a_choice(scndb, tiny_path, tmp_path):
    write_series(tmp_path / "in", phantom()[:2], "B", SeriesNumber=1)
    write_series(tmp_path / "in", phantom(), "A", SeriesNumber=2)
    arguments = ["reconstruct", tmp_path / "in", "-o", tmp_path / "out.h5", "--model", tiny_path]
    code, _, lines = scndb(*arguments)
    assert (code, len(lines)) == (1, 3)
    assert "--volume" in lines[-1]
    assert scndb(*arguments, "--volume", 1)[0] == 0
    assert open_volumes(tmp_path / "out.h5")[0].shape[0] == 3


def test_a_mask_names_an_undersampled_image_s_lines(scndb, scan_file, tmp_path):
    options = ["--undersampled", "--mask", "regular", "--method", "zero-filled", "--json"]
    code, printed, _ = scndb("reconstruct", scan_file, "-o", tmp_path / "out.h5", *options)
    assert (code, json.loads(printed)["settings"]["mask"]) == (0, "regular")
    before, after = (open_volumes(path)[0].image for path in (scan_file, tmp_path / "out.h5"))
    np.testing.assert_array_equal(after, before)


def test_an_undersampled_image_with_a_reference(scndb, scan_file, tiny_path, tmp_path):
    reference = write_series(tmp_path / "reference", phantom() + 3)
    options = ["--undersampled", "--reference", reference, "--model", tiny_path, "--json"]
    summary = json.loads(scndb("reconstruct", scan_file, "-o", tmp_path / "out", *options)[1])
    assert (summary["guide"], summary["true_acceleration"]) == ("none", None)
    assert summary["metrics"]["zero_filled"]["psnr"] > 30


def test_a_mask_file(scndb, scan_file, tiny_path, tmp_path):
    np.savetxt(tmp_path / "mask.txt", np.arange(64) % 2 == 0)
    options = ["--mask-file", tmp_path / "mask.txt", "--model", tiny_path, "--json"]
    summary = json.loads(scndb("reconstruct", scan_file, "-o", tmp_path / "out.h5", *options)[1])
    assert (summary["settings"]["mask"], summary["true_acceleration"]) == ("custom", 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.h5", "absent.h5: no such file"),
        ("empty.nii.gz", "empty.nii.gz: the file is empty"),
        ("cut.nii.gz", "cut.nii.gz: damaged, cut short"),
        ("cut.h5", "cut.h5: damaged, cut short"),
        ("text.h5", "text.h5: damaged, cut short or not a fastMRI file"),
        ("text.nii", "text.nii: damaged, cut short or not a NIfTI file"),
        ("text.dcm", "text.dcm: not a DICOM, NIfTI"),
        ("nan.nii", "nan.nii: slice 2 has NaN"),
        ("nan.h5", "nan.h5: slice 2 of k-space has NaN"),
        (".", "as a batch (--batch)"),
        ("scan.nii.gz --center-fraction 0.5", "impossible mask"),
        ("scan.nii.gz --acceleration many", "--acceleration"),
        ("scan.nii.gz --partial-fourier 6/0", "partial fourier must be a number"),
        ("scan.nii.gz -p weight", "name=value"),
        ("scan.nii.gz --model cut.h5", "cut.h5: damaged"),
        ("scan.nii.gz --device cuda:99", "'cuda:99' is not available"),
        ("scan.nii.gz --volume 1", "no volume 1"),
        ("scan.nii.gz --undersampled --acceleration 2", "with --mask too"),
        ("scan.nii.gz --undersampled --simulation plain", "no simulation"),
        ("scan.nii.gz --reference scan.nii.gz", "--undersampled"),
        ("scan.nii.gz -o scan.nii.gz --overwrite", "an input"),
        ("scan.nii.gz -o out.png", "must be .h5"),
        ("scan.nii.gz -o cut.h5/out.h5", "is a file"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(
    scndb, scan_file, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    damaged, kspace = phantom(), coil_kspace((3, 2, 48, 64))
    damaged[2, 5, 5], kspace[2, 0, 5, 5] = np.inf, np.nan
    write_nifti("nan.nii", damaged)
    raw = write_h5(tmp_path / "nan.h5", kspace=kspace, reconstruction_rss=phantom())
    contents = {
        "empty.nii.gz": b"",
        "cut.nii.gz": scan_file.read_bytes()[:9000],
        "cut.h5": raw.read_bytes()[:9000],
    }
    for name, content in {
        **contents,
        **dict.fromkeys(("text.h5", "text.nii", "text.dcm"), b"words " * 99),
    }.items():
        (tmp_path / name).write_bytes(content)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, printed, (line,) = scndb("reconstruct", "-o", "new/out.h5", *arguments.split())
    assert (code in (1, 2), printed) == (True, "")
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_scanner_s_mask_gives_the_apis_numbers(scndb, scan_file, tmp_path):
    flags = "--mask regular --acceleration 2 --center-lines 8 --partial-fourier 6/8"
    flags += " --phase-resolution 0.5 --method zero-filled"
    code, printed, _ = scndb("reconstruct", scan_file, "-o", tmp_path / "out.h5", *flags.split())
    cuts = {"center_lines": 8, "partial_fourier": 0.75, "phase_resolution": 0.5}
    result = reconstruct(
        open_volumes(scan_file)[0], Mask("regular", 2), method="zero-filled", **cuts
    )
    assert (code, result.true_acceleration) == (0, 64 / 16)
    np.testing.assert_array_equal(open_volumes(tmp_path / "out.h5")[0].image, result.image)
    assert "8 centre lines, partial Fourier 6/8, phase resolution 50%" in printed
    assert f"tissue PSNR {result.metrics.reconstruction.tissue_psnr:.2f} dB" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's address-space limit")
def test_an_absurd_header_is_refused_under_a_memory_cap(tmp_path):
    folder = write_series(tmp_path / "in", phantom(), Rows=60000, Columns=60000)
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))\n"
        "from napari_scndb.cli import main; main()"
    )
    arguments = [sys.executable, "-c", script, "reconstruct", folder, "-o", tmp_path / "out.h5"]
    # Every BLAS thread reserves address space of its own.
    one_thread = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(arguments, capture_output=True, text=True, env=one_thread)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "too large" in line) == (1, True)
