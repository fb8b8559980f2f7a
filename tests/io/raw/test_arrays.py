"""BART, MATLAB and NumPy files, and the real files of every raw format."""

import json
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from builders import coil_kspace, phantom
from numpy.lib import format as npy
from scipy.io import savemat

from napari_scndb import InputError, Mask, open_sample, open_volumes
from napari_scndb.io.formats import UnclearArray, recognises
from napari_scndb.physics.fourier import root_sum_of_squares, to_image, to_kspace
from napari_scndb.physics.simulate import sensitivities, unit_axis

REAL_FILES = (
    *("twix_ve_phantom.dat", "twix_vb_phantom.dat", "ismrmrd_phantom.h5", "bart_phantom.cfl"),
    *("mat5_brain.mat", "mat73_brain_image.mat", "npy_brain.npy"),
)


@pytest.fixture(scope="module")
def brain():
    """``[slice, coil, row, column]`` k-space of three slices that lie far apart."""
    images = open_sample().image[[2, 11, 20], ::4, 16:-16:4]
    maps = sensitivities(*map(unit_axis, images.shape[1:]), np.random.default_rng(0), 6)
    return to_kspace(images[:, None] * maps)


def write_cfl(path, values):
    path.with_suffix(".hdr").write_text(
        f"# Dimensions\r\n{' '.join(map(str, values.shape))} 1 \r\n"
    )
    values.T.astype("<c8").tofile(path)
    return path


def write_mat73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = np.ascontiguousarray(values.T, "c16").view(
                [("real", "f8"), ("imag", "f8")]
            )
    return path


WRITERS = {
    "a.npy": np.save,
    "a.npz": lambda path, values: np.savez_compressed(path, scan=values, te=[1.0]),
    "a.mat": lambda path, values: savemat(path, {"scan": values, "note": "text"}),
    "struct.mat": lambda path, values: savemat(path, {"s": {"te": 3, "inner": {"data": values}}}),
    "a73.mat": lambda path, values: write_mat73(path, scan=values),
}


def saved(folder, values, name="a.npy"):
    WRITERS[name](folder / name, values)
    return folder / name


def close(volume, kspace):
    wanted = root_sum_of_squares(to_image(kspace))
    np.testing.assert_allclose(volume.image, wanted, atol=1e-4 * wanted.max(), rtol=0)


@pytest.mark.parametrize("name", REAL_FILES)
def test_each_real_file_gives_its_reference_with_no_options(shared, scndb, tmp_path, name):
    path = shared / "raw" / name
    wanted = np.load(path.with_name(f"{path.stem}_rss.npy"))
    wanted = wanted.reshape(-1, *wanted.shape[-2:])
    assert recognises(path)
    np.testing.assert_allclose(open_volumes(path)[0].image, wanted, atol=1e-5 * wanted.max())
    np.save(tmp_path / "all.npy", np.ones(wanted.shape[-1]))
    options = ("--method", "zero-filled", "--mask-file", tmp_path / "all.npy")
    assert scndb("reconstruct", path, "-o", tmp_path / "out.h5", *options)[0] == 0
    written = open_volumes(tmp_path / "out.h5")[0].image
    np.testing.assert_allclose(written, wanted, atol=1e-5 * wanted.max())


def test_the_air_bubble_of_the_real_phantom_is_at_the_front(shared):
    """It lay on its back, and the bubble flattens the side with the highest columns."""
    (volume,) = open_volumes(shared / "raw/twix_ve_phantom.dat")
    inside = volume.image[0] > 0.3 * volume.image.max()
    first, last = np.flatnonzero(inside.sum(axis=0) > 5)[[0, -1]]
    assert inside[:, last - 3].sum() > 1.5 * inside[:, first + 3].sum()
    assert volume.geometry.orientation[1] < -0.99


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 3, 0, 1), (2, 1, 3, 0)])
def test_clear_axes_are_inferred(tmp_path, brain, name, order):
    (volume,) = open_volumes(saved(tmp_path, brain.transpose(order), name))
    close(volume, brain)
    assert ",".join(np.array(["slice", "coil", "row", "column"])[list(order)]) in volume.notes[0]


def test_one_more_axis_is_coils_or_slices_as_its_planes_show(tmp_path, brain):
    lines = Mask("equispaced", 2, 0.3).lines(brain.shape[-1])
    for kspace in (brain, brain * lines):
        close(open_volumes(saved(tmp_path, kspace[0]))[0], kspace[:1])
        close(open_volumes(saved(tmp_path, kspace[:, 0]))[0], kspace[:, :1])


def test_unclear_axes_are_asked_for(tmp_path, scndb):
    kspace = coil_kspace((3, 1, 48, 40))
    path = saved(tmp_path, kspace[:, 0].transpose(1, 2, 0))
    code, _, (line,) = scndb("info", path)
    assert code and "slices or coils" in line and "--axes row,column,slice" in line
    close(open_volumes(path, axes="row,column,slice")[0], kspace)
    close(open_volumes(path, axes="Row, Column, Coil")[0], kspace.swapaxes(0, 1))
    assert len(open_volumes(path, axes="row,column,volume")) == 3
    (entry,) = json.loads(scndb("info", path, "--axes", "column,row,slice", "--json")[1])
    assert entry["shape"] == [3, 40, 48]


def test_the_command_takes_all_three(tmp_path, scndb):
    noise = np.random.default_rng(0).normal(size=(2, 3, 32, 24, 2)).view(complex)[..., 0]
    savemat(tmp_path / "a.mat", {"one": noise[0], "two": noise[1]})
    options = ["--method", "zero-filled", "-o", tmp_path / "out.h5"]
    for more in (["--variable", "two"], ["--domain", "image"], ["--axes", "slice,row,column"]):
        code, _, (line,) = scndb("reconstruct", tmp_path / "a.mat", *options)
        assert code and more[0] in line
        options += more
    assert scndb("reconstruct", tmp_path / "a.mat", *options)[0] == 0
    assert open_volumes(tmp_path / "out.h5")[0].shape == (3, 32, 24)


def test_images_are_told_from_kspace(tmp_path, brain):
    close(open_volumes(saved(tmp_path, to_image(brain)))[0], brain)
    (volume,) = open_volumes(saved(tmp_path, phantom((2, 48, 40)).transpose(1, 2, 0)))
    assert volume.source == "magnitude"
    np.testing.assert_array_equal(volume.image, phantom((2, 48, 40)))


def test_real_and_imaginary_parts(tmp_path, brain):
    pairs = np.stack([brain.real, brain.imag], -1)
    for axes in (None, "slice,coil,row,column", "slice,coil,row,column,complex"):
        close(open_volumes(saved(tmp_path, pairs), axes=axes)[0], brain)
    np.savez(tmp_path / "b.npz", kspaceReal=brain.real, kspaceImag=brain.imag)
    close(open_volumes(tmp_path / "b.npz")[0], brain)
    with pytest.raises(UnclearArray, match="real and imaginary"):
        open_volumes(saved(tmp_path, np.moveaxis(pairs[:2], -1, 0)))


def test_the_variable_named_like_kspace_wins(tmp_path, brain):
    np.savez(tmp_path / "a.npz", maps=to_image(brain[1]), kspace=brain[0])
    close(open_volumes(tmp_path / "a.npz")[0], brain[:1])
    close(open_volumes(tmp_path / "a.npz", variable="maps")[0], brain[1:2])


def slab(n_partitions):
    images = to_image(coil_kspace((n_partitions, 3, 48, 40)))
    kspace = np.fft.fftshift(
        np.fft.fft(np.fft.ifftshift(to_kspace(images), 0), axis=0, norm="ortho"), 0
    )
    return kspace, to_kspace(images)


def test_barts_dimensions(tmp_path):
    partitions, slices = slab(6)
    for values in (partitions, slices):
        path = write_cfl(tmp_path / "a.cfl", values.transpose(2, 3, 0, 1))
        close(open_volumes(path)[0], slices)
    spread = slices.transpose(2, 3, 1, 0).reshape(48, 40, 1, 3, *[1] * 9, 6)
    (volume,) = open_volumes([write_cfl(path, spread), path.with_suffix(".hdr")])
    close(volume, slices)
    echoes = write_cfl(path, spread.reshape(48, 40, 1, 3, 1, 6))
    close(open_volumes(echoes)[5], slices[5:])
    close(open_volumes(write_cfl(path, slices[:1].transpose(0, 2, 3, 1)))[0], slices[:1])


def test_3d_kspace_never_passes_for_slices(tmp_path):
    partitions, slices = slab(12)
    close(open_volumes(saved(tmp_path, partitions[:, 0]))[0], slices[:, :1])
    path = saved(tmp_path, partitions)
    close(open_volumes(path, axes="partition,coil,row,column")[0], slices)
    partitions[1::2] = 0
    (volume,) = open_volumes(saved(tmp_path, partitions), axes="partition,coil,row,column")
    assert volume.skips_partitions


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (coil_kspace()[0], {"axes": "row,column"}, "names 2 axes"),
        (coil_kspace()[0], {"axes": "row,row,slice"}, "one row and one column"),
        (coil_kspace()[0], {"axes": "x,y,z"}, "unknown axis 'x'"),
        (coil_kspace()[0], {"domain": "fourier"}, "unknown domain"),
        (coil_kspace()[0], {"variable": "other"}, "no array 'other'"),
        (abs(coil_kspace()[0, 0]), {}, "must be complex"),
        (coil_kspace()[0, 0] * np.nan, {"domain": "kspace"}, "NaN"),
        (np.tile(coil_kspace()[0, 0, :, 32:33], 64), {"domain": "kspace"}, "radial"),
        (np.ones(64), {}, "no array that could be"),
        (np.full((9, 9), None), {}, "no array that could be"),
    ],
)
def test_refusals_name_the_cause(tmp_path, values, options, cause):
    with pytest.raises(InputError, match=cause):
        open_volumes(saved(tmp_path, values), **options)


def refused_in_little_memory(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{path.stem}.*: .*({cause})") as error:
            open_volumes(path)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", [*REAL_FILES, "a.npz"])
def test_cut_and_empty_files_get_one_line(shared, tmp_path, name):
    source = saved(tmp_path, coil_kspace(), name) if name in WRITERS else shared / "raw" / name
    whole, path = source.read_bytes(), tmp_path / name
    if name.endswith(".cfl"):
        path.with_suffix(".hdr").write_bytes(source.with_suffix(".hdr").read_bytes())
    for length in (0, 5, 100, 20_000, len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:length])
        refused_in_little_memory(path, "empty|cut short")


@pytest.mark.parametrize("shape", [(10**5, 10**5), (10**5, 640, 320), (9, 9000, 640, 320)])
def test_oversized_arrays_are_refused_before_reading(tmp_path, shape):
    claim = {"descr": "<c8", "fortran_order": False, "shape": shape}
    with (tmp_path / "a.npy").open("wb") as file:
        npy.write_array_header_1_0(file, claim)
        header = (file.flush(), (tmp_path / "a.npy").read_bytes())[1]
        file.truncate(len(header) + 8 * np.prod(shape))  # sparse: it takes no room
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("kspace.npy", header)
    with h5py.File(tmp_path / "v73.mat", "w") as file:
        file.create_dataset("kspace", shape, "c8", chunks=True)
    (tmp_path / "a.hdr").write_text(f"# Dimensions\n{' '.join(map(str, shape))}\n")
    with (tmp_path / "a.cfl").open("wb") as file:
        file.truncate(8 * np.prod(shape))
    small = np.arange(11, 11 + len(shape), dtype="<i4")
    v5 = saved(tmp_path, np.ones(small, "c8"), "a.mat").rename(tmp_path / "v5.mat")
    v5.write_bytes(v5.read_bytes().replace(small.tobytes(), np.array(shape, "<i4").tobytes()))
    for name in ("a.npy", "a.npz", "v5.mat", "v73.mat", "a.cfl"):
        refused_in_little_memory(tmp_path / name, "too large")
