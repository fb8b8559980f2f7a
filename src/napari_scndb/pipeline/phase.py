"""The phase of a result. All echoes of a scan combine their coils with the first echo's weights."""

from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.options import Options
from napari_scndb.data.scan import Scan, scan_of
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.physics.coils.combination import combination_weights, combined_phase, virtual_coil
from napari_scndb.physics.fourier import center_crop
from napari_scndb.physics.masks import SCANNER_CENTER_LINES, center_block

_SLICES_FOR_VIRTUAL_COIL = 5


def as_in_file(volume: Volume, index: int, coil_images: NDArray) -> NDArray[np.complex64]:
    """Without the phase that centring k-space, or transforming its partitions, has put in.

    An uneven field moves each echo's peak by another distance, and that ramp is part of the phase.
    """
    if volume.raw and volume.raw.slice_phases is not None:
        coil_images = coil_images * np.complex64(np.exp(-1j * volume.raw.slice_phases[index]))
    if not (volume.raw and any(volume.raw.peak_offset)):
        return coil_images
    rows, columns = (
        np.exp(2j * np.pi * offset * (np.arange(size) - size // 2) / size).astype(np.complex64)
        for offset, size in zip(volume.raw.peak_offset, volume.raw.shape, strict=True)
    )
    return coil_images * center_crop(np.outer(rows, columns), volume.shape[1:])


class CoilCombination:
    """It rests on the calibration lines alone, so every method gets the same one."""

    def __init__(self, scan: Scan, options: Options) -> None:
        self._scan = scan
        if first := scan.volume.first_echo:
            shared = scan_of(first, options)
            if len(shared.coil_images(0)) == len(scan.coil_images(0)):
                self._scan = shared

    def phase(self, index: int, coil_images: NDArray) -> NDArray[np.float32]:
        """Of ``[coil, row, column]``, lined up with the volume's slice ``index``."""
        weights = combination_weights(self._calibration_images(index), self._virtual_coil)
        return combined_phase(coil_images, weights)

    @cached_property
    def _virtual_coil(self) -> NDArray[np.complex64]:
        """One for all slices, or the phase would jump from each to the next."""
        indices = spread_indices(len(self._scan), _SLICES_FOR_VIRTUAL_COIL)
        return virtual_coil(np.stack([self._calibration_images(index) for index in indices]))

    def _calibration_images(self, index: int) -> NDArray[np.complex64]:
        scan, sampling = self._scan, self._scan.sampling
        assert sampling
        # No more than an accelerated scan has, so that a full scan's phase compares with its own.
        calibration = sampling[index].calibration
        middle = [center_block(size, SCANNER_CENTER_LINES) for size in calibration.shape]
        lines = calibration & reduce(np.logical_and.outer, middle)
        return scan.to_volume_frame(scan.coil_images(index, lines))
