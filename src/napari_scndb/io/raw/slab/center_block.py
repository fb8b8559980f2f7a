"""Fills the centre of a 3-D scan's planes from a reference scan, which may have another contrast.

Samples of another contrast would paint ghosts into the image. Such a reference teaches a GRAPPA
kernel instead, which makes the samples from the scan's own.
"""

import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.reference_fit import fitted_kernel, matching_factor
from napari_scndb.io.raw.slab.planes import Planes

_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 4, 16
_EQUATIONS_A_WEIGHT = 3
# Coils change little over this many planes, and together those give a kernel enough equations.
_PLANES_A_KERNEL = 4
_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class _Pattern:
    """Missing samples whose measured neighbours lie alike. Places count the flattened plane."""

    missing: NDArray
    taught_at: NDArray
    """The reference's samples that have those neighbours too."""
    offsets: NDArray

    def neighbours(self, planes: NDArray, places: NDArray) -> NDArray:
        """``[plane × place, coil × neighbour]`` of ``[plane, coil, place]``."""
        around = planes[..., places[:, None] + self.offsets].swapaxes(1, 2)
        return around.reshape(len(planes) * len(places), -1)


@dataclass(frozen=True, eq=False)
class FilledPlanes:
    """The scan's planes, with the samples that only the reference has."""

    scan: Planes
    reference: Planes

    def __call__(self, index: int) -> NDArray[np.complex64]:
        plane = self.scan(index)
        group, place = divmod(index, _PLANES_A_KERNEL)
        with _lock:
            plane[:, self._missing] = _filled(self, group)[place]
        return plane

    @property
    def measured(self) -> NDArray[np.bool_]:
        return self.scan.measured | self.reference.measured

    def kernel_error(self) -> float:
        """How well the coils predict the reference's own samples, in the middle of the readout."""
        middle = self.scan.shape[0] // 2 // _PLANES_A_KERNEL
        return self._kernels(_group(self.reference, middle))[1]

    def fill(self, group: int) -> NDArray[np.complex64]:
        """``[plane, coil, missing sample]``: copied or made, whichever has the smaller error."""
        scan, reference = _group(self.scan, group), _group(self.reference, group)
        common = np.flatnonzero(self.scan.measured & self.reference.measured)
        ours, theirs = (part[..., common].reshape(-1, len(common), 1) for part in (scan, reference))
        factor, error, is_noise = matching_factor(ours, theirs)
        filled = np.complex64(factor) * reference
        if not is_noise and reference.any():
            kernels, kernel_error = self._kernels(reference)
            if kernel_error < error:
                for pattern, kernel in zip(self._patterns, kernels, strict=True):
                    made = pattern.neighbours(scan, pattern.missing) @ kernel
                    made = made.reshape(len(scan), len(pattern.missing), -1)
                    filled[..., pattern.missing] = made.swapaxes(1, 2)
        return filled[..., self._missing.ravel()]

    @property
    def _missing(self) -> NDArray[np.bool_]:
        return self.reference.measured & ~self.scan.measured

    def _kernels(self, reference: NDArray) -> tuple[list[NDArray], float]:
        """One for each pattern, and the largest relative error."""
        reference = reference / np.abs(reference).max()
        fits = [
            fitted_kernel(
                pattern.neighbours(reference, pattern.taught_at),
                reference[..., pattern.taught_at].swapaxes(1, 2).reshape(-1, reference.shape[1]),
            )
            for pattern in self._patterns
        ]
        return [kernel for kernel, _ in fits], max(error for _, error in fits)

    @cached_property
    def _patterns(self) -> list[_Pattern]:
        measured, by_offsets = np.argwhere(self.scan.measured), defaultdict(list)
        for place in np.argwhere(self._missing):
            offsets = measured - place
            nearest = np.argsort(np.square(offsets).sum(axis=1), kind="stable")[:_MOST_NEIGHBOURS]
            by_offsets[tuple(map(tuple, offsets[nearest]))].append(place)
        return [self._pattern(places, offsets) for offsets, places in by_offsets.items()]

    def _pattern(self, places: list[NDArray], offsets: tuple[tuple[int, int], ...]) -> _Pattern:
        """With as many of the nearest neighbours as the reference has equations for."""
        strides = (self.scan.measured.shape[1], 1)
        taught, steps = np.flatnonzero(self.reference.measured), np.dot(offsets, strides)
        has_nearest = np.logical_and.accumulate(np.isin(taught[:, None] + steps, taught), axis=1)
        equations = _PLANES_A_KERNEL * has_nearest.sum(axis=0)
        weights = self.scan.shape[1] * np.arange(1, len(steps) + 1)
        count = max(
            np.count_nonzero(equations >= _EQUATIONS_A_WEIGHT * weights), _FEWEST_NEIGHBOURS
        )
        if not equations[:count].all():
            raise ValueError("its reference scan has too few lines for the gaps")
        taught = taught[has_nearest[:, :count].all(axis=1)]
        return _Pattern(np.dot(places, strides), taught, steps[:count])


def _group(planes: Planes, group: int) -> NDArray[np.complex64]:
    """``[plane, coil, place]`` of the planes that have one kernel."""
    indices = range(planes.shape[0])[group * _PLANES_A_KERNEL :][:_PLANES_A_KERNEL]
    return np.stack([planes(index).reshape(planes.shape[1], -1) for index in indices])


_filled = lru_cache(maxsize=256)(FilledPlanes.fill)
