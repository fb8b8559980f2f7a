"""What a scan measured: its k-space, its coils, and the noise that GRAPPA would amplify."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.scan import Scan
from napari_scndb.display.mosaic import Tiling
from napari_scndb.display.view import View
from napari_scndb.methods.grappa import NEEDS_LATTICE, Grappa
from napari_scndb.physics.encoding import PlaneEncoding
from napari_scndb.physics.fourier import root_sum_of_squares, to_kspace
from napari_scndb.physics.simulate import NOISY_COILS

KSPACE_LIMITS, AMPLIFICATION_LIMITS = (-80.0, 0.0), (0.0, 4.0)
_MAX_TILE_SIDE = 256


class AcquisitionViews:
    """Images are in the volume's frame. The coils' mosaic alone is turned for the screen.

    Of a 3-D scan under a 2-D mask they show the planes, since its slices have no mask.
    """

    def __init__(self, scan: Scan) -> None:
        scan = scan.planes or scan
        self.scan, self._view = scan, View.of(scan.volume.geometry)
        self.has_coils = scan.sampling is not None and not scan.volume.is_undersampled_image
        coils = self._coils(len(scan) // 2, as_measured=True)
        self.n_coils, self.kspace_shape = len(coils), scan.turned(coils[0]).shape
        self._step = math.ceil(max(scan.volume.shape[1:]) / _MAX_TILE_SIDE)
        columns = math.ceil(math.sqrt(self.n_coils))
        self.tiling = Tiling(
            [divmod(coil, columns) for coil in range(self.n_coils)],
            self._tiles(coils).shape[1:],
            [str(coil + 1) for coil in range(self.n_coils)],
            has_captions_inside=True,
        )

    def kspace(self, index: int) -> NDArray:
        """In dB below the slice's peak, over all coils. Skipped lines lie at the lower limit."""
        size = root_sum_of_squares(to_kspace(self._coils(index, as_measured=True)))
        level = 20 * np.log10(size / (size.max() or 1) + 1e-12)
        return self.scan.turned(level.clip(*KSPACE_LIMITS))

    def coil(self, index: int, coil: int, as_measured: bool) -> NDArray:
        """As a fraction of a bright value among all coils, so that they compare."""
        return self.scan.to_volume_frame(_scaled(self._coils(index, as_measured))[coil])

    def mosaic(self, index: int, as_measured: bool) -> NDArray:
        return self.tiling.picture(list(self._tiles(_scaled(self._coils(index, as_measured)))), 0)

    @property
    def why_no_amplification(self) -> str | None:
        if not (self.has_coils and self.scan.sampling) or self.n_coils == 1:
            return "GRAPPA's noise amplification needs the data of several coils."
        if self.scan.sampling.n_calibration_lines < Grappa.fewest_calibration_lines:
            return "This mask has too few centre lines for GRAPPA."
        if isinstance(encoding := self.scan.sampling[0], PlaneEncoding) and not encoding.lattice:
            return f"There is no g-factor: {NEEDS_LATTICE}."
        return None

    def amplification(self, index: int, grappa: Grappa) -> NDArray:
        """The g-factor, on the data that GRAPPA would get."""
        scan = replace(self.scan, simulation=NOISY_COILS) if self.scan.simulation else self.scan
        return scan.to_volume_frame(grappa.noise_amplification(scan[index]))

    def _coils(self, index: int, as_measured: bool) -> NDArray:
        """An undersampled image counts as one coil."""
        if not (self.has_coils and self.scan.sampling):
            return self.scan[index].zero_filled[None]
        lines = self.scan.sampling.measured if as_measured else self.scan.sampling.full_lines
        return self.scan.coil_images(index, lines[index])

    def _tiles(self, coils: NDArray) -> NDArray:
        return self._view(self.scan.to_volume_frame(coils))[:, :: self._step, :: self._step]


def _scaled(coils: NDArray) -> NDArray:
    sizes = np.abs(coils)
    return sizes / (np.percentile(sizes[:, ::2, ::2], 99.7) or 1)
