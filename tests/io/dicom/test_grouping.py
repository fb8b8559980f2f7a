import numpy as np
import pytest
from builders import phantom, write_series
from pydicom.uid import generate_uid

from napari_scndb import InputError, open_volumes

IMAGE = phantom((4, 16, 16)).round()
EXAM = {"StudyInstanceUID": "2.25.1", "FrameOfReferenceUID": "2.25.2"}
ANONYMISERS = {
    "blank": lambda index: {"SeriesInstanceUID": ""},
    "one for all": lambda index: {"SeriesInstanceUID": "2.25.3", "SOPInstanceUID": "2.25.4"},
    "one per slice": lambda index: {"SeriesInstanceUID": generate_uid()},
    "all per slice": lambda index: {key: generate_uid() for key in ("SeriesInstanceUID", *EXAM)},
    "one slice blank": lambda index: {"SeriesInstanceUID": ""} if index == 1 else {},
    "one slice other": lambda index: {"SeriesInstanceUID": generate_uid()} if index == 1 else {},
}


def write_pair(folders, anonymiser, first, second, shift=2):
    """Two series with these tags, half a slice apart."""
    for gain, folder, tags in zip((1, 2), folders, (first, second), strict=True):

        def edit(dataset, index, gain=gain):
            dataset.update(ANONYMISERS[anonymiser](index))
            dataset.ImagePositionPatient[2] += shift * (gain - 1)

        write_series(folder, IMAGE * gain, f"{gain}_", edit, **EXAM | tags)


def assert_both(folder):
    volumes = sorted(open_volumes(folder), key=lambda volume: volume.image.max())
    np.testing.assert_array_equal([volume.image for volume in volumes], [IMAGE, IMAGE * 2])
    assert [volume.geometry.spacing[0] for volume in volumes] == [4, 4]


@pytest.mark.parametrize("anonymiser", ANONYMISERS)
@pytest.mark.parametrize("shift", [0, 2])
def test_series_numbers_stand_in_for_uids(tmp_path, anonymiser, shift):
    write_pair([tmp_path] * 2, anonymiser, {"SeriesNumber": 3}, {"SeriesNumber": 4}, shift)
    assert_both(tmp_path)


@pytest.mark.parametrize("anonymiser", ["blank", "one per slice"])
@pytest.mark.parametrize(
    "other",
    [{"SeriesDescription": "after"}, {"PatientID": "B"}, {"StudyInstanceUID": "2.25.9"}],
)
def test_other_tags_stand_in_for_series_numbers(tmp_path, anonymiser, other):
    write_pair([tmp_path] * 2, anonymiser, {"SeriesNumber": ""}, {"SeriesNumber": "", **other})
    assert_both(tmp_path)


@pytest.mark.parametrize("anonymiser", ["blank", "one per slice"])
def test_folders_stand_in_for_all_tags(tmp_path, anonymiser):
    write_pair([tmp_path / "a", tmp_path / "b"], anonymiser, {}, {})
    assert_both(tmp_path)


@pytest.mark.parametrize("shift", [0, 2])
def test_series_that_nothing_tells_apart_are_refused(tmp_path, shift):
    write_pair([tmp_path] * 2, "blank", {}, {}, shift)
    with pytest.raises(InputError, match="several series"):
        _ = open_volumes(tmp_path)[0].image


def test_single_slices_of_several_patients_stay_apart(tmp_path):
    def edit(dataset, index):
        dataset.PatientID, dataset.SeriesInstanceUID = f"P{index}", generate_uid()

    assert len(open_volumes(write_series(tmp_path, IMAGE, edit=edit))) == 4


def test_a_damaged_slice_with_its_own_uid_is_never_dropped(tmp_path):
    write_series(tmp_path, IMAGE, edit=lambda ds, k: ds.update(ANONYMISERS["one per slice"](k)))
    (tmp_path / "IM3").write_bytes((tmp_path / "IM3").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"IM3.*cut short"):
        open_volumes(tmp_path)


@pytest.mark.parametrize(
    ("slices", "extra", "name"),
    [
        ("ORIGINAL\\PRIMARY\\M", "DERIVED\\SECONDARY\\MEAN", "derived mean"),
        ("ORIGINAL\\PRIMARY\\M", "ORIGINAL\\PRIMARY\\PROJECTION IMAGE", "projection"),
        ("DERIVED\\PRIMARY\\SUB", "DERIVED\\SECONDARY\\MIP", "projection"),
    ],
)
@pytest.mark.parametrize("depth", [-10, -4, 6])
def test_a_derived_image_is_its_own_volume(tmp_path, slices, extra, name, depth):
    def edit(dataset, index):
        if index == 4:
            dataset.ImageType, dataset.ImagePositionPatient = extra, [-40, -30, depth]

    images = np.concatenate([IMAGE, IMAGE.max(axis=0)[None]])
    stack, derived = open_volumes(write_series(tmp_path, images, edit=edit, ImageType=slices))
    np.testing.assert_array_equal(stack.image, IMAGE)
    assert (derived.shape[0], derived.name) == (1, f"Series 1, {name}")
