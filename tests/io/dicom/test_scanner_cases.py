"""The 31 scanner cases, in and out again."""

import json
import random
import shutil
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest

from napari_scndb import InputError, open_volumes, reconstruct, save

REFUSALS = {
    "refuse_colour": "colour",
    "refuse_damaged_jpeg": "compressed pixel data is damaged",
    "refuse_report_only": "structured report",
    "refuse_spectroscopy": "spectroscopy",
    "refuse_truncated": "shorter than the header says",
}
READABLE = """
    classic_double_oblique_dwi classic_orientation_jitter classic_sagittal_nonsquare
    classic_time_series dicomdir_mixed edited_anisotropic_pixels edited_missing_slice
    enhanced_philips_fieldmap enhanced_siemens_time_series ge_signed_fieldmap
    localiser_three_planes mosaic_blank_tiles mosaic_reversed multi_echo_duplicate_numbers
    philips_magnitude_phase_echoes philips_scaled_time_series signed_12bit_mosaic single_slice
    syntax_big_endian syntax_implicit syntax_jpeg2000_fragments syntax_jpeg_lossless_fragments
    syntax_jpeg_ls syntax_rle two_series_magnitude_phase uih_grid
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def expected(shared):
    cases = json.loads((shared / "dicom/expected.json").read_text())
    assert set(cases) == {*READABLE, *REFUSALS}
    return cases


def shuffled_copy(folder, tmp_path):
    target = tmp_path / "étude de Müller" / "série 1"
    target.mkdir(parents=True)
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    random.Random(0).shuffle(files)
    for number, path in enumerate(files):
        shutil.copyfile(path, target / f"image {number} é")
    return target.parent


def matches(volume, wanted):
    image, geometry = volume.image, volume.geometry
    if list(volume.shape) != wanted["shape"] or volume.kind != wanted["kind"]:
        return False
    corner = image[:, : image.shape[1] // 2, : image.shape[2] // 3]
    values = [*image.mean(axis=(1, 2)), corner.mean(), image.min(), image.max()]
    places = [*geometry.positions[0], *geometry.spacing, *(100 * geometry.orientation)]
    return np.allclose(
        values,
        [*wanted["slice_means"], wanted["corner_mean"], wanted["min"], wanted["max"]],
        1e-4,
        1e-3,
    ) and np.allclose(
        places,
        [*wanted["origin"], *wanted["spacing"], *(100 * np.array(wanted["orientation"]))],
        0,
        0.01,
    )


@pytest.mark.parametrize("case", READABLE)
def test_gives_the_expected_volumes_whatever_the_names(shared, expected, tmp_path, case):
    volumes = open_volumes(shared / "dicom" / case)
    wanted = expected[case]["volumes"]
    assert len(volumes) == len(wanted)
    for entry in wanted:
        (found,) = [volume for volume in volumes if matches(volume, entry)]
        assert entry["repeat"] == 0 or f"{entry['repeat'] + 1} of" in found.name
        assert bool(found.notes) == (case == "edited_missing_slice")
    renamed = open_volumes(shuffled_copy(shared / "dicom" / case, tmp_path))
    for one, other in zip(volumes, renamed, strict=True):
        np.testing.assert_array_equal(one.image, other.image)


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(shared, tmp_path, scndb, case):
    for folder in (shared / "dicom" / case, shuffled_copy(shared / "dicom" / case, tmp_path)):
        code, printed, (line,) = scndb("info", folder)
        assert (code, printed) == (1, "")
        assert REFUSALS[case] in line
        assert any(path.name in line for path in folder.rglob("*") if path.is_file())


def test_says_what_was_skipped(shared):
    notes = []
    open_volumes(shared / "dicom/dicomdir_mixed", notes.append)
    assert {note.split(": ")[1] for note in notes} == {
        "a DICOMDIR index",
        "a structured report, not an image",
        "not DICOM",
    }


@pytest.mark.parametrize("case", ["syntax_jpeg2000_fragments", "syntax_jpeg_lossless_fragments"])
@pytest.mark.parametrize("kept", [0, 140, 700, 3000, -2000, -9])
def test_a_cut_file_is_named_and_never_dropped(shared, tmp_path, case, kept):
    for number, path in enumerate(sorted((shared / "dicom" / case).iterdir())):
        (tmp_path / f"{number}.dcm").write_bytes(path.read_bytes()[: None if number else kept])
    with pytest.raises(InputError, match=r"0\.dcm"):
        open_volumes(tmp_path)


@pytest.mark.parametrize(
    "case",
    ["syntax_jpeg2000_fragments", "syntax_jpeg_lossless_fragments", "syntax_jpeg_ls", "syntax_rle"],
)
def test_a_cut_stream_in_a_whole_file_is_named(shared, tmp_path, case):
    dataset = pydicom.dcmread(next((shared / "dicom" / case).iterdir()))
    (stream,) = pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=1)
    dataset.PixelData = pydicom.encaps.encapsulate([stream[: len(stream) // 2]])
    dataset.save_as(tmp_path / "half.dcm")
    with pytest.raises(InputError, match=r"half\.dcm: the compressed pixel data is damaged"):
        open_volumes(tmp_path)


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, check=False)
    return (done.stdout + done.stderr).decode("latin-1")


def converted(folder, output):
    """dcm2niix's images of a folder, each turned to RAS."""
    output.mkdir()
    if "jpeg" in folder.name:
        # Debian's build decodes neither JPEG-LS nor frames in several fragments.
        for path in folder.iterdir():
            dataset = pydicom.dcmread(path)
            dataset.decompress()
            dataset.save_as(output / path.name)
        folder = output
    tool("dcm2niix", "-p", "n", "-z", "n", "-o", output, folder)
    return [canonical(path) for path in output.glob("*.nii")]


def canonical(path):
    image = nibabel.load(path)
    data = image.get_fdata()
    return nibabel.as_closest_canonical(
        nibabel.Nifti1Image(data.reshape(*(*data.shape, 1)[:3], -1), image.affine)
    )


def same_place(one, other):
    if one.shape[:3] != other.shape[:3]:
        return False
    corners = np.array(list(np.ndindex(2, 2, 2))) * (np.array(one.shape[:3]) - 1)
    places = [nibabel.affines.apply_affine(image.affine, corners) for image in (one, other)]
    return np.abs(places[0] - places[1]).max() < 0.01


@pytest.mark.parametrize("case", READABLE)
def test_exports_are_valid_and_lie_on_their_source(shared, tiny, tmp_path, case):
    volume = next(v for v in open_volumes(shared / "dicom" / case) if v.kind == "magnitude")
    result = reconstruct(volume, model=tiny, guide="none", simulation="plain")
    series = save(result, tmp_path / "series")
    step = pydicom.dcmread(series / "0001.dcm").RescaleSlope
    (back,) = open_volumes(series)
    assert np.abs(back.image - result.image).max() <= 0.505 * step
    np.testing.assert_allclose(
        back.geometry.positions, volume.geometry.positions, rtol=0, atol=0.01
    )
    assert back.phase_axis == volume.phase_axis
    for path in sorted(series.iterdir())[:: max(1, len(result.image) - 1)]:
        report = tool("dciodvfy", path)
        assert "MRImage" in report
        assert "Error" not in report
    if case == "edited_missing_slice":
        with pytest.raises(InputError, match="unevenly spaced"):
            save(result, tmp_path / "result.nii")
        return

    (exported,) = converted(series, tmp_path / "from series")
    ours = canonical(save(result, tmp_path / "result.nii"))
    assert same_place(exported, ours)
    np.testing.assert_allclose(exported.get_fdata(), ours.get_fdata(), rtol=0, atol=step)
    assert any(
        same_place(exported, image)
        for image in converted(shared / "dicom" / case, tmp_path / "from source")
    )


def test_overflowed_pixels_are_not_fed_to_the_model_silently(shared, tiny):
    result = reconstruct(open_volumes(shared / "dicom/signed_12bit_mosaic")[0], model=tiny)
    assert result.warnings == ("574 negative values, down to -2048, are taken as zero",)
