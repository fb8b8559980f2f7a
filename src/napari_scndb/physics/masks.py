"""Sampling masks over centred k-space, true where it is sampled: by column, or 2-D."""

import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from napari_scndb.errors import InputError
from napari_scndb.physics.patterns import PATTERNS, Lattice, Plane

Lines = NDArray[np.bool_]
PhaseAxis = Literal["last", "first"]

MIN_ACCELERATION, MAX_ACCELERATION = 2, 12
MAX_SEED = 2**32 - 1
SCANNER_CENTER_LINES = 24


def _random(width: int, acceleration: float, n_center: int, rng: RandomState) -> Lines:
    return rng.uniform(size=width) < (width / acceleration - n_center) / (width - n_center)


def _equispaced(width: int, acceleration: float, n_center: int, rng: RandomState) -> Lines:
    return np.arange(width) % int(acceleration) == rng.randint(0, int(acceleration))


def _equispaced_fraction(width: int, acceleration: float, n_center: int, rng: RandomState) -> Lines:
    spacing = fraction_spacing(width, acceleration, n_center)
    return fractional_lines(width, spacing, rng.randint(0, round(spacing)))


def fraction_spacing(width: int, acceleration: float, n_center: int) -> float:
    """The spacing of the outer lines at which they and the centre reach ``acceleration``."""
    return acceleration * (n_center - width) / (n_center * acceleration - width)


def fractional_lines(width: int, spacing: float, offset: int) -> Lines:
    lines = np.zeros(width, bool)
    lines[np.around(np.arange(offset, width - 1, spacing)).astype(int)] = True
    return lines


def _magic(width: int, acceleration: float, n_center: int, rng: RandomState) -> Lines:
    """Equispaced, with the halves offset so that no column's mirror is sampled as well."""
    spacing = int(acceleration)
    offset = rng.randint(0, spacing)
    starts = (offset + 1, offset + 2) if offset % 2 == 0 else (offset + 2, offset - 1)
    positive, negative = np.zeros((width + 1) // 2, bool), np.zeros(width // 2, bool)
    positive[starts[0] :: spacing] = negative[starts[1] :: spacing] = True
    return np.fft.fftshift(np.concatenate([positive, negative[::-1]]))


def _magic_fraction(width: int, acceleration: float, n_center: int, rng: RandomState) -> Lines:
    n_outer = round(width / acceleration) - n_center
    return _magic(width, round(width / n_outer), n_center, rng)


def _variable_density(width: int, acceleration: float, n_center: int, rng: RandomState) -> Lines:
    """Exactly ``round(width / acceleration)`` columns, drawn more often near the centre."""
    distance = np.abs(np.arange(width) - width // 2) / (width / 2)
    density = ~center_block(width, n_center) / (1 + (distance / 0.25) ** 2)
    n_outer = round(width / acceleration) - n_center
    columns = rng.choice(width, n_outer, replace=False, p=density / density.sum())
    return np.isin(np.arange(width), columns)


def _regular(width: int, acceleration: float, n_center: int, rng: RandomState) -> Lines:
    return (np.arange(width) - width // 2) % int(acceleration) == 0


def center_block(width: int, n_center: int) -> Lines:
    start = (width - n_center + 1) // 2
    return (np.arange(width) >= start) & (np.arange(width) < start + n_center)


_OUTER_COLUMNS: dict[str, Callable[[int, float, int, RandomState], Lines]] = {
    "equispaced_fraction": _equispaced_fraction,
    "equispaced": _equispaced,
    "random": _random,
    "magic": _magic,
    "magic_fraction": _magic_fraction,
    "variable_density": _variable_density,
    "regular": _regular,
}
LINE_KINDS = tuple(_OUTER_COLUMNS)
PLANE_KINDS = ("poisson", "gaussian_2d", "caipirinha", "radial", "spiral")
MASK_KINDS = (*LINE_KINDS, *PLANE_KINDS)
BENCHMARK_KINDS = tuple(kind for kind in LINE_KINDS if kind != "regular")
# These take every R-th column and add the centre on top, so their true rate is below R.
WHOLE_STEP_KINDS = ("equispaced", "magic", "regular", "caipirinha")


@dataclass(frozen=True)
class Mask:
    """A rule that picks phase-encoding lines, or the samples of a 2-D mask, at any size.

    Parameters
    ----------
    kind
        One of ``MASK_KINDS``: fastMRI's five, ``variable_density``, or a scanner's ``regular``,
        which takes every R-th line through the centre line. ``PLANE_KINDS`` are 2-D.
    acceleration
        The nominal rate R, from 2 to 12, or from 1 for ``regular``.
        :func:`true_acceleration` gives the achieved one.
    center_fraction
        The fully sampled fraction of lines around the centre; ``0.32 / R`` if None.
    seed
        Picks the offset or the random lines.
    center_lines
        The centre as a count. ``regular`` has 24 unless either is given, and so has each side of
        a 2-D mask's centre.
    partial_fourier
        The fraction of the lines that is kept, from 4/8 to 1. The first lines are left out.
    phase_resolution
        The fraction of k-space that is kept about the centre. Partial Fourier cuts the rest.
    factors, shift
        For ``caipirinha``: the steps along the phase axis and across it, such as ``"2x3"``, whose
        product is the acceleration; and how far the samples move from each line to the next.

    Examples
    --------
    >>> int(Mask("equispaced_fraction", 4, seed=42).lines(320).sum())
    80
    >>> int(Mask("regular", 2, partial_fourier=6 / 8).lines(256).sum())
    108
    """

    kind: str = "equispaced_fraction"
    acceleration: float = 4
    center_fraction: float | None = None
    seed: int = 0
    _: KW_ONLY
    center_lines: int | None = None
    partial_fourier: float = 1.0
    phase_resolution: float = 1.0
    factors: str | tuple[int, int] | None = None
    shift: int | None = None

    def __post_init__(self) -> None:
        rate, lowest = self.acceleration, 1 if self.kind == "regular" else MIN_ACCELERATION
        if self.kind not in MASK_KINDS:
            raise InputError(f"unknown mask '{self.kind}'; choose from {', '.join(MASK_KINDS)}")
        if not lowest <= rate <= MAX_ACCELERATION:
            hint = "; the regular mask can have 1" if rate == 1 else ""
            raise InputError(
                f"the acceleration must be from {lowest} to {MAX_ACCELERATION}, not {rate:g}{hint}"
            )
        if self.kind in WHOLE_STEP_KINDS and rate != int(rate):
            raise InputError(f"the {self.kind} mask needs a whole acceleration, not {rate:g}")
        if isinstance(self.partial_fourier, str):  # "6/8", as scanners show it
            object.__setattr__(self, "partial_fourier", float(Fraction(self.partial_fourier)))
        if not 0.5 <= self.partial_fourier <= 1:
            raise InputError(f"partial Fourier must be from 4/8 to 1, not {self.partial_fourier:g}")
        if not 0 < self.phase_resolution <= 1:
            raise InputError(
                f"the phase resolution must be above 0 and at most 1, not {self.phase_resolution:g}"
            )
        self._check_center()
        self._check_lattice()
        check_seed(self.seed)

    @property
    def is_plane(self) -> bool:
        return self.kind in PLANE_KINDS

    @property
    def lattice(self) -> Lattice | None:
        """That of ``caipirinha``, with the factors and the shift in use."""
        if self.kind != "caipirinha":
            return None
        factors = None if self.factors is None else read_factors(self.factors)
        usual = Lattice.usual(int(self.acceleration), factors)
        return usual if self.shift is None else replace(usual, shift=int(self.shift))

    @property
    def center(self) -> float | None:
        """The centre fraction in use; None if the centre is a count."""
        if self.center_count is not None:
            return None
        return 0.32 / self.acceleration if self.center_fraction is None else self.center_fraction

    @property
    def center_count(self) -> int | None:
        """The centre lines in use; None if the centre is a fraction."""
        is_unset = self.center_lines is None and self.center_fraction is None
        if is_unset and (self.kind == "regular" or self.is_plane):
            return SCANNER_CENTER_LINES
        return self.center_lines

    def lines(self, width: int) -> Lines:
        """The mask for k-space with ``width`` phase-encoding lines."""
        if self.is_plane:
            raise InputError(f"{self.kind} is a 2-D mask, and this takes only whole lines")
        lines = self.center_lines_of(width)
        n_center = int(lines.sum())
        if (self.center_lines or 0) > width:
            raise InputError(f"{self.center_lines} centre lines are more than k-space's {width}")
        if self.kind in WHOLE_STEP_KINDS or round(width / self.acceleration) > n_center:
            lines |= self.outer_lines(width)
        elif self.center_lines:  # a fraction gets here on a very narrow image only
            raise InputError(
                f"impossible mask: {n_center} centre lines of {width} leave no other lines at "
                f"{self.acceleration:g}×"
            )
        return lines & self.extent(width)

    def plane(self, shape: tuple[int, ...]) -> Plane:
        """The mask for k-space of ``[row, column]``, whose columns are phase-encoding lines.

        >>> int(Mask("poisson", 8).plane((128, 96)).sum())
        1536
        """
        if not self.is_plane:
            return np.tile(self.lines(shape[1]), (shape[0], 1))
        rule = self.fitted(shape)
        if (rule.center_lines or 0) > min(shape):
            raise InputError(
                f"{rule.center_lines} centre lines are more than k-space's {min(shape)}"
            )
        center = np.outer(*map(rule.center_lines_of, shape))
        count = max(round(center.size / self.acceleration), 1)
        if lattice := self.lattice:
            mask = center | lattice.mask(shape)
        elif center.sum() < count or center.sum() == 1:
            mask = PATTERNS[self.kind](center, count, RandomState(self.seed))
        else:
            raise InputError(
                f"impossible mask: a centre of {center.sum()} samples of {center.size} leaves no "
                f"others at {self.acceleration:g}×"
            )
        return mask & self.extent(shape[1])

    def fitted(self, shape: tuple[int, ...]) -> "Mask":
        """On a small grid, a 2-D mask's default centre shrinks to half of all its samples."""
        if not self.is_plane or self.center_lines is not None or self.center_fraction is not None:
            return self
        side = math.isqrt(int(math.prod(shape) / (2 * self.acceleration)))
        return replace(self, center_lines=min(SCANNER_CENTER_LINES, side, *shape))

    def center_lines_of(self, width: int) -> Lines:
        count = int(self.center_count or round(width * (self.center or 0)))
        return center_block(width, min(max(1, count), width))

    def outer_lines(self, width: int) -> Lines:
        """The kind's own pattern, before the centre is added and the ends are cut."""
        n_center = int(self.center_lines_of(width).sum())
        return _OUTER_COLUMNS[self.kind](width, self.acceleration, n_center, RandomState(self.seed))

    def extent(self, width: int) -> Lines:
        """The lines that phase resolution and partial Fourier leave, always with the centre."""
        n_resolved = max(1, round(width * self.phase_resolution))
        start = width // 2 - n_resolved // 2
        end = start + n_resolved
        first = min(end - round(n_resolved * self.partial_fourier), width // 2)
        return (np.arange(width) >= first) & (np.arange(width) < end)

    def _check_center(self) -> None:
        count, fraction, rate = self.center_lines, self.center, self.acceleration
        fewest = 0 if self.kind == "regular" or self.is_plane else 1
        if count is not None and self.center_fraction is not None:
            raise InputError("give the centre as a fraction or as a count of lines, not both")
        if count is not None and not (count >= fewest and count % 1 == 0):
            raise InputError(f"centre lines must be a whole number from {fewest}, not {count:g}")
        if fraction is None:
            return
        if not 0 < fraction < 1:
            raise InputError(f"the centre fraction must lie between 0 and 1, not {fraction:g}")
        limit = rate**-0.5 if self.is_plane else 1 / rate
        if self.kind not in WHOLE_STEP_KINDS and fraction >= limit:
            raise InputError(
                f"impossible mask: a centre fraction of {fraction:g} leaves no other lines at "
                f"{rate:g}×; keep it below {limit:.3g}"
            )

    def _check_lattice(self) -> None:
        if not (lattice := self.lattice):
            if self.factors is not None or self.shift is not None:
                raise InputError(f"factors and a shift are for caipirinha, not for {self.kind}")
        elif lattice.rate != self.acceleration:
            raise InputError(
                f"the factors {lattice.line_step}x{lattice.partition_step} need the acceleration "
                f"{lattice.rate}, not {self.acceleration:g}"
            )
        elif self.shift is not None and self.shift not in range(lattice.partition_step):
            raise InputError(
                f"the shift must be a whole number from 0 to {lattice.partition_step - 1}, which "
                f"is one less than the second factor; not {self.shift:g}"
            )


def read_factors(factors: object) -> tuple[int, int]:
    """From text such as ``2x3``, or a pair."""
    text = "x".join(map(str, factors)) if isinstance(factors, tuple | list) else str(factors)
    if not (found := re.fullmatch(r"\s*([1-9]\d?)\s*[x×X]\s*([1-9]\d?)\s*", text)):
        raise InputError(f"the factors must be two whole numbers, such as 2x3, not '{text}'")
    return int(found[1]), int(found[2])


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"the seed must be from 0 to {MAX_SEED}, not {seed}")


def true_acceleration(lines: Lines) -> float:
    """All lines over sampled lines."""
    return lines.size / int(lines.sum())


def calibration_lines(lines: Lines) -> Lines:
    """The unbroken run of sampled lines around the centre; empty if the centre is not sampled."""
    run = np.cumsum(~lines)
    middle = lines.size // 2
    return lines & (run == run[middle]) & lines[middle]


def overlap(found: Lines, lines: Lines) -> float:
    """Common lines over the lines of either, up to a mirror and a shift of one line.

    A magnitude image cannot tell those apart: they stand for another phase of the object.
    """
    mirror = np.roll(found[::-1], 1 - len(found) % 2)
    moved = [np.roll(one, shift) for one in (found, mirror) for shift in (-1, 0, 1)]
    return float(max((one & lines).sum() / (one | lines).sum() for one in moved))


def is_plane(values: NDArray) -> bool:
    """Whether a mask is 2-D, and not just whole lines along either axis."""
    mask = np.squeeze(np.asarray(values) != 0)
    return mask.ndim == 2 and not ((mask == mask[:1]).all() or (mask == mask[:, :1]).all())


def to_lines(values: NDArray, name: object) -> tuple[Lines, PhaseAxis | None]:
    """One entry per line, and the axis that they run along if a 2-D mask shows it."""
    mask = np.atleast_1d(np.squeeze(np.asarray(values) != 0))
    if not mask.any():
        raise InputError(f"{name}: the mask samples nothing")
    if mask.ndim == 1:
        return mask, None
    if mask.ndim == 2 and (mask == mask[:1]).all():
        return mask[0], "last"
    if mask.ndim == 2 and (mask == mask[:, :1]).all():
        return mask[:, 0], "first"
    if mask.ndim > 2:
        raise InputError(f"{name}: a mask has one or two axes, not the shape {mask.shape}")
    raise InputError(f"{name}: a 2-D mask; only masks of whole phase-encoding lines are supported")
