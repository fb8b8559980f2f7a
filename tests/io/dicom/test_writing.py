import errno
import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest
from builders import phantom, write_series
from pydicom import Dataset

from napari_scndb import Volume, open_volumes, reconstruct, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
IMAGE = phantom((2, 24, 32))


def code(value, meaning, **more):
    item = Dataset()
    item.update({"CodeValue": value, "CodingSchemeDesignator": "SCT", "CodeMeaning": meaning})
    item.update(more)
    return item


@pytest.fixture
def export(tiny, tmp_path):
    def run(**tags):
        (volume,) = open_volumes(write_series(tmp_path / "in", IMAGE, **tags))
        return pydicom.dcmread(save(reconstruct(volume, model=tiny), tmp_path / "out") / "0001.dcm")

    return run


def errors_in(dataset):
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dciodvfy")
    report = subprocess.run(["dciodvfy", dataset.filename], capture_output=True, text=True).stderr
    return [line for line in report.splitlines() if line.startswith("Error")]


@pytest.mark.parametrize(
    "tags",
    [
        {"BodyPartExamined": "KNEE", "Laterality": "R"},
        {"BodyPartExamined": "KNEE", "ImageLaterality": "L"},
        {"BodyPartExamined": "KNEE"},
        {"BodyPartExamined": "BRAIN"},
        {"ContrastBolusAgent": "Gadobutrol", "ContrastBolusVolume": 7.5},
        {"ContrastBolusRoute": "IV"},
        {"PatientIdentityRemoved": "YES", "DeidentificationMethod": ["Basic", "Dates shifted"]},
        {
            "PatientIdentityRemoved": "YES",
            "DeidentificationMethodCodeSequence": [code("113100", "Basic profile")],
            "LongitudinalTemporalInformationModified": "MODIFIED",
            "BurnedInAnnotation": "NO",
        },
        {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"},
    ],
    ids=lambda tags: "+".join(tags),
)
def test_clinical_tags_are_kept_in_a_valid_file(export, tags):
    derived = export(**tags)
    for keyword in tags.keys() - {"SpecificCharacterSet"}:
        assert derived.get(keyword) == tags[keyword]
    assert errors_in(derived) == []


def test_identifiers_are_kept_although_invalid(export):
    tags = {
        "PatientID": "f3" * 40,
        "AccessionNumber": "A" * 32,
        "StudyID": "9" * 24,
        "StudyInstanceUID": "1.2.840.007." + "1" * 60,
        "FrameOfReferenceUID": "1.2.abc",
    }
    derived = export(**tags, SOPInstanceUID="1.02.3")
    assert {keyword: derived.get(keyword) for keyword in tags} == tags
    assert derived.SourceImageSequence[0].ReferencedSOPInstanceUID == "1.02.3"


def test_old_dates_are_rewritten_and_false_ones_left_out(export):
    derived = export(StudyDate="1999.12.31", StudyTime="08:15:00", PatientBirthDate="XXXX")
    assert (derived.StudyDate, derived.StudyTime) == ("19991231", "081500")
    assert derived.PatientBirthDate == ""


def test_an_enhanced_header_gives_its_side_and_agent(export):
    anatomy, groups = Dataset(), Dataset()
    anatomy.FrameLaterality, anatomy.AnatomicRegionSequence = "L", [code("72696002", "Knee")]
    groups.FrameAnatomySequence = [anatomy]
    agent = code("407976008", "Gadobutrol", ContrastBolusAgentNumber=1)
    derived = export(SharedFunctionalGroupsSequence=[groups], ContrastBolusAgentSequence=[agent])
    assert (derived.Laterality, derived.ContrastBolusAgent) == ("L", "Gadobutrol")
    assert derived.AnatomicRegionSequence[0].CodeMeaning == "Knee"
    assert errors_in(derived) == []


def test_every_copied_tag_is_part_of_the_identity(tmp_path):
    uids = dict.fromkeys(("StudyInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID"), "2.25.1")
    changes = [{}, {}, {"Laterality": "L"}, {"PatientName": "X"}, {"SOPInstanceUID": "2.25.2"}]
    folders = [write_series(tmp_path / str(k), IMAGE, **uids | c) for k, c in enumerate(changes)]
    identities = [open_volumes(folder)[0].identity for folder in folders]
    assert identities[0] == identities[1]
    assert len(set(identities)) == 4


@pytest.mark.parametrize("peak", [1e-4, 1, 30, 200, 4000, 60000, 1e6])
def test_viewers_show_it_alike_with_and_without_rescaling(tiny, tmp_path, peak):
    result = reconstruct(Volume.from_array(IMAGE[1] * peak / IMAGE.max()), model=tiny)
    derived = pydicom.dcmread(save(result, tmp_path / "out") / "0001.dcm")

    def shown(values):
        white = derived.get("WindowWidth", values.max())
        return np.clip(values / white, 0, 1)

    stored, truth = derived.pixel_array, result.image[0]
    rescaled = stored * derived.RescaleSlope
    np.testing.assert_allclose(shown(stored), shown(rescaled), atol=1e-6)
    np.testing.assert_allclose(shown(stored), truth / truth.max(), atol=0.1)
    gain = json.loads(derived.ImageComments)["intensity_gain"]
    assert (gain == 1) == (peak >= 10)
    np.testing.assert_allclose(rescaled / gain, truth, rtol=0, atol=0.005 * truth.max())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_gives_one_line(scndb, tiny_path, tmp_path, monkeypatch):
    source = write_series(tmp_path / "in", phantom((2, 96, 96)))
    real_open = io.open

    def open_on_a_full_disk(path, *arguments, **options):
        return real_open(
            "/dev/full" if str(path).endswith("2.part") else path, *arguments, **options
        )

    monkeypatch.setattr("io.open", open_on_a_full_disk)
    monkeypatch.setattr("builtins.open", open_on_a_full_disk)
    code, _, lines = scndb("reconstruct", source, "-o", tmp_path / "out", "--model", tiny_path)
    assert code == 1
    assert f"[Errno {errno.ENOSPC}]" in lines[-1]
    assert "Traceback" not in "".join(lines)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_sequence_keeps_its_names_its_inversion_time_and_its_field(export):
    tags = {
        "ProtocolName": "t2_flair_tra",
        "SequenceName": "*tir2d1_16",
        "ScanningSequence": ["SE", "IR"],
        "InversionTime": 2500,
        "MagneticFieldStrength": 3,
        "FlipAngle": 150,
    }
    derived = export(**tags, SeriesDescription="Ax FLAIR")
    assert {keyword: derived.get(keyword) for keyword in tags} == tags
    assert derived.SeriesDescription.startswith("RESEARCH")
    assert "Ax FLAIR" in derived.SeriesDescription
    assert errors_in(derived) == []


@pytest.mark.parametrize(
    "tags",
    [
        {"InversionTime": 900, "ScanningSequence": "GR"},
        {"InversionTime": 0, "ScanningSequence": "SE"},
        {"ScanningSequence": "IR", "SeriesDescription": "é" * 64, "SequenceName": "x" * 20},
    ],
)
def test_an_irregular_sequence_gives_a_valid_file(export, tags):
    derived = export(**tags)
    assert derived.get("InversionTime") == (tags.get("InversionTime") or None)
    assert errors_in(derived) == []


def test_an_enhanced_header_gives_its_inversion_time(export):
    modifier, groups = Dataset(), Dataset()
    modifier.InversionTimes, groups.MRModifierSequence = 2800.0, [modifier]
    derived = export(SharedFunctionalGroupsSequence=[groups], PulseSequenceName="TIR")
    assert (derived.InversionTime, derived.SequenceName) == (2800, "TIR")


@pytest.mark.parametrize("peak", [30, 110, 400, 2000])
def test_a_low_peak_keeps_ten_bits_of_grey(tiny, tmp_path, peak):
    result = reconstruct(Volume.from_array(IMAGE[1] * peak / IMAGE.max()), model=tiny)
    (saved,) = open_volumes(save(result, tmp_path / "out"))
    np.testing.assert_allclose(saved.image, result.image, rtol=0, atol=result.image.max() / 2000)
