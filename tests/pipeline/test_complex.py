import shutil
import subprocess

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
from builders import coil_kspace, write_h5, write_nifti, write_series
from csv_files import table

from napari_scndb import (
    InputError,
    Mask,
    Volume,
    load_model,
    open_volumes,
    reconstruct,
    reconstruct_all,
    save,
)
from napari_scndb.physics.fourier import to_image, to_kspace

ALL, R2 = Mask("regular", 1), Mask("regular", 2, center_lines=16)
AXES = "volume,slice,coil,row,column"
FIELD = np.linspace(-2, 2, 48)[:, None] + np.linspace(-18, 18, 64)
ZERO_FILLED = ("--method", "zero-filled", "--mask", "regular", "--acceleration", 1)


def echoes():
    """The second is weaker, and its phase so steep that its peak lies off the centre."""
    first = coil_kspace()
    return np.stack([first, to_kspace(0.5 * to_image(first) * np.exp(1j * FIELD))]).astype("F")


@pytest.fixture
def echoes_file(tmp_path):
    (tmp_path / "cases").mkdir()
    np.save(tmp_path / "cases" / "scan.npy", echoes())
    return tmp_path / "cases" / "scan.npy"


@pytest.fixture
def methods(cascade, tiny, site_model_path):
    found = {
        "cascade": {"model": cascade, "samples": 4, "steps": 2},
        "bridge": {"model": tiny},
        "federated": {"model": load_model(site_model_path)},
    }
    return found | {name: {"method": name} for name in ("grappa", "bart", "zero-filled")}


@pytest.mark.parametrize(
    "name", ["cascade", "bridge", "federated", "grappa", "bart", "zero-filled"]
)
def test_every_raw_method_keeps_the_measured_lines_and_its_image(methods, name):
    if name == "bart" and not shutil.which("bart"):
        pytest.skip("needs the program bart")
    kspace = coil_kspace((1, 10, 48, 64))
    volume, lines = Volume.from_kspace(kspace), R2.lines(64)
    plain = reconstruct(volume, R2, **methods[name])
    result = reconstruct(volume, R2, complex_output=True, **methods[name])
    completed = to_kspace(result.coil_images)
    np.testing.assert_allclose(completed[..., lines], kspace[..., lines], atol=0.01)
    assert (np.abs(completed[..., ~lines]).max() > 1) == (name != "zero-filled")
    np.testing.assert_allclose(result.image, plain.image, atol=1e-3)
    assert (plain.coil_images, plain.phase, result.phase.shape) == (None, None, volume.shape)


@pytest.mark.parametrize("axis", ["last", "first"])
@pytest.mark.parametrize("name", ["cascade", "grappa", "zero-filled"])
def test_a_full_mask_gives_the_input_s_32_coils_back(methods, name, axis):
    kspace, rng = coil_kspace((1, 32, 24, 32)), np.random.default_rng(0)
    noise = (np.eye(32) + rng.normal(0, 0.2, (32, 32))) @ rng.normal(size=(32, 400))
    volume = Volume.from_kspace(kspace, noise=noise)
    result = reconstruct(volume, ALL, phase_axis=axis, complex_output=True, **methods[name])
    np.testing.assert_allclose(result.coil_images, to_image(kspace), atol=2e-3)


def test_the_packaged_network_s_coils_come_near_the_full_scan_s(packaged):
    kspace = coil_kspace((1, 12, 64, 48))
    volume, settings = Volume.from_kspace(kspace), {"phase_axis": "first", "complex_output": True}
    ours, before = (
        np.linalg.norm(reconstruct(volume, R2, **settings, **own).coil_images - to_image(kspace))
        for own in ({"model": packaged}, {"method": "zero-filled"})
    )
    assert ours < before / 4


def test_echoes_share_one_coil_combination(echoes_file):
    settings = {"method": "zero-filled", "complex_output": True}
    from_file = [reconstruct(v, ALL, **settings) for v in open_volumes(echoes_file, axes=AXES)]
    from_memory = reconstruct_all([*map(Volume.from_kspace, echoes())], ALL, **settings)
    for first, second in (from_file, from_memory):
        assert any(second.volume.raw.peak_offset)
        error = np.angle(np.exp(1j * (second.phase - first.phase - FIELD)))
        assert np.abs(error[first.image > 1]).max() < 1e-3


def test_complex_output_needs_coil_images(volume, cascade):
    raw = Volume.from_kspace(coil_kspace())
    for scan, settings, cause in (
        (volume, {"method": "grappa"}, "only magnitudes"),
        (raw, {"model": cascade, "guide": "mask"}, "the guide 'raw'"),
        (raw, {"method": lambda acquisition: acquisition.zero_filled}, "gave no coil images"),
    ):
        with pytest.raises(InputError, match=cause):
            reconstruct(scan, complex_output=True, **settings)


@pytest.fixture
def save_all(scndb, echoes_file, tmp_path):
    def run(name, *more):
        options = ("--axes", AXES, "--volume", "all", *ZERO_FILLED, *more)
        return scndb("reconstruct", echoes_file, "-o", tmp_path / name, *options)

    return run


def test_hdf5_and_cfl_hold_the_completed_kspace(save_all, tmp_path):
    assert "--complex" in save_all("out.cfl")[2][-1]
    assert save_all("out.h5", "--complex")[0] == save_all("out.cfl", "--complex")[0] == 0
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_allclose(file["kspace"], echoes(), atol=1e-3)
        assert file["phase"].shape == file["reconstruction"].shape == (2, 2, 48, 64)
    first, second = open_volumes(tmp_path / "out.h5")
    assert first.raw is None and first.provenance != second.provenance
    np.testing.assert_allclose(second.image, first.image / 2, atol=1e-3)
    again = open_volumes(tmp_path / "out.cfl")
    assert again[1].provenance["input_identity"] == second.provenance["input_identity"]
    np.testing.assert_allclose(again[0].raw.read(1), echoes()[0, 1], atol=1e-3)
    np.testing.assert_allclose(again[1].image, second.image, atol=1e-3)


@pytest.mark.skipif(not shutil.which("bart"), reason="needs the program bart")
def test_bart_reads_the_cfl_beside_a_long_record(save_all, tmp_path):
    save_all("out.cfl", "--complex")
    header = tmp_path / "out.hdr"
    header.write_text(header.read_text().replace('"notice"', f'"more": "{"x" * 9000}", "notice"'))
    subprocess.run(["bart", "rss", "8", "out", "sum"], cwd=tmp_path, check=True)
    combined = np.fromfile(tmp_path / "sum.cfl", "<c8").reshape(2, 2, 64, 48).transpose(1, 0, 3, 2)
    np.testing.assert_allclose(combined.real, np.linalg.norm(echoes(), axis=2), atol=1e-2)


def test_nifti_gets_a_fourth_axis_and_a_phase_beside_it(save_all, tmp_path):
    assert save_all("out.nii.gz", "--complex", "--pixel-size", "1.5")[0] == 0
    magnitude, phase = (nibabel.load(tmp_path / f"{n}.nii.gz") for n in ("out", "out_phase"))
    assert magnitude.shape == phase.shape == (48, 64, 2, 2)
    assert phase.header.get_zooms()[:2] == (1.5, 1.5)
    error = np.angle(np.exp(1j * (np.diff(phase.get_fdata())[..., 0, 0] - FIELD)))
    assert np.abs(error[magnitude.get_fdata()[..., 0, 0] > 1]).max() < 1e-3
    assert {volume.kind for volume in open_volumes(tmp_path / "out_phase.nii.gz")} == {"phase"}
    assert save_all("out.nii.gz", "--overwrite")[0] == 0
    assert not (tmp_path / "out_phase.nii.gz").exists()


def test_a_user_s_own_phase_file_is_never_replaced(save_all, tmp_path):
    own = write_nifti(tmp_path / "out_phase.nii", np.ones((1, 8, 8), np.float32)).read_bytes()
    assert "in the way" in save_all("out.nii", "--complex", "--overwrite")[2][-1]
    assert save_all("out.nii")[0] == save_all("out.nii", "--overwrite")[0] == 0
    assert (tmp_path / "out_phase.nii").read_bytes() == own


def test_dicom_gets_a_series_each_in_one_study_and_one_scale(tmp_path):
    volumes = [Volume.from_kspace(echo / 1000) for echo in echoes()]
    results = reconstruct_all(volumes, ALL, method="zero-filled", complex_output=True)
    saved = open_volumes(save(results, tmp_path / "series"))
    assert [volume.kind for volume in saved] == ["magnitude"] * 2 + ["phase"] * 2
    np.testing.assert_allclose(saved[1].image, saved[0].image / 2, atol=1)
    np.testing.assert_allclose(saved[3].image, results[1].phase, atol=1e-4)
    headers = [pydicom.dcmread(file) for file in (tmp_path / "series").iterdir()]
    assert len({(h.StudyInstanceUID, h.FrameOfReferenceUID) for h in headers}) == 1


@pytest.mark.parametrize("file_format", ["h5", "nifti", "dicom"])
def test_a_batch_takes_every_echo_and_adds_what_is_missing(
    scndb, echoes_file, tmp_path, file_format
):
    def statuses(*more):
        options = ("--batch", "--format", file_format, "--axes", AXES, *ZERO_FILLED, *more)
        assert scndb("reconstruct", echoes_file.parent, "-o", tmp_path / "out", *options)[0] == 0
        return {row["case"]: row["status"] for row in table(tmp_path / "out" / "metrics.csv")}

    names = ["scan.npy", "scan.npy, volume 1"]
    assert statuses() == dict.fromkeys(names, "done")
    assert statuses("--complex") == dict.fromkeys(names, "done")
    assert statuses("--complex") == dict.fromkeys(names, "skipped")
    assert list(statuses("--volume", 1, "--overwrite").values()) == ["done", "replaced"]


def test_unlike_volumes_go_to_dicom_only(scndb, tmp_path):
    for number, shape in enumerate([(2, 16, 16), (2, 24, 16)]):
        write_series(tmp_path / "exam", np.ones(shape), f"S{number}-", SeriesNumber=number)
    arguments = ("reconstruct", tmp_path / "exam", "--volume", "all", *ZERO_FILLED, "-o")
    assert "cannot hold all 2 volumes" in scndb(*arguments, tmp_path / "out.nii")[2][-1]
    assert scndb(*arguments, tmp_path / "out")[0] == 0
    assert [volume.shape[1] for volume in open_volumes(tmp_path / "out")] == [16, 24]


def test_a_pixel_size_only_fills_a_gap(scndb, scan_file, tmp_path):
    bare = write_h5(tmp_path / "bare.h5", kspace=coil_kspace())
    for path, spacing, n_warnings in ((bare, (5, 0.5, 0.5), 0), (scan_file, (4, 2, 1.5), 1)):
        output = tmp_path / f"{n_warnings}.h5"
        _, _, told = scndb(
            "reconstruct", path, "-o", output, *ZERO_FILLED, "--pixel-size", "5,.5,.5"
        )
        assert open_volumes(output)[0].geometry.spacing == spacing
        assert sum("own spacing" in line for line in told) == n_warnings
    assert "above 0" in scndb("info", bare, "--pixel-size", "nan")[2][-1]
