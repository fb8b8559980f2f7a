import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from napari_scndb import InputError, reconstruct
from napari_scndb.io.atomic import check_output, write_atomically
from napari_scndb.io.formats import writer_of

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")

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


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o660])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    make(path := tmp_path / "out", False, "old")
    path.chmod(mode)
    with write_atomically(path) as draft:
        assert draft.parent.stat().st_mode & 0o077 == 0
        make(draft, False, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


@posix_only
@pytest.mark.parametrize("is_empty", [True, False])
def test_a_filled_folder_keeps_its_permissions_and_hands_its_group_down(tmp_path, is_empty):
    group = 4321 if os.getuid() == 0 else max(os.getgroups(), default=os.getgid())
    (path := tmp_path / "out").mkdir()
    os.chown(path, -1, group)
    path.chmod(0o2750)
    if not is_empty:
        (path / "old").touch(0o600)
    with write_atomically(path, overwrite=not is_empty) as draft:
        make(draft, True, "new")
    folder, file = path.stat(), (path / "inner").stat()
    assert (folder.st_mode & 0o7777, folder.st_gid, file.st_gid) == (0o2750, group, group)
    assert is_empty or file.st_mode & 0o777 == 0o600


@pytest.mark.parametrize("private", [False, True])
def test_only_a_private_draft_is_made_in_the_mode_that_windows_never_lifts(
    tmp_path, monkeypatch, private
):
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (modes.append(mode), mkdir(path, mode)))
    with write_atomically(tmp_path / "out", private=private) as draft:
        make(draft, False, "new")
    assert (0o700 in modes) == private


def test_a_file_never_replaces_a_folder(tmp_path):
    make(path := tmp_path / "results", True, "theirs")
    with pytest.raises(InputError, match="is a folder"):
        check_output(path, [], overwrite=True)
    with pytest.raises(OSError, match="results"), write_atomically(path) as draft:
        make(draft, False, "ours")
    assert (path / "inner").read_text() == "theirs"


def test_an_unwritable_output_is_found_before_the_work(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    check_output(tmp_path / "new/out.h5", [], False)
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.raises(InputError, match=r"cannot write in .*Read-only"):
        check_output(tmp_path / "new/out.h5", [], False)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's device that is always full")
def test_a_full_disk_is_one_error_for_hdf5_too(volume, capfd):
    result = reconstruct(volume, method="zero-filled")
    with pytest.raises(OSError, match=r"^.Errno 28. No space left on device$"):
        writer_of(Path("out.h5")).write(result, Path("/dev/full"))
    assert capfd.readouterr().err == ""
