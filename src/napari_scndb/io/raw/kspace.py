"""What a raw reader hands to the assembler: k-space as it is stored, and what its file claims."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import check_size
from napari_scndb.errors import InputError
from napari_scndb.physics.masks import PhaseAxis

MAX_SLICE_SAMPLES = 2**26


@dataclass(frozen=True)
class Space:
    """A matrix and its millimetres: readout, phase encoding and slice. Zero is unknown."""

    matrix: tuple[int, ...] = (0, 0, 0)
    field_of_view: tuple[float, ...] = (0, 0, 0)

    def step(self, axis: int) -> float:
        return self.field_of_view[axis] / self.matrix[axis] if self.matrix[axis] else 0

    def scaled(self, axis: int, matrix: int = 1, field_of_view: int = 1) -> "Space":
        """With these factors on one axis."""
        sizes, lengths = list(self.matrix), list(self.field_of_view)
        sizes[axis] *= matrix
        lengths[axis] *= field_of_view
        return Space(tuple(sizes), tuple(lengths))


@dataclass(frozen=True, eq=False)
class Header:
    """Claims, which the assembler believes only as far as the data bear them out.

    Attributes
    ----------
    encoded, recon
        The k-space of a full scan, and the image that the scanner would make of it.
    center
        The stored row and column at the centre of k-space.
    has_whole_readout
        A readout with half the samples of the encoded matrix has its whole field of view, at half
        the resolution. Otherwise it has had its oversampling removed.
    limits
        The first stored column of a full scan and the one after its last. The rest is padding.
    directions
        ``[2, 3]``: the LPS directions in which the image's row and column index grow.
    slice_centers
        ``[slice, 3]``: the middle of each field of view, in LPS millimetres.
    acceleration, partition_acceleration
        Along the phase axis, and along the partitions of a 3-D scan.
    is_fastmri
        fastMRI's conventions hold: narrow files and the scores are cut to a square.
    """

    encoded: Space = Space()
    recon: Space = Space()
    center: tuple[int | None, int | None] = (None, None)
    has_whole_readout: bool = False
    limits: tuple[int, int] | None = None
    slice_step: float = 0
    thickness: float = 0
    directions: NDArray[np.float64] | None = None
    slice_centers: NDArray[np.float64] | None = None
    acceleration: int = 1
    partition_acceleration: int = 1
    is_fastmri: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Target:
    """A reference image that is stored beside k-space. Without ``read`` it gives only the crop."""

    shape: tuple[int, ...]
    read: Callable[[tuple[int, ...]], NDArray] | None


@dataclass(frozen=True, eq=False)
class Partitions:
    """A 3-D scan as it is stored, before any transform.

    Attributes
    ----------
    read
        Gives one partition's ``[coil, row, column]``.
    measured
        ``[partition, line]``.
    power
        That of each partition, near the centre of k-space.
    size, center
        The partitions of a full scan, and the stored one that the file puts at their centre.
    is_split
        They alternate in sign, which moves the slices by half the slab.
    is_undersampled
        Partitions are skipped, so the slices alias onto each other.
    phase_axis
        Along which the lines of a partition are counted.
    reference
        A separate reference scan, on the same counters.
    """

    read: Callable[[int], NDArray]
    measured: NDArray[np.bool_]
    power: NDArray
    size: int
    center: int | None = None
    is_split: bool = False
    is_undersampled: bool = False
    phase_axis: PhaseAxis = "last"
    reference: "Partitions | None" = None


@dataclass(frozen=True, eq=False)
class Kspace:
    """One volume's k-space.

    Attributes
    ----------
    shape
        Slices, coils, rows and columns.
    read
        Gives one slice's ``[coil, row, column]``, wherever its centre lies.
    glimpse
        A stand-in for a costly ``read``, with the same lines and the same centre.
    listed
        ``[slice, column]``: the lines that a file of single readouts has.
    mask
        A stored mask, in any shape.
    noise
        ``[coil, sample]`` of a noise scan.
    is_unlabelled
        Its lines are numbered as they were measured, which need not be their order in k-space.
    is_from_image
        It is the transform of a stored image, which must come back as it was.
    stored_values
        Gives the samples as the file holds them, if ``read`` does any arithmetic.
    partitions
        What ``read`` makes its slices from, if the scan is 3-D.
    """

    path: Path
    name: str
    shape: tuple[int, ...]
    read: Callable[[int], NDArray]
    header: Header = Header()
    glimpse: Callable[[int], NDArray] | None = None
    listed: NDArray[np.bool_] | None = None
    mask: NDArray | None = None
    target: Target | None = None
    noise: NDArray | None = None
    is_unlabelled: bool = False
    is_from_image: bool = False
    notes: tuple[str, ...] = ()
    stored_values: Callable[[], Iterable[NDArray]] | None = None
    partitions: Partitions | None = None

    def all_stored_values(self) -> Iterator[NDArray]:
        """All that the volume is made from, which sets its identity."""
        if self.stored_values:
            yield from self.stored_values()
        else:
            yield from map(self.read, range(self.shape[0]))
        yield from (part for part in (self.mask, self.noise) if part is not None)
        if self.target and self.target.read:
            yield self.target.read(())
        yield np.array([*self.shape, self.is_from_image], np.int64)


def check_kspace_size(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse ``(slices, coils, rows, columns)`` beyond any real scan, before reading."""
    check_size(path, (shape[0], *shape[2:]))
    if not 0 < math.prod(shape[1:]) <= MAX_SLICE_SAMPLES:
        raise InputError(
            f"{path}: a slice of {shape[1:]} is empty or too large; the limit is "
            f"{MAX_SLICE_SAMPLES:,} samples"
        )


def not_cartesian(path: Path, kind: str) -> InputError:
    return InputError(f"{path}: the scan is {kind}; only Cartesian scans can be read")


def not_imaging(path: Path, sign: str) -> InputError:
    return InputError(
        f"{path}: {sign}, as in spectroscopy or a spiral; only Cartesian images can be read"
    )


def unlabelled(path: Path, sign: str) -> InputError:
    return InputError(
        f"{path}: {sign}, so they cannot be sorted; the sequence must set their counters (in "
        "Pulseq, the labels LIN, PAR, SLC, ECO and AVG), or sort them and save them as an array"
    )


def multiband(path: Path) -> InputError:
    return InputError(f"{path}: simultaneous slices (multiband) cannot be told apart")


def echo_planar(path: Path) -> InputError:
    return InputError(f"{path}: the scan is EPI, whose regridding and ghosts are not handled")
