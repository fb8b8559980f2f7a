"""Masks that are no whole lines: which single samples of a plane of k-space were measured."""

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.lines import EMPTY_SAMPLE, measured_lines, span, stored_planes

Samples = NDArray[np.bool_]

# Fewer empty lines than this along one axis leave a scan that is undersampled along the other.
_MANY_GAPS = 0.1
# Data in whole numbers have a few exact zeros among the measured samples.
_FEW_ZEROS = 0.01


def measured_samples(power: NDArray) -> Samples:
    """Those that hold more than zeros or round-off, in an array of any shape."""
    return measured_lines(power.ravel()).reshape(power.shape)


def skips_both_ways(power: NDArray) -> bool:
    """Whether a ``[row, column]`` power has a 2-D mask. A shutter's empty corners are none."""
    lines = measured_lines(power.sum(axis=1)), measured_lines(power.sum(axis=0))
    if all((span(own) & ~own).mean() > _MANY_GAPS for own in lines):
        return True
    present = power[np.ix_(*lines)] > EMPTY_SAMPLE * power.max()
    present = present[present.any(axis=1)][:, present.any(axis=0)]
    return bool(present.sum() < 0.75 * (span(present, 0) & span(present, 1)).sum())


def stored_samples(mask: NDArray | None, shape: tuple[int, ...]) -> Samples | None:
    """A stored mask as ``[slice, row, column]``, unless it is one of whole lines."""
    if mask is None or (planes := stored_planes(mask, shape)) is None:
        return None
    if (planes == planes[:, :1]).all() or (planes == planes[:, :, :1]).all():
        return None
    return np.broadcast_to(planes, (shape[0], *shape[2:]))


def agreed_samples(
    measured: Samples, stored: Samples | None, data_have_a_mask: bool
) -> tuple[Samples, tuple[str, ...]]:
    """Each slice's mask, and a note on it. The gaps in the data outrank the stored mask."""
    counts, anywhere = measured.sum(axis=(1, 2), keepdims=True), measured.any(axis=0)
    # An empty slice shows no samples, so it takes those of the others.
    has_its_own = (counts > 0) & (counts < (1 - _FEW_ZEROS) * anywhere.sum())
    measured = np.where(has_its_own, measured, anywhere)
    if stored is None:
        return measured, ()
    has_more = (measured & ~stored).any()
    if not has_more and (stored & ~measured).sum() <= _FEW_ZEROS * stored.sum():
        return stored, ()
    if has_more and not data_have_a_mask:
        note = "k-space has samples that the stored mask skips; the mask is applied"
        return stored & measured, (note,)
    return measured, ("the stored mask does not agree with k-space, whose own samples are used",)
