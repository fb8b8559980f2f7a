"""A scanner's single readouts, in the one form that twix and ISMRMRD both take."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError
from napari_scndb.io.raw.kspace import Header

MAX_READOUTS = 4_000_000
_NOISE_READOUTS = _HASHED_AT_ONCE = 256
READOUT = np.dtype(
    [
        ("source", "i8"),  # where the file keeps it
        *((name, "i4") for name in ("line", "partition", "slice", "average", "segment")),
        *((name, "i4") for name in ("coils", "samples", "cut_first", "cut_last")),
        *((name, "i4") for name in ("center_sample", "center_line", "center_partition")),
        *((name, "?") for name in ("is_image", "is_reference", "is_reversed")),
        ("is_gain_switched", "?"),  # the receiver took it at a lower gain than the others
        ("position", "f4", 3),
        ("directions", "f4", (3, 3)),  # readout, phase encoding and slice, in LPS
    ]
)
"""A row for each readout. A centre of 0 is unknown, and so are directions of 0."""


@dataclass(frozen=True, eq=False)
class Measurement:
    """The imaging and reference readouts of one scan.

    Attributes
    ----------
    counters
        What tells volumes apart, such as ``echo``, with a value for each readout.
    fetch
        Gives ``[coil, sample]`` for each of these rows of ``readouts``.
    describe
        Gives the encoded and recon space of the volume that has these rows.
    is_siemens
        Siemens' directions suit a forward FFT. After the inverse, each axis runs against them.
    noise
        ``[coil, sample]`` of the noise scans, by the number of coils.
    gains
        For each coil, the factor on gain-switched readouts, if the file has them.
    may_lack_labels
        The line counter may only count the readouts, as in Pulseq.
    """

    path: Path
    name: str
    readouts: NDArray
    counters: dict[str, NDArray]
    fetch: Callable[[NDArray], Iterable[NDArray]]
    describe: Callable[[NDArray], Header]
    is_siemens: bool
    noise: dict[int, NDArray] = field(default_factory=dict)
    gains: NDArray | None = None
    may_lack_labels: bool = False
    notes: tuple[str, ...] = ()


def check_count(path: Path, n_readouts: int) -> None:
    if n_readouts > MAX_READOUTS:
        raise InputError(f"{path}: too large; the limit is {MAX_READOUTS:,} readouts")


def ranks(*columns: NDArray) -> NDArray:
    """A number for each distinct row of these columns, in sorted order."""
    rows = np.column_stack(columns)
    order = np.lexsort(rows.T[::-1])
    numbers = np.zeros(len(rows), int)
    numbers[order[1:]] = np.cumsum(np.diff(rows[order], axis=0).any(axis=1))
    return numbers


def places(readouts: NDArray) -> list[NDArray]:
    """The counters in which the readouts of one volume differ."""
    return [readouts[name] for name in ("slice", "partition", "line", "average", "segment")]


def pattern_of(readouts: NDArray, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """``[partition, line]``: where a 3-D scan has these readouts."""
    measured = np.zeros(shape, bool)
    measured[readouts["partition"], readouts["line"]] = True
    return measured


def stored_values(
    fetch: Callable[[NDArray], Iterable[NDArray]], *parts: NDArray
) -> Iterator[NDArray]:
    """The counters and samples of these readouts, as the file holds them."""
    for rows in parts:
        yield from (rows[name] for name in ("line", "partition", "slice", "is_image"))
        for start in range(0, len(rows), _HASHED_AT_ONCE):
            yield from fetch(rows[start : start + _HASHED_AT_ONCE])


def noise_scans(
    readouts: NDArray, fetch: Callable[[NDArray], Iterable[NDArray]]
) -> dict[int, NDArray]:
    """``[coil, sample]`` of these readouts, by their number of coils."""
    scans = {
        coils: np.hstack(list(fetch(readouts[readouts["coils"] == coils][:_NOISE_READOUTS])))
        for coils in np.unique(readouts["coils"]).tolist()
    }
    return {coils: noise[:, np.isfinite(noise).all(axis=0)] for coils, noise in scans.items()}
