"""No reconstruction at all: the skipped lines stay empty."""

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.method import SliceMethod


class ZeroFilled(SliceMethod):
    title = "Zero-filled"
    guides = ("none",)

    def restore_slice(self, acquisition: Acquisition) -> NDArray[np.float32]:
        return acquisition.zero_filled
