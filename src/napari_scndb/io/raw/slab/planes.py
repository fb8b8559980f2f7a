"""3-D k-space as (kz, ky) planes: the inverse FFT along the readout, in little memory."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_scndb.io.raw.center import Placing
from napari_scndb.io.raw.halves import alternating_signs
from napari_scndb.io.raw.kspace import Partitions
from napari_scndb.io.raw.slab.partitions import Store

_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Planes:
    """``planes(i)`` is the centred ``[coil, partition, line]`` at place i along the readout.

    Every plane needs the whole scan, so it is transformed once, into a nameless temporary file.
    That holds the measured samples alone, and none of the readout's oversampling.

    Attributes
    ----------
    centered
        Takes a stored partition to its centred ``[coil, readout, line]``.
    shape
        Planes and coils.
    through, across
        Where the stored partitions and lines go in a plane.
    readout_offset
        The samples by which ``centered`` has moved the peak back. The planes keep that phase.
    """

    partitions: Partitions
    centered: Callable[[NDArray], NDArray[np.complex64]]
    shape: tuple[int, int]
    through: Placing
    across: Placing
    readout_offset: int = 0

    def __call__(self, index: int) -> NDArray[np.complex64]:
        n_planes, n_coils = self.shape
        plane = np.zeros((n_coils, *self.measured.shape), np.complex64)
        start = 0
        with _lock:
            file = _transformed(self).file
            for row, lines in self.rows():
                values = np.empty((n_coils, lines.sum()), np.complex64)
                file.seek(start + index * values.nbytes)
                file.readinto(values)  # type: ignore[attr-defined]
                plane[:, row, lines] = values
                start += n_planes * values.nbytes
        return plane

    @cached_property
    def measured(self) -> NDArray[np.bool_]:
        return self.through.place(self.across.place(self.partitions.measured), 0)

    def rows(self) -> list[tuple[int, NDArray[np.bool_]]]:
        """Those of a plane that have samples, each with its lines."""
        return [(row, lines) for row, lines in enumerate(self.measured) if lines.any()]

    def of_reference(self) -> "Planes | None":
        """Those of the separate reference scan, on the same grid."""
        reference = self.partitions.reference
        return replace(self, partitions=reference) if reference else None


# A scan and its reference image, each with its calibration scan.
@lru_cache(maxsize=4)
def _transformed(planes: Planes) -> Store:
    store, partitions, through = Store(), planes.partitions, planes.through
    signs = alternating_signs(through.stored) if partitions.is_split else np.ones(through.stored)
    for row, lines in planes.rows():
        stored = (row - through.shift) % through.size
        values = planes.centered(partitions.read(stored))[..., lines] * np.float32(signs[stored])
        values = np.roll(fft.ifftshift(values, 1), planes.readout_offset, 1)
        values = fft.fftshift(fft.ifft(values, axis=1, norm="ortho"), 1)
        first = (values.shape[1] - planes.shape[0]) // 2
        kept = values[:, first : first + planes.shape[0]].swapaxes(0, 1)
        store.file.write(np.ascontiguousarray(kept, np.complex64).data)
    return store
