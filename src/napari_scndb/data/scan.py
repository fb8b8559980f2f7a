"""From a volume and a mask to what a model may see, one slice at a time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.physics.fourier import (
    center_crop,
    keep_columns,
    root_sum_of_squares,
    to_image,
)
from napari_scndb.physics.masks import (
    Lines,
    Mask,
    PhaseAxis,
    check_seed,
    to_lines,
    true_acceleration,
)
from napari_scndb.physics.simulate import SIMULATIONS, sensitivities, unit_axis


@dataclass(frozen=True, eq=False)
class Acquisition:
    """One undersampled slice, turned so that the mask runs along its columns. Never the reference.

    Attributes
    ----------
    zero_filled
        ``[row, column]`` magnitude at the full phase-encoding width.
    mask
        One entry per column of centred k-space, if it is known.
    coil_images
        The measured k-space after the inverse FFT, ``[coil, row, column]``, if there is any.
    """

    zero_filled: NDArray[np.float32]
    mask: Lines | None = None
    coil_images: NDArray[np.complex64] | None = None

    def mirrored(self, axes: tuple[int, ...]) -> "Acquisition":
        """What the same mask would record of the mirrored anatomy; ``axes`` are -2 and -1."""
        coil_images = self.coil_images
        if coil_images is not None:
            # Mirroring columns mirrors k-space too; the conjugate puts it back under the mask.
            coil_images = np.flip(coil_images.conj() if -1 in axes else coil_images, axes)
        return Acquisition(np.flip(self.zero_filled, axes), self.mask, coil_images)


@dataclass(frozen=True, eq=False)
class Scan:
    """A volume under one mask: ``scan[index]`` is that slice's :class:`Acquisition`."""

    volume: Volume
    mask: Mask | None
    """The rule that gave ``lines``; None if they came from the user or from the file."""
    lines: Lines | None
    simulation: str | None
    seed: int
    phase_axis: PhaseAxis

    def __len__(self) -> int:
        return self.volume.shape[0]

    def __getitem__(self, index: int) -> Acquisition:
        if self.lines is None:
            return Acquisition(self._magnitude(index))
        if self.volume.raw:
            images = self.turned(to_image(self.volume.raw.read(index)))
            # Rows are independent, so readout oversampling can go now. Columns alias: they stay.
            images = center_crop(images, (self._turned_shape[0], images.shape[-1]))
            measured = keep_columns(images, self.lines)
            return Acquisition(root_sum_of_squares(measured), self.lines, measured)
        simulated = keep_columns(self._magnitude(index) * self._sensitivities, self.lines)
        return Acquisition(root_sum_of_squares(simulated), self.lines)

    @property
    def guides(self) -> tuple[str, ...]:
        """The guides that this scan can feed, weakest first."""
        if self.lines is None:
            return ("none",)
        return ("none", "mask", "raw") if self.volume.raw else ("none", "mask")

    @property
    def true_acceleration(self) -> float | None:
        """A full scan's lines over the sampled ones. Padding counts as neither."""
        if self.lines is None:
            return None
        raw = self.volume.raw
        padded = raw and self.phase_axis == self.volume.phase_axis
        return true_acceleration(self.lines[raw.acquired] if raw and padded else self.lines)

    def turned(self, images: NDArray) -> NDArray:
        """Swap rows and columns if the mask runs along the volume's rows."""
        return images if self.phase_axis == "last" else images.swapaxes(-1, -2)

    def to_volume_frame(self, image: NDArray) -> NDArray:
        """Crop and turn an acquisition-shaped image to match the volume's slices."""
        return self.turned(center_crop(image, self._turned_shape))

    def zero_filled(self, index: int) -> NDArray[np.float32]:
        """The zero-filled slice, lined up with ``volume.image[index]``."""
        return self.to_volume_frame(self[index].zero_filled)

    def _magnitude(self, index: int) -> NDArray[np.float32]:
        return np.maximum(self.turned(self.volume.image[index]), 0)

    @property
    def _turned_shape(self) -> tuple[int, int]:
        _, rows, columns = self.volume.shape
        return (rows, columns) if self.phase_axis == "last" else (columns, rows)

    @cached_property
    def _sensitivities(self) -> NDArray[np.complex64]:
        if self.simulation == "plain":
            return np.ones((1, 1, 1), np.complex64)
        rows, columns = map(unit_axis, self._turned_shape)
        return sensitivities(rows, columns, np.random.default_rng(self.seed))


def acquire(
    volume: Volume,
    mask: Mask | NDArray | None = None,
    *,
    simulation: str = "coils",
    seed: int | None = None,
    phase_axis: str | None = None,
) -> Scan:
    """Undersample ``volume``, or take it as it is if it already is undersampled.

    The arguments are those of :func:`napari_scndb.reconstruct`.
    """
    volume.require_magnitude()
    if simulation not in SIMULATIONS:
        raise InputError(f"unknown simulation '{simulation}'; choose {' or '.join(SIMULATIONS)}")
    if phase_axis not in (None, "last", "first"):
        raise InputError(f"unknown phase axis '{phase_axis}'; choose last or first")
    if seed is None:
        seed = mask.seed if isinstance(mask, Mask) else 0
    check_seed(seed)
    raw = volume.raw
    axis: PhaseAxis = "last" if (phase_axis or volume.phase_axis) == "last" else "first"

    if volume.source == "undersampled":
        if mask is not None:
            raise InputError(f"{volume.label} is already undersampled, so it takes no mask")
        if raw and axis != volume.phase_axis:
            raise InputError(f"{volume.label}: its own mask runs along the other axis")
        return Scan(volume, None, raw.mask if raw else None, None, seed, axis)

    shape = raw.shape if raw else volume.shape[1:]
    if mask is None or isinstance(mask, Mask):
        rule = replace(mask or Mask(), seed=seed)
        lines = rule.lines(shape[-1 if axis == "last" else 0])
    else:
        rule = None
        lines, axis = _own_lines(mask, shape, axis, phase_axis is not None)
    if raw and axis == volume.phase_axis:
        lines = lines & raw.acquired
    return Scan(volume, rule, lines, None if raw else simulation, seed, axis)


def _own_lines(
    mask: NDArray, shape: tuple[int, int], axis: PhaseAxis, axis_was_chosen: bool
) -> tuple[Lines, PhaseAxis]:
    if not np.isin(mask, (0, 1)).all():
        raise InputError("a mask holds only 0 (skipped) and 1 (sampled)")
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
