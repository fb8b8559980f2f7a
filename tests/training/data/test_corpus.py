import shutil

import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series

from napari_scndb import InputError
from scndb_training.data.corpus import SPLITS, read_corpus
from scndb_training.data.released import RELEASED_RULES


def splits(path):
    return {entry.volume.files[0].name: entry.split for entry in read_corpus(path, SPLITS, print)}


def write_scans(folder, *names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_nifti(folder / name, phantom((1, 16, 16)) + number)


def test_a_folder_is_split_by_subject_and_skips_what_cannot_train(tmp_path):
    write_scans(tmp_path, "sub-01_T1w.nii.gz", "sub-01_T2w.nii.gz")
    write_series(tmp_path / "a", phantom(), "A")
    write_series(tmp_path / "b", phantom(), "B")
    write_nifti(tmp_path / "field.nii", phantom() - 50)
    write_h5(tmp_path / "test.h5", kspace=coil_kspace(), mask=[1, 0] * 32)
    found = splits(tmp_path)
    assert len(found) == 4
    assert found["A0"] == found["B0"] != found["sub-01_T1w.nii.gz"] == found["sub-01_T2w.nii.gz"]


@pytest.mark.parametrize(
    "text",
    [
        "file,split\na.nii,train\nb.nii,test\n",
        "\ufeffScans;\r\n;\r\nFile; Split\r\na.nii;Train\r\n;\r\n b.nii ;test\r\n",
    ],
)
def test_a_manifest_in_the_folder_decides(tmp_path, text):
    write_scans(tmp_path, "a.nii", "b.nii", "unlisted.nii")
    (tmp_path / "manifest.csv").write_text(text, "utf-8")
    assert splits(tmp_path) == {"a.nii": "train", "b.nii": "test"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path\na.nii", "no column is named 'file'"),
        ("file,split\na.nii,training", "'training'"),
        ("file,split,subject\na.nii,train,1\nb.nii,test,1", "in two splits"),
        ("file\nb.nii", "no such file"),
        ("file,fully_sampled\na.nii,R2", "is 'R2', not yes or no"),
        ("file,set\na.nii,test", "'set' looks like 'split'"),
        ("file,split,Patient ID\na.nii,test,1", "looks like 'subject'"),
    ],
)
def test_bad_manifests(tmp_path, text, cause):
    write_nifti(tmp_path / "a.nii", phantom())
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        splits(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("names", "subjects"),
    [
        ("patient1/T1.nii patient1/x.nii patient12/T1.nii", "patient1 patient1 patient12"),
        ("smith/T1w.nii smith/anat/flair.nii jones/T1w.nii", "smith smith jones"),
        ("T1/smith.nii T2/smith.nii T2/jones.nii", "smith.nii smith.nii jones.nii"),
        ("sub-01/anat/a.nii sub-01/func/b.nii P02_a.nii p02_b.nii", "sub-01 sub-01 P02 P02"),
        ("all/scan1.nii all/scan2.nii", "all/scan1.nii all/scan2.nii"),
        ("a/tse_p2.nii b/tse_p2.nii", "a/p2.nii b/p2.nii"),
        ("jones_T1.nii.gz jones_T2.nii.gz axel_T1.nii", "jones.nii.gz jones.nii.gz axel.nii"),
        ("AxT2-lee-brain.nii lee.nii.gz leeFLAIR.nii lee2.nii", "lee.nii lee.nii lee.nii lee2.nii"),
        ("lee_T1/scan.nii lee_ses-2_T2w/scan.nii kim_T1/scan.nii", "lee lee kim"),
        ("knee_1.nii brain_1.nii T1_7.nii T2_7.nii", "knee_1.nii brain_1.nii 7.nii 7.nii"),
    ],
)
def test_subjects_come_from_the_path(tmp_path, names, subjects):
    write_scans(tmp_path / "patient9", *names.split())
    entries = read_corpus(tmp_path / "patient9", SPLITS, print)
    assert sorted(entry.subject for entry in entries) == sorted(subjects.split())
    assert len({entry.subject for entry in entries if entry.split == "val"}) == 1


def test_every_way_to_say_no_leaves_a_file_out(tmp_path):
    cells = ["", "Yes", "TRUE", "1", "No", "FALSE", "0", "0.0", "n"]
    write_scans(tmp_path, *(f"{number}.nii" for number in range(len(cells))))
    rows = (f"{number}.nii,{cell}" for number, cell in enumerate(cells))
    (tmp_path / "manifest.csv").write_text("\n".join(["file,fully_sampled", *rows]))
    assert sorted(splits(tmp_path)) == ["0.nii", "1.nii", "2.nii", "3.nii"]
    assert len(read_corpus(tmp_path, SPLITS, print, RELEASED_RULES["0.3.0"])) == len(cells) - 1


def test_the_same_patient_is_held_out_in_any_order(tmp_path):
    names = [f"{letter}/own.nii" for letter in "abcdef"]
    write_scans(tmp_path, *names)
    for listed in (names, names[::-1]):
        (tmp_path / "manifest.csv").write_text("\n".join(["file", *listed]))
        assert [entry.subject for entry in read_corpus(tmp_path, ("val",), print)] == [names[0]]


def test_a_copy_in_a_folder_stays_with_its_original(tmp_path):
    write_scans(tmp_path, "a.nii", "b.nii")
    for name in "ab":
        write_nifti(tmp_path / f"{name}-copy.nii.gz", phantom((1, 16, 16)) + "ab".index(name))
    found = splits(tmp_path)
    assert found["a.nii"] == found["a-copy.nii.gz"] != found["b.nii"] == found["b-copy.nii.gz"]


@pytest.mark.parametrize("wanted", ["train", "test"])
@pytest.mark.parametrize(
    ("rows", "what"),
    [
        ("a.nii,train,P01\nb.nii,test,p01", "the subject p01"),
        ("sub-01_T1w.nii,train,\nsub-01_T2w.nii,test,", "the subject sub-01"),
        ("one,train,\ntwo,test,", "the subject PHANTOM-77"),
        ("a.nii,train,1\none/../a.nii,test,2", "one file"),
        ("a.nii,train,1\ncopy.nii,test,2", "one file"),
    ],
)
def test_nothing_is_in_two_splits(tmp_path, rows, what, wanted):
    write_scans(tmp_path, "a.nii", "b.nii", "sub-01_T1w.nii", "sub-01_T2w.nii")
    shutil.copy(tmp_path / "a.nii", tmp_path / "copy.nii")
    write_series(tmp_path / "one", phantom((1, 16, 16)))
    write_series(tmp_path / "two", phantom((1, 16, 16)) + 5)
    (tmp_path / "manifest.csv").write_text("file,split,subject\n" + rows)
    with pytest.raises(InputError, match=f"{what}.* is in two splits"):
        read_corpus(tmp_path, (wanted,), print)


def test_one_scan_in_two_formats_cannot_validate_itself(tmp_path):
    for name in ("a.nii", "b.nii.gz"):
        write_nifti(tmp_path / name, phantom())
    (tmp_path / "manifest.csv").write_text("file,split\na.nii,train\nb.nii.gz,val")
    with pytest.raises(InputError, match="one scan is in two splits"):
        splits(tmp_path)


def test_an_unknown_column_is_noted_and_an_unwanted_file_may_be_absent(tmp_path):
    write_scans(tmp_path, "a.nii")
    (tmp_path / "manifest.csv").write_text("file,split,coil\na.nii,train,8\ngone.nii,test,8")
    notes = []
    assert len(read_corpus(tmp_path, ("train",), notes.append)) == 1
    assert notes == [f"{tmp_path / 'manifest.csv'}: ignored the column coil"]
