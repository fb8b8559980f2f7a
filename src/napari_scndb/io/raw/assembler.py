"""The one assembler. It checks any reader's k-space against itself, and makes the volume."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import RawData, Volume, from_planes
from napari_scndb.errors import InputError
from napari_scndb.io.raw.center import TOLERANCE, Placing, peak
from napari_scndb.io.raw.center_block import FilledPlanes
from napari_scndb.io.raw.field_of_view import Size, crop_of, geometry_of
from napari_scndb.io.raw.halves import alternating_signs, is_split, split_note, unshifted_axes
from napari_scndb.io.raw.kspace import Kspace, Partitions, check_kspace_size
from napari_scndb.io.raw.lines import (
    ByAxis,
    Found,
    find_measured_lines,
    measured_lines,
    span,
    stored_masks,
)
from napari_scndb.io.raw.planes import Planes
from napari_scndb.io.raw.reference_fit import FILLED_NOTE, POOR_FIT, POOR_FIT_NOTE
from napari_scndb.io.raw.samples import agreed_samples, stored_samples
from napari_scndb.io.raw.survey import Survey, require_finite, survey
from napari_scndb.io.reading import reading
from napari_scndb.physics.coils.whitening import noise_covariance
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image
from napari_scndb.physics.masks import Lines, PhaseAxis, calibration_lines

# A target is another image than k-space's own if it is this far off at its best scale.
_TARGET_ERROR = 0.2
_SAME_SCALE = 0.02


@dataclass(frozen=True, eq=False)
class _Centered:
    """Reads a slice with its centre in the middle, times each of the ``factors``."""

    kspace: Kspace
    rows: Placing
    columns: Placing
    factors: tuple[NDArray | float, ...] = ()

    def __call__(self, index: int) -> NDArray[np.complex64]:
        values = self.kspace.read(index).astype(np.complex64, copy=False)
        require_finite(values, self.kspace, index)
        return self.placed(values)

    def placed(self, values: NDArray) -> NDArray[np.complex64]:
        values = self.columns.place(self.rows.place(values, -2))
        for factor in self.factors:
            values = values * factor
        return values

    @property
    def matrix(self) -> Size:
        return self.rows.size, self.columns.size

    def times(self, *factors: NDArray | float) -> "_Centered":
        return replace(self, factors=self.factors + factors)

    def place_lines(self, lines: ByAxis) -> ByAxis:
        placings: dict[PhaseAxis, Placing] = {"last": self.columns, "first": self.rows}
        return {axis: placings[axis].place(values) for axis, values in lines.items()}

    def image(self, index: int, crop: Size, keep: NDArray | None = None) -> NDArray[np.float32]:
        values = self(index) if keep is None else self(index) * keep
        return root_sum_of_squares(center_crop(to_image(values), crop))


def assemble(kspace: Kspace) -> Volume:
    """A centred volume, with its measured lines, its crop and its geometry."""
    check_kspace_size(kspace.path, kspace.shape)
    header, seen = kspace.header, survey(kspace)
    rows, columns = map(Placing.of, seen.power, header.encoded.matrix, header.center)
    check_kspace_size(kspace.path, (*kspace.shape[:2], rows.size, columns.size))
    read = _Centered(kspace, rows, columns)
    notes = [*kspace.notes, *seen.notes, *_centering_notes(read)]
    read = _in_one_piece(read, seen, notes)
    partitions = kspace.partitions
    if partitions and partitions.is_undersampled:
        return _undersampled_slab(read, partitions, notes)
    found = _sampling(read, seen)
    notes += found.notes
    if found.mask is not None and kspace.mask is None and kspace.listed is None:
        what = "lines" if found.mask.ndim == 2 else "samples"
        notes.append(f"k-space has empty {what}, so it is taken as undersampled")

    crop, load = crop_of(header, read.matrix), None
    if target := kspace.target:
        target_crop = _target_crop(target.shape, read)
        gain = 1.0 if found.mask is not None else _target_gain(read, seen, target_crop)
        if gain is None:
            notes.append("the stored target is not this k-space's image, which replaces it")
        else:
            crop = target_crop
            if target.read and found.mask is None:
                load = partial(target.read, ())
            if not np.isclose(gain, 1, rtol=1e-3):
                read = read.times(gain)
                notes.append(f"k-space is multiplied by {gain:.4g}, to the units of its target")
    volume = _volume(read, found, crop, load or partial(_images, read, crop, found), notes)
    if not partitions or found.mask is not None:
        return volume
    planes = _planes(read, partitions, crop)
    # Lines that a reference scan has filled in are in the slices alone.
    if (read.columns.place(seen.measured["last"]) & ~planes.measured.any(axis=0)).any():
        return volume
    return _with_planes(volume, planes, planes, planes.measured, None)


def _volume(
    read: _Centered, found: Found, crop: Size, load: Callable[[], NDArray], notes: list[str]
) -> Volume:
    kspace, header = read.kspace, read.kspace.header
    geometry = geometry_of(header, read.matrix, crop)
    if header.encoded.step(0) and header.thickness and not geometry.spacing:
        notes.append("the header's matrix does not fit k-space, so the spacing is unknown")
    covariance = _noise_covariance(kspace)
    return Volume(
        name=kspace.name,
        shape=(kspace.shape[0], *crop),
        load=load,
        source="kspace" if found.mask is None else "undersampled",
        geometry=geometry,
        phase_axis=found.phase_axis,
        signed=False,
        stored_values=kspace.all_stored_values,
        files=(kspace.path,),
        notes=tuple(notes),
        raw=RawData(
            read,
            read.matrix,
            found.full_lines,
            found.mask,
            header.is_fastmri,
            covariance,
            _peak_offset(read),
            _slice_phases(kspace),
        ),
    )


def _undersampled_slab(read: _Centered, partitions: Partitions, notes: list[str]) -> Volume:
    """Its slices alias onto each other, so only its planes have a mask."""
    kspace, axis = read.kspace, partitions.phase_axis
    crop = crop_of(kspace.header, read.matrix)
    planes = _planes(read, partitions, crop)
    filled: Planes | FilledPlanes = planes
    if reference := planes.of_reference():
        filled = FilledPlanes(planes, reference)
        with reading(kspace.path, "a scan that can be calibrated"):
            is_poor = filled.kernel_error() > POOR_FIT
        notes.append(FILLED_NOTE + POOR_FIT_NOTE if is_poor else FILLED_NOTE)
    measured = filled.measured
    full_lines = _limits(read) if axis == "last" else None
    if full_lines is None or (measured & ~full_lines).any():
        full_lines = np.ones(measured.shape[1], bool)
    load = partial(_slab_images, filled, planes.shape[0], (kspace.shape[0], *crop), axis)
    volume = _volume(read, Found(axis, full_lines), crop, load, notes)
    mask = np.broadcast_to(measured, (planes.shape[0], *measured.shape))
    full_samples = np.broadcast_to(full_lines, measured.shape)
    return _with_planes(replace(volume, source="undersampled"), planes, filled, full_samples, mask)


def _planes(read: _Centered, partitions: Partitions, crop: Size) -> Planes:
    readout = 0 if partitions.phase_axis == "last" else 1
    return Planes(
        partitions,
        partial(_centered_partition, read, partitions.phase_axis),
        (crop[readout], read.kspace.shape[1]),
        _through(partitions),
        (read.columns, read.rows)[readout],
        _peak_offset(read)[readout],
    )


def _through(partitions: Partitions) -> Placing:
    placing = Placing.of(partitions.power, partitions.size, partitions.center)
    return replace(placing, size=partitions.size)


def _slice_phases(kspace: Kspace) -> NDArray[np.float64] | None:
    """The transform into slices takes the first partition for the centre of k-space."""
    if not (partitions := kspace.partitions):
        return None
    through, n_slices = _through(partitions), kspace.shape[0]
    center = through.center - _offset(through, partitions.center)
    places = np.arange(n_slices) + (through.size - n_slices) // 2 - through.size // 2
    return 2 * np.pi * center * places / through.size


def _centered_partition(read: _Centered, axis: PhaseAxis, values: NDArray) -> NDArray:
    if not np.isfinite(values).all():
        raise InputError(f"{read.kspace.path}: k-space has NaN or infinite values")
    values = read.placed(values.astype(np.complex64, copy=False))
    return values if axis == "last" else values.swapaxes(1, 2)


def _with_planes(
    volume: Volume,
    planes: Planes,
    read: Callable[[int], NDArray[np.complex64]],
    full_samples: NDArray[np.bool_],
    mask: NDArray[np.bool_] | None,
) -> Volume:
    assert volume.raw
    across = volume.raw.peak_offset[1 if volume.phase_axis == "last" else 0]
    own = RawData(
        read,
        (planes.through.size, planes.across.size),
        np.asarray(full_samples.any(axis=0)),
        mask,
        noise_covariance=volume.raw.noise_covariance,
        peak_offset=(_offset(planes.through, planes.partitions.center), across),
        full_samples=full_samples,
    )
    return replace(volume, raw=replace(volume.raw, planes=own))


def _slab_images(
    read: Callable[[int], NDArray], n_planes: int, shape: tuple[int, int, int], axis: PhaseAxis
) -> NDArray[np.float32]:
    crop = shape[0], shape[2 if axis == "last" else 1]
    images = np.empty((n_planes, *crop), np.float32)
    for index in range(n_planes):
        images[index] = root_sum_of_squares(center_crop(to_image(read(index)), crop))
    return from_planes(images, axis)


def _noise_covariance(kspace: Kspace) -> NDArray[np.complex128] | None:
    if kspace.noise is None:
        return None
    if kspace.noise.ndim != 2 or len(kspace.noise) != kspace.shape[1]:
        raise InputError(
            f"{kspace.path}: the noise must be [{kspace.shape[1]} coils, samples], "
            f"not {kspace.noise.shape}"
        )
    if not np.isfinite(kspace.noise).all():
        raise InputError(f"{kspace.path}: the noise has NaN or infinite values")
    return noise_covariance(kspace.noise)


def _peak_offset(read: _Centered) -> tuple[int, int]:
    down, across = map(_offset, (read.rows, read.columns), read.kspace.header.center)
    return down, across


def _offset(placing: Placing, claimed: int | None) -> int:
    """A centre in the corner is only another convention, and no offset."""
    if placing.is_in_corner:
        return 0
    return placing.center - (placing.stored // 2 if claimed is None else claimed)


def _centering_notes(read: _Centered) -> list[str]:
    placings = {"row": read.rows, "column": read.columns}
    moved = [
        f"{name} {placing.center} of {placing.stored}"
        for (name, placing), claimed in zip(
            placings.items(), read.kspace.header.center, strict=True
        )
        if abs(placing.center - (placing.stored // 2 if claimed is None else claimed)) > TOLERANCE
    ]
    return [f"k-space was centred on its peak, at {' and '.join(moved)}"] if moved else []


def _in_one_piece(read: _Centered, seen: Survey, notes: list[str]) -> _Centered:
    """Mend an image whose halves are swapped."""
    if read.kspace.is_from_image or not _has_center(seen):
        return read
    coil_images = to_image(read.placed(seen.sample))
    in_corner = [read.rows.is_in_corner, read.columns.is_in_corner]
    is_bare = not any(read.kspace.header.encoded.matrix)
    unshifted = unshifted_axes(root_sum_of_squares(coil_images), in_corner, is_bare)
    if any(unshifted) and not any(in_corner):
        notes.append("the image's quadrants were swapped, as by a missing fftshift; that is undone")
    power = np.square(np.abs(coil_images), dtype=np.float64)
    for axis, (name, placing) in enumerate({"row": read.rows, "column": read.columns}.items()):
        shape = (-1,) if axis else (-1, 1)
        # Without calibration lines the body's copies fill the field of view, and hide its place.
        is_unfolded = calibration_lines(placing.place(measured_lines(seen.power[axis]))).sum() > 4
        if unshifted[axis]:
            read = read.times(placing.half_turn().reshape(shape))
        elif is_unfolded and is_split(power.sum(axis=2 - axis)):
            read = read.times(alternating_signs(placing.size).reshape(shape))
            notes.append(split_note(name))
    return read


def _has_center(seen: Survey) -> bool:
    """Whether this looks like a scan at all. Noise says nothing, so its file is believed."""
    return all(peak(power) is not None for power in seen.power)


def _sampling(read: _Centered, seen: Survey) -> Found:
    kspace, limits = read.kspace, _limits(read)
    if seen.samples is not None:
        stored_2d = stored_samples(kspace.mask, kspace.shape)
        samples, notes = agreed_samples(seen.samples, stored_2d, seen.skips_samples)
        if not samples.any(axis=(1, 2)).all():
            raise InputError(f"{kspace.path}: the mask samples nothing that k-space has")
        samples = read.columns.place(read.rows.place(samples, -2))
        if limits is None or (samples & ~limits).any():
            limits = np.ones(read.columns.size, bool)
        return Found("last", limits, samples, notes)
    measured = read.place_lines(seen.measured)
    # Centring can wrap lines around to beyond the padding, which is no gap for that.
    spans = read.place_lines({axis: span(lines) for axis, lines in seen.measured.items()})
    inside = {axis: span(lines) & spans[axis] for axis, lines in measured.items()}
    stored = {} if kspace.mask is None else stored_masks(kspace.mask, kspace.shape, kspace.path)
    return find_measured_lines(kspace.path, measured, inside, read.place_lines(stored), limits)


def _limits(read: _Centered) -> Lines | None:
    """The centred columns of a full scan, if the header gives them."""
    if not (ends := read.kspace.header.limits):
        return None
    return np.roll(np.isin(range(read.columns.size), range(*ends)), read.columns.shift)


def _target_crop(shape: tuple[int, ...], read: _Centered) -> Size:
    kspace = read.kspace
    if len(shape) != 3 or shape[0] != kspace.shape[0] or np.greater(shape[1:], read.matrix).any():
        raise InputError(f"{kspace.path}: the target {shape} does not fit {kspace.shape}")
    return shape[1], shape[2]


def _target_gain(read: _Centered, seen: Survey, crop: Size) -> float | None:
    """The factor that takes k-space's image to the stored target; None if there is none."""
    target = read.kspace.target
    if not (target and target.read and _has_center(seen)):
        return 1.0
    gains = []
    for index in seen.probes:
        ours = read.image(index, crop).astype(np.float64)
        theirs = np.abs(target.read((index,))).astype(np.float64)
        if not np.isfinite(theirs).all() or not ours.any():
            return None
        gains.append(float(np.vdot(ours, theirs) / np.vdot(ours, ours)))
        if np.linalg.norm(gains[-1] * ours - theirs) >= _TARGET_ERROR * np.linalg.norm(theirs):
            return None
    return float(np.median(gains)) if max(gains) < (1 + _SAME_SCALE) * min(gains) else None


def _images(read: _Centered, crop: Size, found: Found) -> NDArray[np.float32]:
    images = np.empty((read.kspace.shape[0], *crop), np.float32)
    for index in range(len(images)):
        lines = None if found.mask is None else found.mask[index]
        keep = lines if lines is None or found.phase_axis == "last" else lines[:, None]
        images[index] = read.image(index, crop, keep)
    return images
