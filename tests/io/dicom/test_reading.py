import shutil
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pydicom
import pytest
from builders import phantom, write_series
from pydicom.uid import DeflatedExplicitVRLittleEndian, RLELossless, generate_uid

from napari_scndb import InputError, open_volumes, reconstruct

IMAGE = phantom((4, 24, 32)).round()


def test_each_slice_has_its_own_rescale(tmp_path):
    def edit(dataset, index):
        dataset.RescaleSlope, dataset.RescaleIntercept = (2 if index == 1 else 1), 0

    (volume,) = open_volumes(write_series(tmp_path, IMAGE, edit=edit))
    np.testing.assert_array_equal(volume.image, IMAGE * np.array([1, 2, 1, 1])[:, None, None])


@pytest.mark.parametrize(("direction", "axis"), [("ROW", "last"), ("COL", "first"), ("", "last")])
def test_phase_encoding_direction(tmp_path, direction, axis):
    write_series(tmp_path, IMAGE, InPlanePhaseEncodingDirection=direction)
    assert open_volumes(tmp_path)[0].phase_axis == axis


@pytest.mark.parametrize("form", ["deflated", "no preamble"])
def test_rare_encodings(tmp_path, form):
    for path in write_series(tmp_path, IMAGE).iterdir():
        dataset = pydicom.dcmread(path)
        if form == "deflated":
            dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
            dataset.save_as(path)
        else:
            dataset.preamble = None
            del dataset.file_meta
            dataset.save_as(path, implicit_vr=True, little_endian=True)
    np.testing.assert_array_equal(open_volumes(tmp_path)[0].image, IMAGE)


def test_copies_and_clutter_change_nothing(tmp_path):
    shutil.copy(write_series(tmp_path, IMAGE) / "IM1", tmp_path / "IM1 (copy)")
    (tmp_path / "._IM1").write_bytes(b"\0\5\26\7")
    (tmp_path / "loop").symlink_to(tmp_path)
    notes = []
    (volume,) = open_volumes(tmp_path, notes.append)
    np.testing.assert_array_equal(volume.image, IMAGE)
    assert notes == ["skipped IM1 (copy): a copy of another file"]


def test_a_damaged_series_does_not_block_the_others(tmp_path, scndb):
    write_series(tmp_path / "good", IMAGE)
    last = write_series(tmp_path / "bad", IMAGE, SeriesNumber=2) / "IM3"
    last.write_bytes(last.read_bytes()[:-100])
    good, bad = open_volumes(tmp_path)
    np.testing.assert_array_equal(good.image, IMAGE)
    with pytest.raises(InputError, match=r"IM3.*cut short"):
        _ = bad.image
    code, _, lines = scndb("info", tmp_path, "--json")
    assert code == 1
    assert "IM3" in lines[-1]


@pytest.mark.parametrize("tagged", [True, False])
def test_a_missing_file_never_mixes_time_points(tmp_path, tagged):
    uid = generate_uid()
    for time in range(3):
        tags = {"AcquisitionNumber": time} if tagged else {}
        write_series(
            tmp_path,
            IMAGE + 1000 * time,
            f"T{time}_",
            SeriesInstanceUID=uid,
            InstanceNumber=time,
            **tags,
        )
    (tmp_path / "T0_3").unlink()
    volumes = open_volumes(tmp_path)
    if tagged:
        assert [set(v.image.min(axis=(1, 2)) // 1000) for v in volumes] == [{0}, {1}, {2}]
        assert volumes[0].notes == ("incomplete: 3 of 4 slices",)
    else:
        with pytest.raises(InputError, match="files are missing"):
            _ = volumes[0].image


def test_a_phase_image_is_opened_but_not_reconstructed(tmp_path, tiny):
    (volume,) = open_volumes(write_series(tmp_path, IMAGE, ImageType=["ORIGINAL", "PRIMARY", "P"]))
    np.testing.assert_array_equal(volume.image, IMAGE)
    with pytest.raises(InputError, match="its kind is phase"):
        reconstruct(volume.as_undersampled(), model=tiny)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"Modality": "CT"}, "modality CT"),
        ({"Rows": 65535, "Columns": 65535}, "too large"),
        ({"NumberOfFrames": 10**9}, "too large"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "impossible"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
    ],
)
def test_refusals(tmp_path, tags, cause):
    with pytest.raises(InputError, match=cause):
        open_volumes(write_series(tmp_path, IMAGE, **tags))


def test_decoding_works_from_a_script_without_a_main_guard(tmp_path):
    folder = write_series(
        tmp_path / "rle", IMAGE, edit=lambda dataset, _: dataset.compress(RLELossless)
    )
    script = tmp_path / "script.py"
    script.write_text(
        f"import napari_scndb as s\nprint(s.open_volumes({str(folder)!r})[0].image.sum())"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (float(done.stdout), done.stderr) == (IMAGE.sum(), "")


def test_decimal_commas(tmp_path):
    tags = {"RescaleSlope": 1.5, "RescaleIntercept": 0.5, "EchoTime": 2.5, "SliceThickness": 3.5}

    def edit(dataset, index):
        dataset.ImagePositionPatient = [-40.5, -30.5, 4.5 * index]

    (clean,) = open_volumes(write_series(tmp_path / "clean", IMAGE, edit=edit, **tags))
    for path in shutil.copytree(tmp_path / "clean", tmp_path / "commas").iterdir():
        dataset = pydicom.dcmread(path)
        for raw in [raw for raw in dataset.elements() if raw.VR == "DS"]:
            dataset[raw.tag] = raw._replace(value=raw.value.replace(b".", b","))
        dataset.save_as(path)
        assert b"-40,5\\-30,5" in path.read_bytes()
    assert open_volumes(tmp_path / "commas")[0].identity == clean.identity


@pytest.mark.parametrize(
    ("case", "stated"),
    [
        ("classic_sagittal_nonsquare", ("last", 42, 64, 100, 65.625, True)),
        ("philips_scaled_time_series", ("first", 39, 64, 62.5, 100, False)),
        ("enhanced_siemens_time_series", ("first", 64, 64, 100, 100, True)),
        ("classic_time_series", ("first", 64, 64, 100, 100, False)),
        ("single_slice", (None,) * 6),
    ],
)
def test_what_the_header_says_of_the_sampling(shared, case, stated):
    assert astuple(open_volumes(shared / "dicom" / case)[0].stated_sampling) == stated
