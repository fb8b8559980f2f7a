"""``streams.json`` holds ``RAMP`` as imagecodecs 2026.3.6 encodes it, independently of GDCM."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from builders import phantom, write_series
from pydicom import DataElement, uid
from pydicom.encaps import encapsulate

from napari_scndb import InputError, open_volumes

STREAMS = json.loads(Path(__file__).with_name("streams.json").read_text())
ROW, COLUMN = np.mgrid[:16, :24]
RAMP = ROW * 200 + COLUMN * 30 + ROW * COLUMN % 7 * 20
IMAGE = phantom((2, 24, 32)).round()


def write_compressed(folder, entry, kept=1.0):
    stream = base64.b64decode(entry["stream"])

    def edit(dataset, _):
        dataset.file_meta.TransferSyntaxUID = entry["syntax"]
        dataset.BitsAllocated, dataset.BitsStored = 16 if entry["bits"] > 8 else 8, entry["bits"]
        dataset.HighBit, dataset.PixelRepresentation = entry["bits"] - 1, int(entry["signed"])
        dataset.PixelData = encapsulate([stream[: int(len(stream) * kept)]], 2)

    return write_series(folder, RAMP[None], edit=edit)


@pytest.mark.parametrize("name", STREAMS)
def test_every_compression(tmp_path, name):
    entry = STREAMS[name]
    (volume,) = open_volumes(write_compressed(tmp_path / "whole", entry))
    wanted = RAMP >> 4 if entry["bits"] == 8 else RAMP - 2000 * entry["signed"]
    assert np.abs(volume.image[0] - wanted).max() <= entry["tolerance"]
    assert bool(volume.notes) == name.startswith(("JPEG baseline", "JPEG extended"))
    with pytest.raises(InputError, match="IM0: the compressed pixel data is damaged"):
        open_volumes(write_compressed(tmp_path / "cut", entry, kept=0.8))


def test_an_unknown_compression_is_named(tmp_path):
    with pytest.raises(InputError, match=r"its compression \(MPEG2.*not supported"):
        open_volumes(
            write_compressed(tmp_path, STREAMS["JPEG baseline"] | {"syntax": uid.MPEG2MPML})
        )


@pytest.mark.parametrize("count", [2, 64, 512, 1000, 1536, 4096])
@pytest.mark.parametrize("filler", ["zeros", "leftovers"])
@pytest.mark.parametrize("place", ["in the element", "after it"])
def test_spare_bytes(tmp_path, count, filler, place):
    spare = bytes(count) if filler == "zeros" else np.random.default_rng(0).bytes(count)

    def edit(dataset, _):
        dataset.PixelData += spare * (place == "in the element")

    for path in write_series(tmp_path, IMAGE, edit=edit).iterdir():
        path.write_bytes(path.read_bytes() + spare * (place == "after it"))
    np.testing.assert_array_equal(open_volumes(tmp_path)[0].image, IMAGE)


@pytest.mark.parametrize("tags", [{"Rows": 12}, {"Rows": 20}, {"Columns": 16}, {"Columns": 31}])
def test_a_wrong_matrix_does_not_pass_for_spare_bytes(tmp_path, tags):
    with pytest.raises(InputError, match="longer than the header says"):
        open_volumes(write_series(tmp_path, IMAGE, **tags))


@pytest.mark.parametrize(
    ("dtype", "bits", "stored", "stated"),
    [
        ("i2", 16, -2000, [("SS", -2000)]),
        ("i2", 16, -32768, [("US", 32768)]),
        ("i2", 12, -1500, [("SS", -2048), ("SS", -1000)]),
        ("u2", 12, 4095, [("US", 4095)]),
        ("u2", 12, 65535, [("US", 65535)]),
    ],
)
def test_padding_is_zero_after_any_rescaling(tmp_path, dtype, bits, stored, stated):
    outside = np.broadcast_to(np.arange(32) < 5, IMAGE.shape)

    def edit(dataset, index):
        dataset.PixelData = np.where(outside, stored, IMAGE)[index].astype(dtype).tobytes()
        dataset.PixelRepresentation = int(dtype == "i2")
        for tag, (vr, value) in zip((0x00280120, 0x00280121), stated, strict=False):
            dataset.add(DataElement(tag, vr, value))

    tags = {"BitsStored": bits, "RescaleSlope": 2, "RescaleIntercept": 10}
    (volume,) = open_volumes(write_series(tmp_path, IMAGE, edit=edit, **tags))
    np.testing.assert_array_equal(volume.image, np.where(outside, 0, 2 * IMAGE + 10))
    assert volume.kind == "magnitude"
    assert volume.load_as_before()[0, 0, 0] == 2 * min(stored, 4095) + 10
