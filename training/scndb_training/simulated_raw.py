"""Raw data made from a magnitude volume, so that the ``raw`` guide can be scored on it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_scndb.acquisition.fourier import to_kspace
from napari_scndb.acquisition.simulate import sensitivities, unit_axis
from napari_scndb.volume import RawData, Volume


def with_simulated_kspace(volume: Volume, seed: int) -> Volume:
    """``volume`` with noiseless k-space from the ``coils`` simulation, unless it has its own."""
    if volume.raw:
        return volume
    _, rows, columns = volume.shape
    maps = sensitivities(unit_axis(rows), unit_axis(columns), np.random.default_rng(seed))

    def read(index: int) -> NDArray[np.complex64]:
        return to_kspace(volume.image[index] * maps)

    acquired = np.ones(columns if volume.phase_axis == "last" else rows, bool)
    raw = RawData(read, (rows, columns), acquired)
    return replace(volume, source="kspace", load=lambda: volume.image, raw=raw)
