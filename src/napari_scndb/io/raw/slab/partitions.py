"""3-D k-space as slices: the inverse FFT along the partitions, in little memory."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import IO

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_scndb.io.raw.halves import alternating_signs, is_split
from napari_scndb.io.raw.lines import span

_FEWEST_SLICES = 6
_lock = threading.Lock()


def skips_partitions(measured: NDArray[np.bool_]) -> bool:
    """Whether the slices of a scan with this ``[partition, line]`` alias onto each other."""
    has_every_line = (measured == measured.any(axis=0)).all(axis=1)
    return bool((span(measured, 0) & ~measured).any() or not has_every_line.any())


def same_plane(read: Callable[[int], NDArray], partition: int, _: int) -> NDArray:
    """One partition, as the stand-in for every slice."""
    return read(partition)


def slab_is_split(partitions: NDArray, size: int) -> bool:
    """From ``[partition, coil, sample]`` near the centre of k-space."""
    slices = fft.fftshift(fft.ifft(partitions, size, axis=0), 0)
    return size >= _FEWEST_SLICES and is_split(np.square(np.abs(slices), dtype=float).sum(axis=2).T)


@dataclass(frozen=True, eq=False)
class Slab:
    """``read_block(i)`` gives ``[partition, ...]``; ``slab(z)`` stacks slice z of every block.

    Every slice needs the whole scan, so it is transformed once, into a nameless temporary file.
    Missing partitions are zeros, up to ``size``. Where the centre lies changes only the phase.
    """

    read_block: Callable[[int], NDArray]
    shape: tuple[int, ...]
    size: int
    is_split: bool = False
    """The partitions alternate in sign, which moves the slices by half the slab."""

    def __call__(self, index: int) -> NDArray[np.complex64]:
        values = np.empty(self.shape, np.complex64)
        with _lock:
            file = _transformed(self).file
            file.seek((index - self.size // 2) % self.size * values.nbytes)
            file.readinto(values)  # type: ignore[attr-defined]
        return values


class Store:
    """A temporary file, which is closed once the cache drops it."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)


# A scan and its reference image, each with its calibration scan.
@lru_cache(maxsize=4)
def _transformed(slab: Slab) -> Store:
    store = Store()
    for block in range(slab.shape[0]):
        values = slab.read_block(block)
        if slab.is_split:
            values = values * alternating_signs(len(values))[:, None, None]
        values = fft.ifft(values, slab.size, axis=0, norm="ortho")
        for index, part in enumerate(np.ascontiguousarray(values, np.complex64)):
            store.file.seek((index * slab.shape[0] + block) * part.nbytes)
            store.file.write(part.data)
    return store
