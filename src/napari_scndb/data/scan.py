"""From a volume and a mask to what a method may see, one slice at a time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.further_mask import further_by_lines, further_by_rule
from napari_scndb.data.options import Options
from napari_scndb.data.sampling import Sampling
from napari_scndb.data.volume import Volume, from_planes, require_volume
from napari_scndb.errors import InputError
from napari_scndb.physics.arrays import as_numpy, placed
from napari_scndb.physics.encoding import Encoding, encoding_of
from napari_scndb.physics.fourier import (
    center_crop,
    root_sum_of_squares,
    to_image,
)
from napari_scndb.physics.masks import Lines, Mask, PhaseAxis, is_plane, to_lines
from napari_scndb.physics.mirroring import Axes, mirrored
from napari_scndb.physics.scaling import intensity_scale
from napari_scndb.physics.simulate import (
    NOISE_FRACTION,
    NOISY_COILS,
    sensitivities,
    unit_axis,
    with_noise,
)


@dataclass(frozen=True, eq=False)
class Acquisition:
    """One undersampled slice, turned so that its phase axis is the last. Never the reference.

    Attributes
    ----------
    zero_filled
        ``[row, column]`` magnitude at the full phase-encoding width.
    encoding
        How it was measured, if that is known.
    coil_images
        The measured k-space after the inverse FFT, ``[coil, row, column]``, if there is any.
    wants_coil_images
        Whether the method is to return its restored coil images too, for complex output.
    """

    zero_filled: NDArray[np.float32]
    encoding: Encoding | None = None
    coil_images: NDArray[np.complex64] | None = None
    wants_coil_images: bool = False

    @property
    def mask(self) -> Lines | None:
        """What was measured of centred k-space: ``[column]``, or ``[row, column]`` if 2-D."""
        return self.encoding.measured if self.encoding else None

    @property
    def full_lines(self) -> Lines | None:
        """Shaped like :attr:`mask`: what a full scan would have. The rest must stay empty."""
        return self.encoding.full_lines if self.encoding else None

    @property
    def guide(self) -> str:
        """All that it holds: the image alone (``none``), its ``mask`` too, or ``raw`` data."""
        if self.coil_images is not None:
            return "raw"
        return "none" if self.mask is None else "mask"

    @property
    def kspace(self) -> NDArray[np.complex64] | None:
        """The centred k-space of :attr:`coil_images`, with exact zeros on the skipped lines."""
        if self.coil_images is None or self.encoding is None:
            return None
        return self.encoding.forward(self.coil_images)

    @cached_property
    def scale(self) -> float:
        """A bright value of the slice, by which the networks' input is divided."""
        return intensity_scale(self.zero_filled)

    def mirrored(self, axes: Axes) -> "Acquisition":
        """What the same mask would record of the mirrored anatomy."""
        if not axes:
            return self
        coils = None if self.coil_images is None else mirrored(self.coil_images, axes)
        return replace(self, zero_filled=mirrored(self.zero_filled, axes), coil_images=coils)


@dataclass(frozen=True, eq=False)
class Scan:
    """A volume under one mask: ``scan[index]`` is that slice's :class:`Acquisition`."""

    volume: Volume
    sampling: Sampling | None
    """None for an undersampled image whose mask is unknown."""
    simulation: str | None
    seed: int
    phase_axis: PhaseAxis
    has_further_mask: bool = False
    """Whether a mask leaves out further lines of raw data that were already accelerated."""
    planes: "Scan | None" = None
    """What methods get of a 3-D scan under a 2-D mask. ``sampling`` is then that of these planes,
    and a slice's acquisition has only its zero-filled image."""
    device: str | None = None
    """Where to simulate and mask. With one, coil images are torch's tensors on it."""

    def __len__(self) -> int:
        return self.volume.shape[0]

    def __getitem__(self, index: int) -> Acquisition:
        if self.sampling is None:
            return Acquisition(self._magnitude(index))
        if self.planes:
            return Acquisition(self.turned(self._zero_filled_slab[index]))
        encoding = self.sampling[index]
        if self.volume.is_undersampled_image:
            return Acquisition(self._magnitude(index), encoding)
        measured = self.coil_images(index, encoding.measured)
        given = measured if "raw" in self.guides else None
        return Acquisition(as_numpy(root_sum_of_squares(measured)), encoding, given)

    @property
    def guides(self) -> tuple[str, ...]:
        """The guides that this scan can feed, weakest first."""
        if self.sampling is None:
            return ("none",)
        has_coils = self.volume.raw or self.simulation == NOISY_COILS or self.is_plane
        return ("none", "mask", "raw") if has_coils else ("none", "mask")

    @property
    def is_plane(self) -> bool:
        """Whether its mask is 2-D."""
        return self.sampling is not None and self.sampling.is_plane

    @cached_property
    def n_coils(self) -> int:
        """Those of its raw data, or else of its simulation."""
        raw = (self.planes or self).volume.raw
        return len(raw.read(0) if raw else self._sensitivities)

    @property
    def lines(self) -> Lines | None:
        """As :attr:`Sampling.lines`."""
        return self.sampling.lines if self.sampling else None

    @property
    def true_acceleration(self) -> float | None:
        return self.sampling.true_acceleration if self.sampling else None

    def is_same(self, other: "Scan") -> bool:
        """Whether both give the same acquisitions."""
        ours, theirs = ((s.volume, s.simulation, s.seed, s.phase_axis) for s in (self, other))
        return ours == theirs and np.array_equal(np.array(self.lines), np.array(other.lines))

    def turned(self, images: NDArray) -> NDArray:
        """Swap rows and columns if the mask runs along the volume's rows."""
        return images if self.phase_axis == "last" else images.swapaxes(-1, -2)

    def to_volume_frame(self, image: NDArray) -> NDArray:
        """Crop and turn an acquisition-shaped image to match the volume's slices."""
        return self.turned(center_crop(image, self.turned_shape))

    def zero_filled(self, index: int) -> NDArray[np.float32]:
        """The zero-filled slice, lined up with ``volume.image[index]``."""
        return self.to_volume_frame(self[index].zero_filled)

    def coil_images(self, index: int, lines: Lines | None = None) -> NDArray[np.complex64]:
        """Turned like an acquisition. Without ``lines`` they are full, so never for a method."""
        if self.volume.raw:
            kspace = self.turned(placed(self.volume.raw.read(index), self.device))
            # Oversampling can go only along an axis that does not alias, or before the mask.
            n_rows = self.turned_shape[0]
            if self.sampling and self.sampling.is_plane:
                n_rows = self.sampling.measured.shape[1]
            if lines is not None and lines.shape == kspace.shape[-lines.ndim :]:
                kspace, lines = kspace * placed(lines, self.device), None
            images = center_crop(to_image(kspace), (n_rows, kspace.shape[-1]))
        else:
            images = placed(self._magnitude(index), self.device) * self._sensitivities
        if self.simulation == NOISY_COILS:
            images = with_noise(
                images, self._noise, np.random.default_rng([self.seed, index, 0, 1])
            )
        return images if lines is None else encoding_of(lines).normal(images)

    @cached_property
    def _zero_filled_slab(self) -> NDArray[np.float32]:
        assert self.planes
        if self.volume.skips_partitions:
            return self.volume.image
        images = np.stack([*map(self.planes.zero_filled, range(len(self.planes)))])
        return from_planes(images, self.phase_axis)

    @cached_property
    def _noise(self) -> float:
        return NOISE_FRACTION * intensity_scale((self.volume.without_lesions or self.volume).image)

    def _magnitude(self, index: int) -> NDArray[np.float32]:
        return np.maximum(self.turned(self.volume.image[index]), 0)

    @property
    def turned_shape(self) -> tuple[int, int]:
        _, rows, columns = self.volume.shape
        return (rows, columns) if self.phase_axis == "last" else (columns, rows)

    @cached_property
    def _sensitivities(self) -> NDArray[np.complex64]:
        if self.simulation == "plain":
            return placed(np.ones((1, 1, 1), np.complex64), self.device)
        rows, columns = map(unit_axis, self.turned_shape)
        return placed(sensitivities(rows, columns, np.random.default_rng(self.seed)), self.device)


def acquire(volume: Volume, mask: Mask | NDArray | None = None, **settings: Any) -> Scan:
    """Undersample ``volume``, or take it as it is if it already is undersampled.

    The arguments are those of :func:`napari_scndb.reconstruct`.
    """
    require_volume(volume)
    options = Options.of(mask, **settings)
    if options.parameters:
        raise InputError(f"there is no setting '{next(iter(options.parameters))}'")
    return scan_of(volume, options)


def scan_of(volume: Volume, options: Options) -> Scan:
    volume.require_magnitude()
    raw, mask, seed, n_slices = volume.raw, options.mask, options.seed, volume.shape[0]
    axis: PhaseAxis = "last" if (options.phase_axis or volume.phase_axis) == "last" else "first"

    asks_for_plane = (
        mask.is_plane if isinstance(mask, Mask) else mask is not None and is_plane(mask)
    )
    if volume.planes and (
        volume.skips_partitions or (asks_for_plane and _is_on_planes(volume, mask))
    ):
        return _slab_scan(volume, volume.planes, options, axis)
    if asks_for_plane or volume.has_2d_mask:
        return _plane_scan(volume, options, axis)

    # For an undersampled image a mask removes nothing: it names the lines that the scanner took.
    if volume.source == "undersampled" and (raw or mask is None):
        if raw and axis != volume.phase_axis:
            raise InputError(f"{volume.label}: its own mask runs along the other axis")
        if raw is None or raw.mask is None:
            return Scan(volume, None, None, seed, axis)
        own = Sampling.of(raw.mask, raw.full_lines, n_slices, axis)
        if mask is None:
            return Scan(volume, own, None, seed, axis)
        if isinstance(mask, Mask):
            kind = mask.kind if options.names_mask_kind else "regular"
            further = further_by_rule(own, replace(mask, kind=kind, seed=seed), volume.label)
        else:
            lines, _ = _own_lines(mask, raw.shape, axis, axis_was_chosen=True)
            further = further_by_lines(own, lines, volume.label)
        return Scan(volume, further, None, seed, axis, has_further_mask=True)

    shape = raw.shape if raw else volume.shape[1:]
    if mask is None or isinstance(mask, Mask):
        rule = replace(mask or Mask(), seed=seed)
        lines = rule.lines(shape[-1 if axis == "last" else 0])
    else:
        rule = None
        lines, axis = _own_lines(mask, shape, axis, options.phase_axis is not None)
    full_lines = raw.full_lines if raw and axis == volume.phase_axis else np.ones_like(lines)
    sampling = Sampling.of(lines & full_lines, full_lines, n_slices, axis, rule)
    simulation = options.simulation if volume.source == "magnitude" else None
    return Scan(volume, sampling, simulation, seed, axis)


def _is_on_planes(volume: Volume, mask: Mask | NDArray | None) -> bool:
    """A 2-D mask lies on a 3-D scan's (kz, ky) plane, unless it fits only its slices."""
    shape, raw = np.squeeze(np.asarray(mask)).shape, volume.raw
    assert raw and raw.planes
    fits_slices = shape in (raw.shape, (volume.shape[1], raw.shape[1]))
    return sorted(shape) == sorted(raw.planes.shape) or not fits_slices


def _slab_scan(volume: Volume, planes: Volume, options: Options, axis: PhaseAxis) -> Scan:
    if axis != volume.phase_axis:
        raise InputError(
            f"{volume.label} is a 3-D scan, whose 2-D mask lies along its lines and partitions; "
            "the other phase axis is its readout"
        )
    own = _plane_scan(planes, options, "last")
    return Scan(volume, own.sampling, None, options.seed, axis, planes=own)


def _plane_scan(volume: Volume, options: Options, axis: PhaseAxis) -> Scan:
    """Under a 2-D mask: the scan's own, a rule's or the user's."""
    raw, mask, n_slices = volume.raw, options.mask, volume.shape[0]
    simulation = None
    if volume.source == "magnitude":
        simulation = NOISY_COILS if options.simulation == "coils" else options.simulation
    scan = Scan(volume, None, simulation, options.seed, axis)
    if volume.is_undersampled_image:
        raise InputError(f"{volume.label} holds only magnitudes; a 2-D mask needs its raw data")
    if raw and raw.mask is not None:
        if mask is not None:
            raise InputError(
                f"{volume.label} is undersampled raw data; a further mask needs whole lines, both "
                "in the scan and in the mask"
            )
        measured, full_lines = scan.turned(raw.mask), _full_plane(scan)
        return replace(scan, sampling=Sampling.of_plane(measured, full_lines, n_slices, axis))

    # A 3-D scan would not oversample what was this slice's readout, so a rule leaves that out.
    whole = scan.turned(np.empty(raw.shape if raw else volume.shape[1:], bool)).shape
    shapes, rule = [(scan.turned_shape[0], whole[1]), whole], None
    if raw and raw.full_samples is not None:  # the rows are a 3-D scan's partitions
        shapes = [whole]
    if isinstance(mask, Mask):
        rule = replace(mask, seed=options.seed).fitted(shapes[0])
        measured = rule.plane(shapes[0])
    else:
        measured = _own_plane(np.squeeze(np.asarray(mask)), shapes, scan)
    full_lines = _full_plane(scan)
    if len(full_lines) not in (1, len(measured)):
        full_lines = np.asarray(full_lines.any(axis=0))
    sampling = Sampling.of_plane(measured & full_lines, full_lines, n_slices, axis, rule)
    return replace(scan, sampling=sampling)


def _full_plane(scan: Scan) -> Lines:
    """What a full scan records, turned and shaped to broadcast against a 2-D mask."""
    volume = scan.volume
    if volume.raw and volume.raw.full_samples is not None:
        return scan.turned(volume.raw.full_samples)
    lines = volume.raw.full_lines if volume.raw else np.ones(1, bool)
    return lines[None] if scan.phase_axis == volume.phase_axis else lines[:, None]


def _own_plane(mask: NDArray, shapes: list[tuple[int, ...]], scan: Scan) -> Lines:
    _check_binary(mask)
    measured, raw = scan.turned(mask != 0), scan.volume.raw
    if raw and raw.full_samples is not None and measured.shape not in shapes:
        measured = measured.T  # (ky, kz) is as usual as (kz, ky)
    if measured.shape not in shapes:
        step = 1 if scan.phase_axis == "last" else -1
        wanted = " or ".join(dict.fromkeys(str(shape[::step]) for shape in shapes))
        raise InputError(f"the 2-D mask has the shape {mask.shape}, but k-space has {wanted}")
    if not encoding_of(measured).calibration.any():
        raise InputError(
            f"the mask skips the centre of k-space (row {len(mask) // 2}, column "
            f"{mask.shape[1] // 2}); it must be centred, with the lowest frequencies in the middle"
        )
    return measured


def _check_binary(mask: NDArray) -> None:
    if not np.isin(mask, (0, 1)).all():
        raise InputError("a mask holds only 0 (skipped) and 1 (sampled)")


def _own_lines(
    mask: NDArray, shape: tuple[int, int], axis: PhaseAxis, axis_was_chosen: bool
) -> tuple[Lines, PhaseAxis]:
    _check_binary(mask)
    lines, own_axis = to_lines(mask, "the mask")
    if own_axis and own_axis != axis and axis_was_chosen:
        raise InputError(f"the mask's lines do not run along the {axis} axis")
    axis = own_axis or axis
    width = shape[-1 if axis == "last" else 0]
    if len(lines) != width:
        raise InputError(
            f"the mask has {len(lines)} entries, but k-space has {width} lines on the {axis} axis"
        )
    if not lines[width // 2]:
        raise InputError(
            f"the mask skips the centre of k-space (entry {width // 2}); it must be centred, "
            "with the lowest frequencies in the middle"
        )
    return lines, axis
