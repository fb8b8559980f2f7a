import errno
import subprocess
import sys

import pytest

from napari_scndb import InputError
from napari_scndb.io.atomic import write_atomically

SLOW_WRITER = """
import pathlib, sys
from napari_scndb.io.atomic import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("a patient's images")
    print(flush=True)
    sys.stdin.read()
"""


def make(path, is_folder, text):
    if is_folder:
        path.mkdir()
    (path / "inner" if is_folder else path).write_text(text)


def test_a_draft_stays_while_its_writer_lives_and_goes_with_the_next_write_after(tmp_path):
    path, pipes = tmp_path / "out", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    counts = []
    with subprocess.Popen([sys.executable, "-c", SLOW_WRITER, path], **pipes) as writer:
        writer.stdout.readline()
        for _ in range(2):
            with write_atomically(path) as draft:
                draft.write_text("new")
            counts.append(len(list(tmp_path.iterdir())))
            writer.kill()
            writer.wait()
    assert counts == [2, 1]


@pytest.mark.parametrize("ours_is_folder", [False, True])
@pytest.mark.parametrize("theirs_is_folder", [False, True])
def test_what_appears_meanwhile_is_kept(tmp_path, ours_is_folder, theirs_is_folder):
    path = tmp_path / "out"
    with (
        pytest.raises(InputError, match="appeared meanwhile"),
        write_atomically(path, overwrite=False) as draft,
    ):
        make(draft, ours_is_folder, "ours")
        make(path, theirs_is_folder, "theirs")
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["theirs"]


def test_an_empty_folder_may_be_filled_and_a_private_one_is_its_owners(tmp_path):
    (tmp_path / "out").mkdir()
    with write_atomically(tmp_path / "out", overwrite=False, private=True) as draft:
        make(draft, True, "ours")
    assert (tmp_path / "out/inner").read_text() == "ours"
    assert sys.platform == "win32" or (tmp_path / "out").stat().st_mode & 0o777 == 0o700


def test_a_full_disk_names_the_output_and_keeps_the_old_one(tmp_path):
    make(tmp_path / "out", True, "old")
    with pytest.raises(OSError, match=r"out'$"), write_atomically(tmp_path / "out") as draft:
        make(draft, True, "half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_text() for file in tmp_path.rglob("inner")] == ["old"]
