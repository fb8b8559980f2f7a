"""Siemens takes the strong lines at the centre at a lower gain, with a factor for each coil."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from napari_scndb.data.volume import spread_indices
from napari_scndb.io.raw.scanner.grid import Grid

_NUMBER = r"\{\s*([-+.\deE]*)\s*\}\s*"
# A coil's name, its FFT scale, and the real and imaginary part of its factor. Zero is left blank.
_COIL = re.compile(rf'\{{\s*\{{\s*"[^"]*"\s*\}}\s*{_NUMBER * 3}\}}')
_COILS = re.compile(rf'dRawDataCorrectionFactorIm">[^"]*(?:"true"[^"]*)?((?:{_COIL.pattern}\s*)+)')

_LINES, _TAPS, _ROWS, _NEARBY_LINES, _WIDEST_STEP = 4, 3, 48, 12, 4
_REGULARISATION, _ROUNDS, _JUDGED_PLANES = 1e-4, 5, 3
_SWITCHED = "the scanner switched its gain for some lines, and the file lacks the factors"


def stated_gains(protocols: Iterable[str]) -> NDArray | None:
    """Each coil's factor, from the first of these texts of a Siemens protocol that lists them."""
    if not (found := next(filter(None, map(_COILS.search, protocols)), None)):
        return None
    coils = _COIL.findall(found[1])
    gains = np.array([complex(float(x or 0), float(y or 0)) for _, x, y in coils], np.complex64)
    return gains if gains.all() else None


def with_gains(grid: Grid, reference: NDArray, stated: NDArray | None, notes: list[str]) -> Grid:
    """The grid with the file's factors or, as ISMRMRD's converter drops them, with estimates."""
    if stated is not None and len(stated) >= grid.shape[0]:
        return replace(grid, gains=stated[: grid.shape[0]])
    grids = [grid, replace(grid, readouts=reference)]
    mixed = [_planes(one) for one in grids if len(set(one.readouts["is_gain_switched"])) > 1]
    for step, planes in product(range(1, _WIDEST_STEP + 1), mixed):
        windows = [_windows(plane, is_switched, step) for plane, is_switched in planes]
        samples, sides = map(np.concatenate, zip(*windows, strict=True))
        if 0 < np.count_nonzero(_is_across(sides)) < len(sides):
            notes.append(
                f"{_SWITCHED}; they are estimated roughly, so open the twix file if you can"
            )
            return replace(grid, gains=_estimate(samples, sides))
    if mixed:
        notes.append(f"{_SWITCHED}, so the contrast is wrong; open the twix file instead")
    return grid


def _planes(grid: Grid) -> list[tuple[NDArray, NDArray]]:
    """A few planes that have switched lines, each with those lines."""
    readouts = grid.readouts
    counter = "partition" if np.ptp(readouts["partition"]) else "slice"
    switched = readouts[readouts["is_gain_switched"]]
    numbers = np.unique(switched[counter])
    return [
        (
            grid.plane(counter, number),
            np.isin(range(grid.shape[2]), switched["line"][switched[counter] == number]),
        )
        for number in numbers[spread_indices(len(numbers), _JUDGED_PLANES)]
    ]


def _windows(plane: NDArray, is_switched: NDArray, step: int) -> tuple[NDArray, NDArray]:
    """Patches of k-space near a switch, ``[patch, coil, line, tap]``, and their switched lines."""
    power = np.square(np.abs(plane), dtype=np.float64).sum(axis=0)
    lines = np.arange(len(is_switched) - step * (_LINES - 1))[:, None] + step * np.arange(_LINES)
    lines = lines[power.any(axis=0)[lines].all(axis=1)]
    is_across = _is_across(is_switched[lines])
    distances = np.abs(lines[:, :1] - lines[is_across, 0]).min(axis=1, initial=len(is_switched))
    lines = lines[distances <= _NEARBY_LINES * step]
    top = max(int(power.sum(axis=1).argmax()) - _ROWS // 2, 0)
    patches = sliding_window_view(plane[:, top : top + _ROWS][..., lines], _TAPS, axis=1)
    samples = patches.transpose(1, 2, 0, 3, 4).reshape(-1, len(plane), _LINES, _TAPS)
    return samples.astype(np.complex128), np.tile(is_switched[lines], (patches.shape[1], 1))


def _is_across(sides: NDArray) -> NDArray[np.bool_]:
    """The patches that have lines on both sides of a switch."""
    return np.asarray(sides.any(axis=1) & ~sides.all(axis=1))


def _estimate(samples: NDArray, sides: NDArray) -> NDArray[np.complex64]:
    """The factors under which k-space runs on across the switch as it does elsewhere.

    Patches of k-space lie in a small subspace, as in ESPIRiT. Those on one side of the switch teach
    it, and the factors bring those across the switch closest to it.
    """
    n_coils, is_across = samples.shape[1], _is_across(sides)
    is_switched = np.broadcast_to(sides[:, None, :, None], samples.shape).reshape(len(sides), -1)
    samples = samples.reshape(len(sides), -1)
    gains = np.ones(n_coils, complex)
    for _ in range(_ROUNDS):
        patches = np.where(is_switched, samples * gains.repeat(_LINES * _TAPS), samples)
        norms = np.linalg.norm(patches, axis=1, keepdims=True)
        patches /= np.maximum(norms, np.quantile(norms, 0.8))  # or the very centre decides alone
        covariance = patches[~is_across].T @ patches[~is_across].conj()
        covariance /= covariance.diagonal().real.mean()
        weights = np.linalg.inv(covariance + _REGULARISATION * np.eye(len(covariance)))
        switched, plain = ((patches * part)[is_across] for part in (is_switched, ~is_switched))
        own, crossed, fixed = (
            (weights * (one.conj().T @ other))
            .reshape(n_coils, -1, n_coils, _LINES * _TAPS)
            .sum((1, 3))
            for one, other in ((switched, switched), (switched, plain), (plain, plain))
        )
        change = -np.linalg.lstsq(own, crossed.sum(axis=1))[0]
        # Least squares shrink the factors. This treats both sides of the switch alike.
        gains *= change * np.sqrt(fixed.sum().real / (change.conj() @ own @ change).real)
    return gains.astype(np.complex64)
