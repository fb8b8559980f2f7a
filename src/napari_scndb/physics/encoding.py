"""How one slice was measured: the operator from its coil images to its samples of k-space."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.physics.arrays import Images, beside
from napari_scndb.physics.fourier import keep_lines, keep_samples, to_image, to_kspace
from napari_scndb.physics.masks import Lines, calibration_lines, true_acceleration
from napari_scndb.physics.mirroring import MIRRORS, Axes
from napari_scndb.physics.patterns import Lattice, calibration_region, find_lattice

# In cycles a pixel. Beyond it an even pattern may end early, and a shutter cuts the corners.
_RIM = 15 / 32


@dataclass(frozen=True, eq=False)
class Encoding(ABC):
    """Both masks lie over centred k-space, and broadcast against ``[..., row, column]``.

    Attributes
    ----------
    measured
        What a method is given.
    full_lines
        What a full scan would have. The rest is padding, which stays empty.
    """

    measured: Lines
    full_lines: Lines

    kind: ClassVar[str]
    """What :attr:`Method.encodings` lists."""
    description: ClassVar[str]
    mirrors: ClassVar[tuple[Axes, ...]]
    """The mirror images of a slice that lie under the same mask."""

    def forward(self, images: NDArray) -> NDArray:
        """Centred, orthonormal k-space, with exact zeros where nothing was measured."""
        return to_kspace(images) * self.measured

    def adjoint(self, kspace: NDArray) -> NDArray:
        return to_image(kspace * self.measured)

    def normal(self, images: Images) -> Images:
        """``adjoint(forward(images))``, but faster, and also of a torch tensor."""
        return self.filtered(images, self.measured)

    def filtered(self, images: Images, weights: NDArray) -> Images:
        """The images with their k-space multiplied by ``weights``, which are shaped like a mask."""
        return self._filtered(images, beside(weights, images))

    def consistent(self, estimate: Images, measured: Images) -> Images:
        """Data consistency: the estimate's coil images, with the samples that were measured."""
        return estimate + measured - self.normal(estimate)

    @property
    @abstractmethod
    def calibration(self) -> Lines:
        """The fully sampled block around the centre, as a mask. Empty without the centre."""

    @property
    def calibration_spans(self) -> tuple[slice, ...]:
        """That block's extent along each axis of the mask."""
        return tuple(
            slice(int(own.min()), int(own.max()) + 1) if own.size else slice(size // 2, size // 2)
            for own, size in zip(np.nonzero(self.calibration), self.measured.shape, strict=True)
        )

    @property
    def n_calibration_lines(self) -> int:
        """Along that block's shortest side."""
        return min(span.stop - span.start for span in self.calibration_spans)

    @property
    def true_acceleration(self) -> float:
        """A full scan's samples over the measured ones. Padding counts as neither."""
        return true_acceleration(self.measured[self.full_lines])

    @property
    def furthest_skipped(self) -> float:
        """The most samples from a skipped one to the nearest measured one, inside k-space's rim."""
        axes = np.ix_(*(np.fft.fftshift(np.fft.fftfreq(size)) for size in self.measured.shape))
        is_inside = self.full_lines & (sum(axis**2 for axis in axes) <= _RIM**2)
        return float(ndimage.distance_transform_edt(~self.measured)[is_inside].max(initial=0))

    def is_same(self, other: "Encoding | None") -> bool:
        return (
            other is not None
            and np.array_equal(self.measured, other.measured)
            and np.array_equal(self.full_lines, other.full_lines)
        )

    @abstractmethod
    def _filtered(self, images: Images, weights: Any) -> Images: ...


class LineEncoding(Encoding):
    """Whole phase-encoding lines. The masks are ``[column]``, so each row aliases by itself."""

    kind = "lines"
    description = "masks of whole lines"
    mirrors = MIRRORS

    @cached_property
    def calibration(self) -> Lines:
        return calibration_lines(self.measured)

    def _filtered(self, images: Images, weights: Any) -> Images:
        return keep_lines(images, weights)


class PlaneEncoding(Encoding):
    """A 2-D mask, ``[row, column]``. Each sample stands for one readout line of a 3-D scan."""

    kind = "plane"
    description = "2-D masks"
    mirrors = MIRRORS[:2]

    @cached_property
    def calibration(self) -> Lines:
        return calibration_region(self.measured)

    @cached_property
    def lattice(self) -> tuple[Lattice, tuple[int, int]] | None:
        """That of a mask such as CAIPIRINHA's, with the row and the column of a sample on it."""
        return find_lattice(self.measured, self.calibration)

    def _filtered(self, images: Images, weights: Any) -> Images:
        return keep_samples(images, weights)


ENCODINGS = (LineEncoding.kind, PlaneEncoding.kind)


def encoding_of(measured: Lines, full_lines: Lines | None = None) -> Encoding:
    """From one slice's mask, ``[column]`` or ``[row, column]``."""
    full_lines = np.ones_like(measured) if full_lines is None else full_lines
    return (LineEncoding if measured.ndim == 1 else PlaneEncoding)(measured, full_lines)
