import numpy as np
import pydicom
import pytest
from builders import phantom, write_series

from napari_scndb import open_volumes

REMOVALS = {
    "CSA header": lambda dataset: dataset.__delitem__(slice(0x00290000, 0x002A0000)),
    "its content": lambda dataset: setattr(dataset[0x00291010], "value", bytes(64)),
    "private tags": lambda dataset: dataset.remove_private_tags(),
}


@pytest.mark.parametrize("removed", REMOVALS)
@pytest.mark.parametrize("case", ["mosaic_blank_tiles", "mosaic_reversed"])
def test_an_anonymised_mosaic_opens_with_no_direction(shared, tmp_path, case, removed):
    for path in (shared / "dicom" / case).iterdir():
        dataset = pydicom.dcmread(path)
        REMOVALS[removed](dataset)
        dataset.save_as(tmp_path / path.name)
    pairs = zip(open_volumes(tmp_path), open_volumes(shared / "dicom" / case), strict=True)
    for found, whole in pairs:
        order = -1 if case == "mosaic_reversed" else 1
        np.testing.assert_array_equal(found.image, whole.image[::order])
        assert found.geometry.spacing == pytest.approx(whole.geometry.spacing, rel=1e-4)
        assert (found.geometry.orientation, found.geometry.positions) == (None, None)
        assert "no orientation" in found.notes[0]


@pytest.mark.parametrize(("count", "n_readout"), [(7, 32), (7, 16), (9, 32), (9, 16)])
def test_tiles_are_counted_also_where_they_were_interpolated(tmp_path, count, n_readout):
    tiles = np.pad(phantom((count, 24, 32)).round(), [(0, 9 - count), (0, 0), (0, 0)])
    mosaic = tiles.reshape(3, 3, 24, 32).swapaxes(1, 2).reshape(1, 72, 96)
    tags = {"ImageType": "ORIGINAL\\PRIMARY\\M\\MOSAIC", "AcquisitionMatrix": [n_readout, 0, 0, 9]}
    (volume,) = open_volumes(write_series(tmp_path, mosaic, **tags))
    np.testing.assert_array_equal(volume.image, tiles[:count])
