"""2-D masks on the Cartesian grid: ``[row, column]`` over centred k-space.

Columns stand for a 3-D scan's phase-encoding lines, and rows for its partitions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from scipy import ndimage

Plane = NDArray[np.bool_]

_GOLDEN_ANGLE = np.pi * (5**0.5 - 1) / 2
_SPIRAL_ARMS = 8
_LONGEST_STEP = 12


@dataclass(frozen=True)
class Lattice:
    """Every ``line_step``-th column, and in it every ``partition_step``-th row.

    From each sampled column to the next, the rows move on by ``shift`` (Breuer et al., 2006).
    """

    line_step: int
    partition_step: int
    shift: int

    @classmethod
    def usual(cls, rate: int, factors: tuple[int, int] | None = None) -> "Lattice":
        """With the most even factors, and the shift that puts the samples furthest apart."""
        if factors is None:
            fewer = max(step for step in range(1, math.isqrt(rate) + 1) if rate % step == 0)
            factors = fewer, rate // fewer
        shifted = [cls(*factors, shift) for shift in range(factors[1])]
        return max(shifted, key=lambda lattice: lattice._nearest)

    @property
    def rate(self) -> int:
        return self.line_step * self.partition_step

    def coset(self, rows: NDArray, columns: NDArray) -> NDArray:
        """How these places, counted from a sample, lie among the samples: 0 is on one."""
        steps, rest = np.divmod(columns, self.line_step)
        return rest * self.partition_step + (rows - self.shift * steps) % self.partition_step

    def mask(self, shape: tuple[int, ...]) -> Plane:
        """Through the centre of k-space."""
        return self.coset(*_offsets(shape)) == 0

    @property
    def _nearest(self) -> list[float]:
        """The distances from a sample to the next few."""
        rows, columns = _offsets((2 * self.rate + 1,) * 2)
        return np.sort(np.hypot(rows, columns)[self.coset(rows, columns) == 0])[1:7].tolist()


def _poisson(center: Plane, count: int, rng: RandomState) -> Plane:
    """Darts that keep a distance which grows outwards. It shrinks until enough have landed."""
    mask, width = center.copy(), center.shape[1]
    mask[center.shape[0] // 2, width // 2] = True
    # Without the jitter, the grid's few short distances would show as rings.
    spacing = (1 + 1.5 * _radius(mask.shape)) * rng.uniform(0.85, 1.15, mask.shape)
    spacing *= np.sqrt((spacing**-2).sum() / count)
    reach = math.ceil(spacing.max())
    around = np.hypot(*_offsets((2 * reach + 1,) * 2))
    padded = np.pad(ndimage.distance_transform_edt(~mask), reach)
    distance = padded[reach:-reach, reach:-reach]
    lacking = count - int(mask.sum())
    while lacking > 0:
        for place in rng.permutation(np.flatnonzero(distance >= spacing)).tolist():
            row, column = divmod(place, width)
            if lacking and distance[row, column] >= spacing[row, column]:
                mask[row, column], lacking = True, lacking - 1
                near = padded[row : row + 2 * reach + 1, column : column + 2 * reach + 1]
                np.minimum(near, around, out=near)
        spacing *= 0.9
    return mask


def _gaussian(center: Plane, count: int, rng: RandomState) -> Plane:
    """Independent samples, with a standard deviation of a fifth of k-space's width."""
    density = np.exp(-0.5 * (_radius(center.shape) / 0.4) ** 2)
    return _first(rng.exponential(size=center.shape) / density, center, count)


def _radial(center: Plane, count: int, rng: RandomState) -> Plane:
    """Spokes at the golden angle, until there are enough samples."""
    along = np.linspace(-1, 1, 3 * max(center.shape)) * 2**0.5
    mask, angle = center.copy(), rng.uniform(0, np.pi)
    while mask.sum() < count:
        rows, columns = (
            np.rint(size / 2 * along * wave(angle)).astype(int) + size // 2
            for size, wave in zip(mask.shape, (np.sin, np.cos), strict=True)
        )
        inside = (rows >= 0) & (rows < len(mask)) & (columns >= 0) & (columns < mask.shape[1])
        mask[rows[inside], columns[inside]] = True
        angle += _GOLDEN_ANGLE
    return mask


def _spiral(center: Plane, count: int, rng: RandomState) -> Plane:
    """Arms about a sample wide, whose distance grows outwards."""
    rows, columns = _offsets(center.shape)
    angle = np.arctan2(rows / len(center), columns / center.shape[1]) + rng.uniform(0, 2 * np.pi)
    radius, half_side = _radius(center.shape), center.size**0.5 / 2
    crowding = 1 / (radius + 0.25)
    n_turns = half_side * count / crowding.sum()
    turns = n_turns * np.log(radius + 0.25) - _SPIRAL_ARMS * angle / (2 * np.pi)
    return _first(np.abs(turns - np.rint(turns)) / crowding, center, count)


PATTERNS: dict[str, Callable[[Plane, int, RandomState], Plane]] = {
    "poisson": _poisson,
    "gaussian_2d": _gaussian,
    "radial": _radial,
    "spiral": _spiral,
}
"""Each adds samples to a centre until there are ``count`` in all."""


def calibration_region(mask: Plane) -> Plane:
    """A fully sampled rectangle, grown from the centre side by side until none can move."""
    region = np.zeros_like(mask)
    row, column = mask.shape[0] // 2, mask.shape[1] // 2
    if not mask[row, column]:
        return region
    edges, before = [row, row + 1, column, column + 1], None
    while edges != before:
        before = edges.copy()
        for side, step in enumerate((-1, 1, -1, 1)):
            edges[side] += step
            top, bottom, left, right = edges
            fits = 0 <= edges[side] <= mask.shape[side // 2]
            if not (fits and mask[top:bottom, left:right].all()):
                edges[side] -= step
    top, bottom, left, right = edges
    region[top:bottom, left:right] = True
    return region


def find_lattice(mask: Plane, center: Plane) -> tuple[Lattice, tuple[int, int]] | None:
    """The lattice that the samples outside ``center`` follow, and the place of one of them.

    It may be cut, as by an elliptical shutter, and a few samples may lie off it.
    """
    rows, columns = np.nonzero(mask & ~center)
    if not rows.size:
        return None
    padded = np.pad(mask, (0, _LONGEST_STEP))

    def repeats(down: int, across: int) -> bool:
        return padded[rows + down, columns + across].mean() > 0.6

    steps = range(1, _LONGEST_STEP + 1)
    down = next((step for step in steps if repeats(step, 0)), 0)
    lattices = (Lattice(step, down, shift) for step in steps for shift in range(down))
    lattice = next((own for own in lattices if repeats(own.shift, own.line_step)), None)
    if lattice is None or lattice.rate == 1:
        return None
    cosets = lattice.coset(rows, columns)
    is_on_it = cosets == np.bincount(cosets).argmax()
    first = is_on_it.argmax()
    return (lattice, (int(rows[first]), int(columns[first]))) if is_on_it.mean() > 0.8 else None


def rings(shape: tuple[int, ...]) -> NDArray[np.int_]:
    """Each sample's distance from the centre, in steps of about two samples."""
    return (_radius(shape) * math.prod(shape) ** 0.5 / 4).astype(int)


def _first(order: NDArray, center: Plane, count: int) -> Plane:
    """The centre, and then the places that are lowest in ``order``."""
    ranked = np.argsort(np.where(center, -1, order), axis=None, kind="stable")
    mask = center.copy()
    mask.flat[ranked[:count]] = True
    return mask


def _offsets(shape: tuple[int, ...]) -> tuple[NDArray, NDArray]:
    rows, columns = (np.arange(size) - size // 2 for size in shape)
    return rows[:, None], columns[None]


def _radius(shape: tuple[int, ...]) -> NDArray:
    """One at the middle of each edge."""
    rows, columns = _offsets(shape)
    return np.hypot(2 * rows / shape[0], 2 * columns / shape[1])
