import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from napari_scndb import InputError
from napari_scndb.io.tables import put_row, read_table

KNOWN = {"file": ("filename",), "split": ("set",), "subject": (), "undersampled": ()}


def read(tmp_path, text, **options):
    (tmp_path / "list.csv").write_text(text, "utf-8")
    return read_table(tmp_path / "list.csv", "file", KNOWN, **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,set\na,test", "'set' looks like 'split'"),
        ("file,Splits\na,test", "'splits' looks like 'split'"),
        ("file;under-sampled\na;yes", "'under-sampled' looks like 'undersampled'"),
        ("file,is_undersampeld\na,yes", "looks like 'undersampled'"),
        ("file,Subject ID\na,1", "'subject id' looks like 'subject'"),
        ("File name,split\na,test", "no column is named 'file'; rename 'file name'"),
        ("file,split,Split\na,test,train", "two columns are named 'split'"),
        ("file,split\na,b.nii,test", "a cell beyond the header's last, 'test'"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_other_columns_are_noted_once_and_left_out(tmp_path):
    notes = []
    rows = read(tmp_path, "A title\n\n,file,split,set,age\n0,a,val,x,3\n1,b", on_note=notes.append)
    assert rows == [{"file": "a", "split": "val"}, {"file": "b", "split": ""}]
    assert notes == [f"{tmp_path / 'list.csv'}: ignored the columns set, age"]


@pytest.mark.parametrize(
    ("start", "piece", "cause"),
    [("file\n", "a\n", "5,000 rows"), ("file\n", "a,", "characters"), ("", "a\n", "no column")],
)
def test_an_oversized_list_is_refused_in_little_memory(tmp_path, start, piece, cause):
    path = tmp_path / "list.csv"
    path.write_text(start + piece * 10_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read_table(path, "file", KNOWN, max_rows=5000)
        assert tracemalloc.get_traced_memory()[1] < 3e6
    finally:
        tracemalloc.stop()


def test_writers_at_once_lose_no_row(tmp_path):
    path = tmp_path / "table.csv"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: put_row(path, ["case"], {"case": n}, "case"), range(24)))
    assert sorted(int(row["case"]) for row in read_table(path, "case")) == list(range(24))
    assert list(tmp_path.iterdir()) == [path]


def test_a_replaced_row_keeps_its_place_and_the_users_columns(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("case,gain,mine\n'=a,1,kept\nb,-2.5,=1+1\n")
    put_row(path, ["case", "gain", "new"], {"case": "=a", "new": -1}, "case")
    assert path.read_text() == "case,gain,new,mine\n'=a,,-1,kept\nb,-2.5,,'=1+1\n"
