"""No reconstruction at all: the skipped lines stay empty."""

from numpy.typing import NDArray

from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.method import SliceMethod
from napari_scndb.physics.encoding import ENCODINGS


class ZeroFilled(SliceMethod):
    title = "Zero-filled"
    guides = ("none",)
    encodings = ENCODINGS
    passes_data_through = True

    def restore_slice(self, acquisition: Acquisition) -> NDArray:
        coils = acquisition.coil_images
        return acquisition.zero_filled if coils is None else coils
