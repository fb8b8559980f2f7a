import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series

from napari_scndb import InputError
from scndb_training.data.corpus import SPLITS, read_corpus


def splits(path):
    return {entry.volume.files[0].name: entry.split for entry in read_corpus(path, SPLITS, print)}


def test_a_folder_is_split_by_subject_and_skips_what_cannot_train(tmp_path):
    write_nifti(tmp_path / "sub-01_T1w.nii.gz", phantom())
    write_nifti(tmp_path / "sub-01_T2w.nii.gz", phantom())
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
    for name in ("a.nii", "b.nii", "unlisted.nii"):
        write_nifti(tmp_path / name, phantom())
    (tmp_path / "manifest.csv").write_text(text, "utf-8")
    assert splits(tmp_path) == {"a.nii": "train", "b.nii": "test"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path\na.nii", "no column is named 'file'"),
        ("file,split\na.nii,training", "'training'"),
        ("file,split,subject\na.nii,train,1\nb.nii,test,1", "in two splits"),
        ("file\nb.nii", "no such file"),
    ],
)
def test_bad_manifests(tmp_path, text, cause):
    write_nifti(tmp_path / "a.nii", phantom())
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        splits(tmp_path / "list.csv")
