import numpy as np
import pytest
from builders import AXIAL, phantom, write_nifti, write_series
from napari.components import ViewerModel
from npe2 import PluginManager
from PIL import Image

from napari_scndb.gui.plugin import get_reader


@pytest.fixture(scope="module")
def manager():
    PluginManager.instance().discover()
    return PluginManager.instance()


def test_only_what_can_be_read_is_claimed(manager, tmp_path):
    for name in ("a.tif", "b.tiff", "c.png", "d.jp2"):
        Image.new("L", (8, 8)).save(tmp_path / name, "TIFF")
        readers = manager.iter_compatible_readers(str(tmp_path / name))
        assert "napari-scndb" not in [reader.plugin_name for reader in readers]
    (tmp_path / "README").write_text("words")
    assert [get_reader(str(path)) for path in (tmp_path, tmp_path / "README")] == [None, None]
    assert get_reader(str(write_series(tmp_path / "exam", phantom())))


@pytest.mark.parametrize("name", ["I", "IM0001", "A1B2C3DF", "MR.1.3.12.2.1107.5", "1.2.840.113"])
def test_dicom_files_open_whatever_their_name(manager, tmp_path, name):
    path = (write_series(tmp_path, phantom()[:1]) / "IM0").rename(tmp_path / name)
    (layer,) = ViewerModel().open(str(path), plugin="napari-scndb")
    np.testing.assert_array_equal(layer.data, phantom()[:1].astype(int))


def test_layers_lie_at_their_true_place_however_they_are_stored(manager, tmp_path):
    image = phantom((4, 48, 64))
    image[2, 20, 30] = 999
    crop = AXIAL @ [[1, 0, 0, 8], [0, 1, 0, 10], [0, 0, 1, 1], [0, 0, 0, 1]]
    backwards = AXIAL @ [[0, -1, 0, 47], [1, 0, 0, 0], [0, 0, -1, 3], [0, 0, 0, 1]]
    stored = [
        (image, AXIAL),
        (image[1:, 8:, 10:], crop),
        (image[::-1, ::-1].swapaxes(1, 2), backwards),
    ]
    for number, (pixels, affine) in enumerate(stored):
        path = write_nifti(tmp_path / f"{number}.nii", pixels, affine)
        (layer,) = ViewerModel().open(str(path), plugin="napari-scndb")
        brightest = np.unravel_index(layer.data.argmax(), layer.data.shape)
        # Up, back and left of the scanner's origin, in millimetres.
        np.testing.assert_allclose(layer.data_to_world(brightest), [-2, 10, 5])
