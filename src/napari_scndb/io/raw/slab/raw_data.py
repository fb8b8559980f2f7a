"""A 3-D scan's planes as raw data, centred and cropped as the assembler found for its slices."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import RawData, from_planes
from napari_scndb.errors import InputError
from napari_scndb.io.raw.center import Placing
from napari_scndb.io.raw.centered import CenteredKspace
from napari_scndb.io.raw.field_of_view import Size
from napari_scndb.io.raw.kspace import Kspace, Partitions
from napari_scndb.io.raw.reference_fit import FILLED_NOTE, POOR_FIT, POOR_FIT_NOTE
from napari_scndb.io.raw.slab.center_block import FilledPlanes
from napari_scndb.io.raw.slab.planes import Planes
from napari_scndb.io.reading import reading
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image
from napari_scndb.physics.masks import PhaseAxis


def full_planes(read: CenteredKspace, partitions: Partitions, crop: Size) -> RawData | None:
    """None if a reference scan has filled in lines, since those are in the slices alone."""
    listed = read.kspace.listed
    if listed is not None and (listed & ~partitions.measured.any(axis=0)).any():
        return None
    planes = _planes(read, partitions, crop)
    return _raw_data(read, planes, planes.measured)


def undersampled_planes(
    read: CenteredKspace, partitions: Partitions, crop: Size, notes: list[str]
) -> RawData:
    planes = _planes(read, partitions, crop)
    filled: Planes | FilledPlanes = planes
    if reference := planes.of_reference():
        filled = FilledPlanes(planes, reference)
        with reading(read.kspace.path, "a scan that can be calibrated"):
            is_poor = filled.kernel_error() > POOR_FIT
        notes.append(FILLED_NOTE + POOR_FIT_NOTE if is_poor else FILLED_NOTE)
    measured = filled.measured
    full_samples = np.ones_like(measured)
    if partitions.phase_axis == "last":
        full_samples &= read.full_lines_around(measured)
    mask = np.broadcast_to(measured, (planes.shape[0], *measured.shape))
    return replace(_raw_data(read, planes, full_samples), read=filled, mask=mask)


def slab_images(planes: RawData, shape: tuple[int, int, int], axis: PhaseAxis) -> NDArray:
    """The zero-filled slices of a volume of this ``shape``."""
    n_slices, rows, columns = shape
    n_planes, width = (rows, columns) if axis == "last" else (columns, rows)
    images = np.empty((n_planes, n_slices, width), np.float32)
    for index in range(n_planes):
        coils = center_crop(to_image(planes.read(index)), (n_slices, width))
        images[index] = root_sum_of_squares(coils)
    return from_planes(images, axis)


def slice_phases(kspace: Kspace) -> NDArray[np.float64] | None:
    """The transform into slices takes the first partition for the centre of k-space."""
    if not (partitions := kspace.partitions):
        return None
    through, n_slices = _through(partitions), kspace.shape[0]
    center = through.center - through.offset_from(partitions.center)
    places = np.arange(n_slices) + (through.size - n_slices) // 2 - through.size // 2
    return 2 * np.pi * center * places / through.size


def _planes(read: CenteredKspace, partitions: Partitions, crop: Size) -> Planes:
    readout = 0 if partitions.phase_axis == "last" else 1
    return Planes(
        partitions,
        partial(_centered_partition, read, partitions.phase_axis),
        (crop[readout], read.kspace.shape[1]),
        _through(partitions),
        (read.columns, read.rows)[readout],
        read.peak_offset[readout],
    )


def _raw_data(read: CenteredKspace, planes: Planes, full_samples: NDArray[np.bool_]) -> RawData:
    partitions = planes.partitions
    across = read.peak_offset[1 if partitions.phase_axis == "last" else 0]
    return RawData(
        planes,
        (planes.through.size, planes.across.size),
        np.asarray(full_samples.any(axis=0)),
        peak_offset=(planes.through.offset_from(partitions.center), across),
        full_samples=full_samples,
    )


def _through(partitions: Partitions) -> Placing:
    placing = Placing.of(partitions.power, partitions.size, partitions.center)
    return replace(placing, size=partitions.size)


def _centered_partition(read: CenteredKspace, axis: PhaseAxis, values: NDArray) -> NDArray:
    if not np.isfinite(values).all():
        raise InputError(f"{read.kspace.path}: k-space has NaN or infinite values")
    values = read.placed(values.astype(np.complex64, copy=False))
    return values if axis == "last" else values.swapaxes(1, 2)
