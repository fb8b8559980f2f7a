"""Raw data made from a magnitude volume, so that methods that need k-space can be scored on it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import RawData, Volume
from napari_scndb.physics.fourier import root_sum_of_squares, to_kspace
from napari_scndb.physics.scaling import intensity_scale
from napari_scndb.physics.simulate import N_COILS, sensitivities, unit_axis, with_noise


def with_simulated_kspace(
    volume: Volume, seed: int, noise: float = 0.0, n_coils: int = N_COILS
) -> Volume:
    """``volume`` with k-space from the ``coils`` simulation, unless it has its own.

    ``noise`` is the RMS of all coils' noise together, as a fraction of bright tissue. The reference
    keeps that noise, as a real scan's does.
    """
    if volume.raw:
        return volume
    n_slices, rows, columns = volume.shape
    maps = sensitivities(unit_axis(rows), unit_axis(columns), np.random.default_rng(seed), n_coils)
    rms = noise and noise * intensity_scale(volume.image)

    def coil_images(index: int) -> NDArray[np.complex64]:
        images = volume.image[index] * maps
        return with_noise(images, rms, np.random.default_rng([seed, index])) if noise else images

    def load() -> NDArray:
        if not noise:
            return volume.image
        return np.stack([root_sum_of_squares(coil_images(index)) for index in range(n_slices)])

    full_lines = np.ones(columns if volume.phase_axis == "last" else rows, bool)
    raw = RawData(lambda index: to_kspace(coil_images(index)), (rows, columns), full_lines)
    return replace(volume, source="kspace", load=load, raw=raw)
