import subprocess
import sys

import numpy as np
import pytest
from builders import phantom, write_nifti, write_series

from napari_scndb import InputError, Volume, open_volumes
from napari_scndb.io import formats


def read_toy(path, opening):
    return [Volume.from_array(np.loadtxt(path, skiprows=1), name=path.name)]


def write_toy(result, path):
    np.savetxt(path, result.image[0], header="TOY", comments="")


TOY = formats.Format(
    "toy",
    (".toy",),
    lambda path: path.read_bytes().startswith(b"TOY"),
    read_toy,
    write=write_toy,
    written_suffixes=(".toy",),
    sidecar=".about",
)


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", [TOY, *formats.FORMATS])
    np.savetxt(tmp_path / "scan.toy", phantom()[0], header="TOY", comments="")
    return tmp_path / "scan.toy"


def test_one_row_takes_a_new_format_through_the_command(toy, scndb, tiny_path):
    assert "1 slice of 48 × 64" in scndb("info", toy)[1]
    output = toy.with_name("result.toy")
    assert scndb("reconstruct", toy, "-o", output, "--model", tiny_path)[0] == 0
    assert open_volumes(output)[0].shape == (1, 48, 64)


def test_a_header_and_its_data_file_are_one_scan(toy):
    toy.with_suffix(".about").write_text("a header")
    (volume,) = open_volumes([toy.with_suffix(".about"), toy])
    assert volume.name == "scan.toy"


def test_only_content_that_can_be_read_is_claimed(toy):
    other = toy.with_name("other.toy")
    other.write_text("something else")
    assert formats.recognises(toy)
    assert not formats.recognises(other)
    assert not formats.recognises(toy.with_name("missing.toy"))


def test_only_bare_arrays_take_axes(tmp_path):
    with pytest.raises(InputError, match="only a bare array"):
        open_volumes(write_nifti(tmp_path / "a.nii", phantom()), axes="row,column,slice")


def test_opening_loads_only_the_library_that_it_needs(tmp_path):
    code = (
        "import sys, napari_scndb; napari_scndb.open_volumes(sys.argv[1]);"
        "print(*{'torch', 'twixtools', 'ismrmrd', 'h5py', 'pydicom'} & set(sys.modules))"
    )
    folder = write_series(tmp_path / "series", phantom())
    assert subprocess.check_output([sys.executable, "-c", code, folder]).split() == [b"pydicom"]
