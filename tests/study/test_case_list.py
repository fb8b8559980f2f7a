import pytest
from builders import phantom, write_nifti

from napari_scndb import InputError
from napari_scndb.pipeline.cases import Case
from napari_scndb.study.case_list import find_counterparts, read_cases


def test_a_list_from_a_spreadsheet_reads_like_a_clean_one(tmp_path):
    for name in ("é a.nii", "b.nii"):
        write_nifti(tmp_path / name, phantom())
    (tmp_path / "clean.csv").write_text(
        "file,volume,undersampled\né a.nii,0,no\nb.nii,,yes\n", "utf-8"
    )
    (tmp_path / "saved.csv").write_text(
        "File;Volume;Undersampled\r\n;;\r\né a.nii;0,00;FALSE\r\n\r\nb.nii;;TRUE\r\n;;\r\n",
        "utf-8-sig",
    )
    clean = read_cases(tmp_path / "clean.csv", print)
    assert [(case.volume, case.undersampled) for case in clean] == [(0, False), (None, True)]
    assert read_cases(tmp_path / "saved.csv", print) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,under-sampled\nlist.csv,yes", "'under-sampled' looks like 'undersampled'"),
        ("file,ground truth\nlist.csv,b", "looks like 'reference'"),
        ("file,volume\nlist.csv,\nlist.csv,0", "listed twice"),
        ("file,reference\nlist.csv,gone", "gone: no such file"),
        ("file" + "\na" * 5001, "more than 5,000 rows"),
    ],
    ids=lambda value: value[:24],
)
def test_a_doubtful_list_is_refused(tmp_path, text, cause):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_cases(tmp_path / "list.csv", print)


def test_a_list_may_describe_bare_arrays_and_have_other_columns(tmp_path):
    (tmp_path / "a.mat").touch()
    (tmp_path / "list.csv").write_text('file,age,axes,variable\na.mat,40,"row,column",x')
    notes = []
    (case,) = read_cases(tmp_path / "list.csv", notes.append)
    assert (case.axes, case.variable, case.domain) == ("row,column", "x", None)
    assert notes == [f"{tmp_path / 'list.csv'}: ignored the column age"]


def test_each_case_finds_its_own_reconstruction_or_none(tmp_path):
    made = [tmp_path / name for name in ("p1/T1.h5", "p2/T1.nii", "knee.nii.gz", "T1.nii")]
    for path in made:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    cases = [Case(tmp_path / "in" / name) for name in ("p1/T1.nii", "p2/T1.nii", "p2/knee.h5")]
    assert find_counterparts(cases, tmp_path) == made[:3]
    with pytest.raises(InputError, match="two cases"):
        find_counterparts([cases[0], Case(cases[0].path, volume=1)], tmp_path)
    made[1].unlink()
    with pytest.raises(InputError, match="p2 has no reconstructions named T1"):
        find_counterparts(cases, tmp_path)
