"""One pass over stored k-space, which keeps the power of each line."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import spread_indices
from napari_scndb.errors import InputError
from napari_scndb.io.raw.center import contrast
from napari_scndb.io.raw.kspace import Kspace, not_cartesian
from napari_scndb.io.raw.lines import ByAxis, measured_lines, require_whole_lines, span
from napari_scndb.physics.fourier import root_sum_of_squares

_PROBES = 3
# Padding holds under this fraction of the weakest measured line's power.
_FAINT = 0.01


@dataclass(frozen=True, eq=False)
class Survey:
    """``power`` is that of each row and each column; ``probes`` are slices with some signal."""

    power: tuple[NDArray, NDArray]
    measured: ByAxis
    probes: list[int]


def survey(kspace: Kspace) -> Survey:
    """Reads a few slices where those bear out what the file says of the rest, and else all."""
    n_slices = kspace.shape[0]
    profiles = {index: _profiles(kspace, index) for index in spread_indices(n_slices, _PROBES)}
    measured = _from_probes(kspace, list(profiles), _measured(profiles))
    if measured is None:
        profiles = {
            index: profiles.get(index) or _profiles(kspace, index) for index in range(n_slices)
        }
        measured = _measured(profiles)
    rows, columns = (np.sum(powers, axis=0) for powers in zip(*profiles.values(), strict=True))
    for along, across in ((rows, columns), (columns, rows)):
        if contrast(along) > 100 and contrast(across) < 2 and measured_lines(across).sum() >= 16:
            raise not_cartesian(kspace.path, "radial or spiral, as every line crosses the centre")
    filled = [index for index, (power, _) in profiles.items() if power.any()]
    return Survey(
        (rows, columns), measured, [filled[i] for i in spread_indices(len(filled), _PROBES)]
    )


def require_finite(values: NDArray, kspace: Kspace, index: int) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"{kspace.path}: slice {index} of k-space has NaN or infinite values")


def _profiles(kspace: Kspace, index: int) -> tuple[NDArray, NDArray]:
    with np.errstate(over="ignore"):
        amplitude = root_sum_of_squares((kspace.glimpse or kspace.read)(index))
    require_finite(amplitude, kspace, index)
    power = np.square(amplitude, dtype=np.float64)
    require_whole_lines(power, kspace.path)
    columns = power.sum(axis=0)
    if limits := kspace.header.limits:
        within = columns[slice(*limits)]
        within = within[measured_lines(within)]
        padding = np.r_[: min(limits[0], len(columns)), limits[1] : len(columns)]
        if within.size and columns[padding].max(initial=0) < _FAINT * within.min():
            columns[padding] = 0
    return power.sum(axis=1), columns


def _measured(profiles: dict[int, tuple[NDArray, NDArray]]) -> ByAxis:
    return {
        "last": np.array([measured_lines(columns) for _, columns in profiles.values()]),
        "first": np.array([measured_lines(rows) for rows, _ in profiles.values()]),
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
