from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from builders import phantom, write_series

from napari_scndb import open_volumes
from napari_scndb.display.view import View, starting_window, window_of


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_any_storage_order_gives_the_radiological_view(tmp_path, order):
    """A voxel's value is its position, weighted so that each direction has its own step."""
    for signs in product((1, -1), repeat=3):
        affine = np.eye(4)
        affine[:3] = np.column_stack([np.eye(3)[:, order] * signs, [5, 5, 5]])
        ras = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((3, 4, 2)), 0, -1))
        nibabel.save(nibabel.Nifti1Image(ras @ [1, 10, 100], affine), tmp_path / "a.nii")
        (volume,) = open_volumes(tmp_path / "a.nii")
        view = View.of(volume.geometry)
        shown = view(volume.image)[0]
        steps = (shown[0, 1] - shown[0, 0], shown[1, 0] - shown[0, 0])
        sagittal, coronal, axial = ((-10, -100), "APH"), ((-1, -100), "RLH"), ((-1, -10), "RLA")
        assert (steps, "".join(view.letters().values())) == (sagittal, coronal, axial)[order[2]]
        pixel = np.array([[2, 1]])
        on_screen = view.to_screen(pixel, (3, 4))
        assert shown[tuple(on_screen[0].astype(int))] == volume.image[0, 2, 1]
        np.testing.assert_array_equal(view.from_screen(on_screen, (3, 4)), pixel)


def test_the_window_burns_no_small_lesion_but_passes_over_a_bright_pixel():
    image = np.full((8, 96, 96), 100.0)
    image[5, 40:44, 40:44], image[2, 9, 9] = 170, 5000
    assert window_of(image) == (0, 170)
    image[0, :3, :3] = 9000
    assert window_of(image) == (0, 300)


@pytest.mark.parametrize(
    ("center", "width", "wanted"),
    [
        ([90, 10], [120, 5], (30, 150)),
        (32768, 65536, None),
        (0, 1, None),
        (90, 0, None),
        (900, 9, None),
    ],
)
def test_a_dicom_starts_in_its_own_window_if_that_shows_it(tmp_path, center, width, wanted):
    (volume,) = open_volumes(
        write_series(tmp_path, phantom(), WindowCenter=center, WindowWidth=width)
    )
    assert starting_window(volume) == (wanted or window_of(volume.image))
