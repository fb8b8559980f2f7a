import gzip
import json
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pydicom
import pytest
from builders import coil_kspace, phantom, write_h5, write_series

from napari_scndb import InputError, Mask, open_volumes, reconstruct, save
from napari_scndb.data.options import Options
from napari_scndb.pipeline.run import Run

OUTPUTS = ["out.h5", "out.nii.gz", "out"]


@pytest.fixture
def result(tiny, tmp_path):
    folder = write_series(tmp_path / "PHANTOM-77 folder", phantom(), SeriesDescription="PHANTOM-77")
    return reconstruct(open_volumes(folder)[0], Mask("random", 8, seed=7), model=tiny)


@pytest.mark.parametrize("name", OUTPUTS)
def test_each_format_records_how_it_was_made(result, tmp_path, name):
    (back,) = open_volumes(save(result, tmp_path / name))
    np.testing.assert_allclose(back.image, result.image, atol=0.5 * (name == "out"))
    assert back.geometry.spacing == (4, 2, 1.5)
    assert back.provenance["scndb_format"] == 3
    assert "Research reconstruction" in back.provenance["notice"]
    wanted = {"model": "tiny", "mask": "random", "simulation": "coils", "seed": 7}
    assert wanted.items() <= back.provenance["settings"].items()


def test_only_dicom_carries_the_patient(result, tmp_path):
    assert b"PHANTOM" not in save(result, tmp_path / "a.h5").read_bytes().upper()
    assert (
        b"PHANTOM" not in gzip.decompress(save(result, tmp_path / "a.nii.gz").read_bytes()).upper()
    )
    derived = pydicom.dcmread(save(result, tmp_path / "series") / "0002.dcm")
    source = pydicom.dcmread(result.volume.files[1])
    for keyword in ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert derived[keyword] == source[keyword]
    assert derived.SeriesInstanceUID != source.SeriesInstanceUID
    assert derived.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID


def test_the_submission_form(result, tmp_path):
    with h5py.File(save(result, tmp_path / "a.h5")) as file:
        assert list(file) == ["reconstruction"]
        assert (file["reconstruction"].dtype, file["reconstruction"].shape) == ("f4", (3, 48, 64))


def test_raw_data_is_exported_without_inventing_a_geometry(tiny, tmp_path):
    volume = open_volumes(write_h5(tmp_path / "raw.h5", kspace=coil_kspace() * 1e-6))[0]
    result = reconstruct(volume, model=tiny)
    for name in OUTPUTS:
        assert open_volumes(save(result, tmp_path / name))[0].geometry.orientation is None
    dataset = pydicom.dcmread(tmp_path / "out/0001.dcm")
    assert "ORIENTATION UNKNOWN" in dataset.SeriesDescription
    assert dataset.WindowWidth >= 1
    values = (
        dataset.pixel_array
        * dataset.RescaleSlope
        / json.loads(dataset.ImageComments)["intensity_gain"]
    )
    assert np.abs(values - result.image[0]).max() <= result.image.max() / 2000
    if shutil.which("dciodvfy"):
        assert (
            b"Error"
            not in subprocess.run(["dciodvfy", dataset.filename], capture_output=True).stderr
        )


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_result_is_replaced_only_when_asked(result, tmp_path, name):
    save(result, tmp_path / name)
    result.image *= 2
    with pytest.raises(InputError, match="exists"):
        save(result, tmp_path / name)
    save(result, tmp_path / name, overwrite=True)
    assert open_volumes(tmp_path / name)[0].image.max() == pytest.approx(
        result.image.max(), abs=0.5
    )
    assert len(list(tmp_path.iterdir())) == 2


def test_inputs_and_other_files_are_never_replaced(tiny, result, scan_file, tmp_path):
    (tmp_path / "link.nii.gz").symlink_to(scan_file)
    from_nifti = reconstruct(open_volumes(scan_file)[0], model=tiny)
    ours = save(result, tmp_path / "ours")
    from_ours = reconstruct(open_volumes(ours)[0], model=tiny)
    attempts = [(from_nifti, scan_file), (from_nifti, tmp_path / "link.nii.gz"), (from_ours, ours)]
    for attempt, path in [*attempts, (result, result.volume.files[0].parent), (result, tmp_path)]:
        with pytest.raises(InputError, match=r"an input|other files"):
            save(attempt, path, overwrite=True)


def test_an_unfinished_result_is_not_saved(tiny, volume, tmp_path):
    with pytest.raises(InputError, match="0 of 3 slices"):
        save(Run(volume, Options(model=tiny)).result, tmp_path / "out.h5")


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_export_leaves_no_half_series(result, tiny_path, scan_file, tmp_path):
    script = f"""
import os, pydicom, napari_scndb as s
write = pydicom.Dataset.save_as
def write_then_die(*arguments, **options):
    write(*arguments, **options)
    os.kill(os.getpid(), 9)
pydicom.Dataset.save_as = write_then_die
volume = s.open_volumes({str(scan_file)!r})[0]
result = s.reconstruct(volume, model=s.load_model({str(tiny_path)!r}))
s.save(result, {str(tmp_path / "out/series")!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert not (tmp_path / "out/series").exists()
    assert not list((tmp_path / "out").rglob("*.dcm"))
    with pytest.raises(InputError, match="no DICOM images"):
        open_volumes(tmp_path / "out")
    save(result, tmp_path / "out/series")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["series"]
