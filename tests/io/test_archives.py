import gzip
import io
import pickle
import shutil
import tarfile
import tempfile
import tracemalloc
import zipfile

import numpy as np
import pydicom
import pytest
from builders import phantom, write_nifti, write_series
from pydicom.uid import RLELossless

from napari_scndb import InputError, open_volumes, reconstruct, save
from napari_scndb.io import archives
from napari_scndb.io.dicom.recognise import holds_dicom

IMAGE = phantom((3, 24, 32)).round()
KINDS = ["zip", "gztar", "tar"]


@pytest.fixture
def series(tmp_path):
    return write_series(tmp_path / "exam/série 1", IMAGE)


def pack(folder, kind):
    return folder.parent / shutil.make_archive(folder, kind, folder.parent, folder.name)


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    elif path.suffix == ".tgz":
        with tarfile.open(path, "w:gz", compresslevel=6) as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    else:
        path.write_bytes(gzip.compress(*members.values(), 6))
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_gives_what_its_folder_gives(series, kind):
    write_series(
        series.parent / "rle", IMAGE, SeriesNumber=2, edit=lambda d, _: d.compress(RLELossless)
    )
    write_series(series.parent / "__MACOSX", IMAGE, SeriesNumber=3)
    (series / "notes.txt").write_text("hello")
    archive, notes = pack(series.parent, kind), []
    found = open_volumes(archive, notes.append)
    assert notes == ["skipped notes.txt: not DICOM"]
    for packed, loose in zip(found, open_volumes(series.parent, notes.append), strict=True):
        assert (packed.name, packed.identity) == (loose.name, loose.identity)
        assert packed.files == (archive,)
    assert holds_dicom(archive)


def test_gzipped_slices_among_plain_ones(series):
    for name in ("IM0", "IM2"):
        write_archive(series / f"{name}.dcm.gz", {name: (series / name).read_bytes()})
        (series / name).unlink()
    for path in (series, pack(series, "zip")):
        np.testing.assert_array_equal(open_volumes(path)[0].image, IMAGE)
    np.testing.assert_array_equal(open_volumes(series / "IM2.dcm.gz")[0].image, IMAGE[2:])


def test_archives_in_a_folder_or_an_archive_open_unless_images_lie_beside_them(series):
    exam, notes = series.parent, []
    pack(write_series(exam / "other", IMAGE, SeriesNumber=2), "zip")
    shutil.rmtree(exam / "other")
    assert [volume.name for volume in open_volumes(exam, notes.append)] == ["Series 1"]
    assert notes == ["skipped other.zip: an archive; open it by itself"]
    pack(series, "gztar")
    shutil.rmtree(series)
    for path in (exam, pack(exam, "zip")):
        assert [volume.name for volume in open_volumes(path)] == ["Series 1", "Series 2"]


def test_an_export_keeps_the_patient_and_nothing_is_left_unpacked(
    series, tiny, tmp_path, monkeypatch
):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    result = reconstruct(open_volumes(pack(series, "zip"))[0], model=tiny)
    assert not list((tmp_path / "temporary").iterdir())
    assert pydicom.dcmread(save(result, tmp_path / "out") / "0001.dcm").PatientID == "PHANTOM-77"


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_archive_never_loses_slices(series, kind):
    archive = pack(series, kind)
    whole = archive.read_bytes()
    end = len(whole.rstrip(b"\0"))
    for kept in [*range(0, end, 512), *range(3, end, 211), end - 1]:
        archive.write_bytes(whole[:kept])
        with pytest.raises(InputError, match=archive.name):
            open_volumes(archive)


@pytest.mark.parametrize("name", ["a.zip", "a.tgz", "a.dcm.gz"])
def test_a_changed_byte_is_caught(series, tmp_path, name):
    archive = write_archive(tmp_path / name, {"IM0": (series / "IM0").read_bytes()})
    packed = bytearray(archive.read_bytes())
    packed[len(packed) * 2 // 3] ^= 1
    archive.write_bytes(packed)
    with pytest.raises(InputError, match=f"{name}: damaged"):
        open_volumes(archive)


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
@pytest.mark.parametrize("member", ["../IM0", "a/../../IM0", "..\\IM0", "C:\\IM0", "{here}/IM0"])
def test_a_member_outside_its_folder(series, tmp_path, name, member):
    members = {member.format(here=tmp_path): (series / "IM0").read_bytes()}
    archive = write_archive(series.parent / name, members)
    with pytest.raises(InputError, match="outside its folder"):
        open_volumes(archive)
    assert not (tmp_path / "IM0").exists()


def test_a_link_outside_its_folder(series):
    (series / "link").symlink_to(series / "IM0")
    with pytest.raises(InputError, match="outside its folder"):
        open_volumes(pack(series, "gztar"))


@pytest.mark.parametrize("name", ["a.zip", "a.tgz", "a.dcm.gz"])
@pytest.mark.parametrize(
    ("limit", "cause"), [("ALWAYS_UNPACKED_BYTES", "100 times"), ("MAX_UNPACKED_BYTES", "GiB")]
)
def test_the_limits_stop_it_early(series, tmp_path, scndb, monkeypatch, name, limit, cause):
    archive = write_archive(tmp_path / name, {"IM0": (series / "IM0").read_bytes() + bytes(2**24)})
    monkeypatch.setattr(archives, limit, 2**20)
    open_volumes(series)
    tracemalloc.start()
    code, _, (line,) = scndb("info", archive)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert code == 1
    assert f"{name}: too large" in line
    assert cause in line
    assert peak < 2**23


def test_other_refusals(series, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"a\.zip: no DICOM images \(it is empty"):
        open_volumes(write_archive(tmp_path / "a.zip", {}))
    with pytest.raises(InputError, match=r"no DICOM images \(a\.txt: not DICOM"):
        open_volumes(write_archive(tmp_path / "a.zip", {"a.txt": b"hello"}))
    locked = bytearray((tmp_path / "a.zip").read_bytes())
    locked[locked.index(b"PK\1\2") + 8] |= 1
    (tmp_path / "a.zip").write_bytes(locked)
    with pytest.raises(InputError, match="password"):
        open_volumes(tmp_path / "a.zip")
    monkeypatch.setattr(archives, "MAX_FILES", 2)
    with pytest.raises(InputError, match="limit of 2 files"):
        open_volumes(pack(series, "zip"))


def test_only_what_holds_an_mr_image_is_claimed(series, tmp_path):
    others = write_series(tmp_path / "others", IMAGE, Modality="CT")
    (others / "a.tif").write_bytes(b"II*\0" + bytes(200))
    (others / "0.0").write_bytes(b"\2\0\1\0" + bytes(200))
    write_nifti(others / "a.nii.gz", IMAGE)
    write_archive(others / "a.zip", {"a.txt": b"hello"})
    assert not any(map(holds_dicom, [others, *others.iterdir(), tmp_path / "missing"]))
    assert all(map(holds_dicom, [series / "IM0", series, tmp_path]))


def test_a_volume_can_be_sent_to_a_spawned_worker(series):
    sent = pickle.dumps(open_volumes(pack(series, "zip"))[0])
    np.testing.assert_array_equal(pickle.loads(sent).image, IMAGE)
