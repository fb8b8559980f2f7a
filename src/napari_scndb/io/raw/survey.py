"""One pass over stored k-space, which keeps the power of each line."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import spread_indices
from napari_scndb.errors import InputError
from napari_scndb.io.raw.kspace import Kspace, not_imaging, unlabelled
from napari_scndb.io.raw.line_order import (
    disorder,
    is_one_sided,
    require_cartesian,
    suspected_disorder,
)
from napari_scndb.io.raw.lines import ByAxis, measured_lines, span
from napari_scndb.io.raw.samples import Samples, measured_samples, skips_both_ways, stored_samples
from napari_scndb.io.raw.spikes import without_spikes
from napari_scndb.physics.fourier import root_sum_of_squares

_PROBES = 3
# Padding holds under this fraction of the weakest measured line's power.
_FAINT = 0.01
# Of the power at the centre.
_VISIBLE_SPIKE = 0.05


@dataclass(frozen=True, eq=False)
class Survey:
    """What was seen.

    Attributes
    ----------
    power
        That of each row and each column, without spikes.
    probes
        Slices with some signal.
    sample
        The middle one's ``[coil, row, column]``, or a stand-in for it.
    samples
        ``[slice, row, column]``: the measured ones, if the data or the file have a 2-D mask.
    skips_samples
        Whether the data themselves do.
    """

    power: tuple[NDArray, NDArray]
    measured: ByAxis
    probes: list[int]
    sample: NDArray[np.complex64]
    notes: tuple[str, ...]
    samples: Samples | None
    skips_samples: bool


class _Profiles(NamedTuple):
    rows: NDArray
    columns: NDArray
    spike: float
    samples: Samples | None
    """The measured ones, under a 2-D mask."""


def survey(kspace: Kspace) -> Survey:
    """Reads a few slices where those bear out what the file says of the rest, and else all."""
    n_slices, read = kspace.shape[0], lru_cache(_PROBES)(kspace.glimpse or kspace.read)
    profiles = {i: _profiles(kspace, read(i), i) for i in spread_indices(n_slices, _PROBES)}
    measured = _from_probes(kspace, list(profiles), _measured(profiles))
    has_2d_mask = _stores_2d_mask(kspace)
    if measured is None or has_2d_mask or any(p.samples is not None for p in profiles.values()):
        profiles = {i: profiles.get(i) or _profiles(kspace, read(i), i) for i in range(n_slices)}
        measured = _measured(profiles)
    filled = [index for index, own in profiles.items() if own.rows.any()]
    probes = [filled[i] for i in spread_indices(len(filled), _PROBES)]
    middle = probes[len(probes) // 2] if probes else n_slices // 2
    sample = read(middle).astype(np.complex64, copy=False)
    rows, columns, spikes, by_slice = zip(*profiles.values(), strict=True)
    skips_samples = any(own is not None for own in by_slice)
    power, notes = (np.sum(rows, axis=0), np.sum(columns, axis=0)), []
    if not kspace.is_from_image:
        require_cartesian(kspace.path, sample, may_be_turned=kspace.listed is None)
        if not skips_samples:  # a line's power then tells more of the mask than of the order
            notes += _order_notes(kspace, power, sample)
        if max(spikes) > _VISIBLE_SPIKE and not notes:
            notes.append("k-space has spikes, which lay stripes over the image")
    samples = None
    if skips_samples or has_2d_mask:
        samples = np.stack(
            [
                measured_samples(_power(kspace, read(index), index)) if own is None else own
                for index, own in enumerate(by_slice)
            ]
        )
    return Survey(power, measured, probes, sample, tuple(notes), samples, skips_samples)


def _stores_2d_mask(kspace: Kspace) -> bool:
    """One that could as well list each slice's lines is taken for that."""
    if kspace.mask is None or np.squeeze(kspace.mask).shape == (kspace.shape[0], kspace.shape[3]):
        return False
    return stored_samples(kspace.mask, kspace.shape) is not None


def _order_notes(kspace: Kspace, power: tuple[NDArray, NDArray], sample: NDArray) -> list[str]:
    """Raises where the file gives no reason to believe its order."""
    is_read_by_line = kspace.listed is not None
    if is_read_by_line and is_one_sided(power[0]):
        raise not_imaging(kspace.path, "each readout starts at its peak")
    sign = disorder(sample, power[1])
    if kspace.is_unlabelled:
        if sign:
            raise unlabelled(kspace.path, f"the readouts {sign}")
        sign = suspected_disorder(sample)
    elif not is_read_by_line:
        # An array does not say along which axis its lines lie.
        sign = sign or disorder(sample.swapaxes(1, 2), power[0])
    if sign:
        return [f"the lines {sign}; if they are not in the order of k-space, the image is wrong"]
    return []


def require_finite(values: NDArray, kspace: Kspace, index: int) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"{kspace.path}: slice {index} of k-space has NaN or infinite values")


def _power(kspace: Kspace, values: NDArray, index: int) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        amplitude = root_sum_of_squares(values)
    require_finite(amplitude, kspace, index)
    return np.square(amplitude, dtype=np.float64)


def _profiles(kspace: Kspace, values: NDArray, index: int) -> _Profiles:
    power = _power(kspace, values, index)
    if skips_both_ways(power):  # every sample that stands alone would pass for a spike
        return _Profiles(power.sum(axis=1), power.sum(axis=0), 0, measured_samples(power))
    power, spike = without_spikes(power)
    columns = power.sum(axis=0)
    if limits := kspace.header.limits:
        within = columns[slice(*limits)]
        within = within[measured_lines(within)]
        padding = np.r_[: min(limits[0], len(columns)), limits[1] : len(columns)]
        if within.size and columns[padding].max(initial=0) < _FAINT * within.min():
            columns[padding] = 0
    return _Profiles(power.sum(axis=1), columns, spike, None)


def _measured(profiles: dict[int, _Profiles]) -> ByAxis:
    return {
        "last": np.array([measured_lines(own.columns) for own in profiles.values()]),
        "first": np.array([measured_lines(own.rows) for own in profiles.values()]),
    }


def _from_probes(kspace: Kspace, probes: list[int], seen: ByAxis) -> ByAxis | None:
    rows = seen["first"]
    if not rows.any() or (rows != span(rows[0])).any():
        return None
    everywhere: ByAxis = {
        axis: np.tile(lines[0], (kspace.shape[0], 1)) for axis, lines in seen.items()
    }
    if kspace.listed is not None:
        agrees = np.array_equal(seen["last"], kspace.listed[probes])
        return {**everywhere, "last": kspace.listed} if agrees else None
    is_full = kspace.target is not None and (seen["last"] == span(seen["last"][0])).all()
    return everywhere if is_full else None
