"""The one assembler. It checks any reader's k-space against itself, and makes the volume."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import RawData, Volume
from napari_scndb.errors import InputError
from napari_scndb.io.raw.center import TOLERANCE, Placing, peak
from napari_scndb.io.raw.centered import CenteredKspace
from napari_scndb.io.raw.field_of_view import Size, crop_of, geometry_of
from napari_scndb.io.raw.halves import alternating_signs, is_split, split_note, unshifted_axes
from napari_scndb.io.raw.kspace import Kspace, check_kspace_size
from napari_scndb.io.raw.lines import (
    Found,
    find_measured_lines,
    measured_lines,
    span,
    stored_masks,
)
from napari_scndb.io.raw.samples import agreed_samples, stored_samples
from napari_scndb.io.raw.slab.raw_data import (
    full_planes,
    slab_images,
    slice_phases,
    undersampled_planes,
)
from napari_scndb.io.raw.survey import Survey, survey
from napari_scndb.physics.coils.whitening import noise_covariance
from napari_scndb.physics.fourier import root_sum_of_squares, to_image
from napari_scndb.physics.masks import calibration_lines

# A target is another image than k-space's own if it is this far off at its best scale.
_TARGET_ERROR = 0.2
_SAME_SCALE = 0.02


def assemble(kspace: Kspace) -> Volume:
    """A centred volume, with its measured lines, its crop and its geometry."""
    check_kspace_size(kspace.path, kspace.shape)
    header, seen = kspace.header, survey(kspace)
    rows, columns = map(Placing.of, seen.power, header.encoded.matrix, header.center)
    check_kspace_size(kspace.path, (*kspace.shape[:2], rows.size, columns.size))
    read = CenteredKspace(kspace, rows, columns)
    notes = [*kspace.notes, *seen.notes, *_centering_notes(read)]
    read = _in_one_piece(read, seen, notes)
    crop, load = crop_of(header, read.matrix), None
    if (partitions := kspace.partitions) and partitions.is_undersampled:
        # Its slices alias onto each other, so only its planes have a mask.
        planes, axis = undersampled_planes(read, partitions, crop, notes), partitions.phase_axis
        images = partial(slab_images, planes, (kspace.shape[0], *crop), axis)
        return _volume(read, Found(axis, planes.full_lines), crop, images, notes, planes)
    found = _sampling(read, seen)
    notes += found.notes
    if found.mask is not None and kspace.mask is None and kspace.listed is None:
        what = "lines" if found.mask.ndim == 2 else "samples"
        notes.append(f"k-space has empty {what}, so it is taken as undersampled")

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
    whole = full_planes(read, partitions, crop) if partitions and found.mask is None else None
    return _volume(read, found, crop, load or partial(_images, read, crop, found), notes, whole)


def _volume(
    read: CenteredKspace,
    found: Found,
    crop: Size,
    load: Callable[[], NDArray],
    notes: list[str],
    planes: RawData | None,
) -> Volume:
    kspace, header = read.kspace, read.kspace.header
    geometry = geometry_of(header, read.matrix, crop)
    if header.encoded.step(0) and header.thickness and not geometry.spacing:
        notes.append("the header's matrix does not fit k-space, so the spacing is unknown")
    covariance = _noise_covariance(kspace)
    is_full = found.mask is None and (planes is None or planes.mask is None)
    return Volume(
        name=kspace.name,
        shape=(kspace.shape[0], *crop),
        load=load,
        source="kspace" if is_full else "undersampled",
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
            read.peak_offset,
            slice_phases(kspace),
            planes and replace(planes, noise_covariance=covariance),
        ),
    )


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


def _centering_notes(read: CenteredKspace) -> list[str]:
    placings = {"row": read.rows, "column": read.columns}
    moved = [
        f"{name} {placing.center} of {placing.stored}"
        for (name, placing), claimed in zip(
            placings.items(), read.kspace.header.center, strict=True
        )
        if abs(placing.center - (placing.stored // 2 if claimed is None else claimed)) > TOLERANCE
    ]
    return [f"k-space was centred on its peak, at {' and '.join(moved)}"] if moved else []


def _in_one_piece(read: CenteredKspace, seen: Survey, notes: list[str]) -> CenteredKspace:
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


def _sampling(read: CenteredKspace, seen: Survey) -> Found:
    kspace = read.kspace
    if seen.samples is not None:
        stored_2d = stored_samples(kspace.mask, kspace.shape)
        samples, notes = agreed_samples(seen.samples, stored_2d, seen.skips_samples)
        if not samples.any(axis=(1, 2)).all():
            raise InputError(f"{kspace.path}: the mask samples nothing that k-space has")
        samples = read.columns.place(read.rows.place(samples, -2))
        return Found("last", read.full_lines_around(samples), samples, notes)
    measured = read.place_lines(seen.measured)
    # Centring can wrap lines around to beyond the padding, which is no gap for that.
    spans = read.place_lines({axis: span(lines) for axis, lines in seen.measured.items()})
    inside = {axis: span(lines) & spans[axis] for axis, lines in measured.items()}
    stored = {} if kspace.mask is None else stored_masks(kspace.mask, kspace.shape, kspace.path)
    return find_measured_lines(kspace.path, measured, inside, read.place_lines(stored), read.limits)


def _target_crop(shape: tuple[int, ...], read: CenteredKspace) -> Size:
    kspace = read.kspace
    if len(shape) != 3 or shape[0] != kspace.shape[0] or np.greater(shape[1:], read.matrix).any():
        raise InputError(f"{kspace.path}: the target {shape} does not fit {kspace.shape}")
    return shape[1], shape[2]


def _target_gain(read: CenteredKspace, seen: Survey, crop: Size) -> float | None:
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


def _images(read: CenteredKspace, crop: Size, found: Found) -> NDArray[np.float32]:
    images = np.empty((read.kspace.shape[0], *crop), np.float32)
    for index in range(len(images)):
        lines = None if found.mask is None else found.mask[index]
        keep = lines if lines is None or found.phase_axis == "last" else lines[:, None]
        images[index] = read.image(index, crop, keep)
    return images
