"""What cannot be read is refused by its name."""

import struct

import numpy as np
import pytest
from builders import phantom, write_h5
from raw_builders import complex_noise

from napari_scndb import InputError, open_volumes

STREAM = struct.pack("<HI", 3, 40) + b"<?xml version='1.0'?><ismrmrdHeader/>"


@pytest.mark.parametrize(
    ("names", "start", "cause"),
    [
        (["P12800.7"], b"\1", "GE P-file.*ge_to_ismrmrd"),
        (["renamed.dat"], bytes(34) + b"GE_MED_NMR", "GE P-file"),
        (["a.raw", "a.lab", "a.sin"], b"\1", "Philips.*philips_to_ismrmrd"),
        (["a.data", "a.list"], b"\1", "Philips"),
        (["fid", "acqp", "method"], b"\1", "Bruker.*bruker_to_ismrmrd"),
        (["rawdata.job0"], b"\1", "Bruker"),
        (["a.mrd"], STREAM, "MRD stream.*ismrmrd_stream_to_hdf5"),
        (["a.h5"], STREAM, "MRD stream"),
        (["a.bin"], b"yardl\1", "MRD 2.*mrd_to_ismrmrd"),
        (["a.rda"], b">>> Begin", "spectroscopy"),
        (["a.SDAT", "a.SPAR"], b"\1", "spectroscopy"),
    ],
)
def test_other_raw_formats_are_named_with_their_converters(tmp_path, names, start, cause):
    for name in names:
        (tmp_path / name).write_bytes(start.ljust(600, b"\1"))
    with pytest.raises(InputError, match=cause):
        open_volumes(tmp_path / names[0])


def test_a_folder_of_such_files_is_named_too(tmp_path):
    (tmp_path / "5").mkdir()
    (tmp_path / "5/fid").write_bytes(b"\1" * 600)
    with pytest.raises(InputError, match="Bruker"):
        open_volumes(tmp_path)


def test_a_scan_archive_is_known_by_its_content_and_its_conversion_is_not(tmp_path):
    archive = write_h5(tmp_path / "a.h5", **{"DownloadData.xml": b"<x/>", "b": np.ones((9, 9))})
    with pytest.raises(InputError, match=r"ScanArchive.*ge_to_ismrmrd"):
        open_volumes(archive)
    assert open_volumes(write_h5(tmp_path / "ScanArchive_1.h5", kspace=complex_noise(1, 16, 16)))


def along(down, across):
    """The phantom's k-space at these ``[sample, line]`` frequencies, for two coils."""
    rows, columns = (
        np.exp(-2j * np.pi * k[..., None] * np.arange(-16, 16)) for k in (down, across)
    )
    values = np.einsum("sar,rc,sac->sa", rows, phantom((1, 32, 32))[0], columns, optimize=True)
    return np.stack([values, 0.5j * values]) * np.linspace(1, 2, values.shape[1])


STEPS, ANGLES = np.arange(-32, 32)[:, None] / 64, np.arange(24) * 1.94
SPIRAL = np.sqrt(np.arange(200)[:, None] / 800) * np.exp(
    1j * (np.arange(200)[:, None] / 20 + ANGLES)
)


@pytest.mark.parametrize("told", [{}, {"domain": "kspace", "axes": "coil,column,row"}])
@pytest.mark.parametrize("points", [STEPS * np.exp(1j * ANGLES), SPIRAL], ids=["radial", "spiral"])
def test_bare_spokes_and_spirals_are_refused(tmp_path, points, told):
    np.savez(tmp_path / "a.npz", data=along(points.real, points.imag), trajectory=points)
    with pytest.raises(InputError, match="radial, spiral"):
        open_volumes(tmp_path / "a.npz", **told)


def test_a_long_narrow_body_is_no_bundle_of_spokes(tmp_path):
    image = (abs(np.arange(64) - 32) < 8) + 0.01 * complex_noise(64, 64)
    np.save(tmp_path / "a.npy", image)
    np.testing.assert_allclose(
        open_volumes(tmp_path / "a.npy", axes="row,column", domain="image")[0].image[0],
        abs(image),
        atol=1e-4,
    )


def test_the_real_radial_scan_is_refused_as_a_bare_array(shared):
    with pytest.raises(InputError, match="the scan is radial"):
        open_volumes(shared / "extra/phantom_pulseq-3_radial.npz")
