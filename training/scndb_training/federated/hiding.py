"""Masks that make an SSDU task out of a scan's own."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from napari_scndb.physics.masks import Lines, calibration_lines

_FEWEST_CENTER_LINES = 12


def hide_lines(lines: Lines, kept_fraction: float, rng: Generator) -> Lines:
    """Λ: the calibration lines, which the coil maps need, and a fraction of the others."""
    outer = np.flatnonzero(lines & ~calibration_lines(lines))
    kept = lines.copy()
    kept[rng.choice(outer, max(1, round((1 - kept_fraction) * len(outer))), replace=False)] = False
    return kept


def thin_center(lines: Lines) -> Lines | None:
    """The mask with its usual gaps in the outer half of the centre too; None if that is small.

    A scanner that always skips the same lines never measures a line in one of its gaps. Only here
    are there gaps of the usual length whose content is known.
    """
    center = np.flatnonzero(calibration_lines(lines))
    edge = min(len(center) // 4, (len(center) - _FEWEST_CENTER_LINES) // 2)
    step, kept = _usual_step(lines), lines.copy()
    if edge < 2:
        return None
    inward = np.arange(edge) % step == 0
    kept[center[:edge]], kept[center[-edge:]] = inward, inward[::-1]
    return kept


def like_lines(lines: Lines, width: int, rng: Generator) -> Lines:
    """A fresh mask of this width with the centre, the gaps and the relative extent of ``lines``."""
    places = np.flatnonzero(lines) - len(lines) // 2
    center = np.flatnonzero(calibration_lines(lines)) - len(lines) // 2
    below, above = places[places < center[0]], places[places > center[-1]]
    gaps = np.concatenate([np.diff(below), np.diff(above)])
    gaps = gaps if len(gaps) else np.diff(places).max(keepdims=True)

    def outwards() -> NDArray:
        own = np.resize(np.roll(gaps, rng.integers(len(gaps))), width)
        return np.cumsum([rng.integers(2, max(own[0], 2) + 1), *own[1:]])

    drawn = np.concatenate([center[0] - outwards(), center, center[-1] + outwards()])
    first, last = (places[[0, -1]] + np.array([-1, 1]) * (gaps.max() - 1)) * width / len(lines)
    return np.isin(np.arange(width) - width // 2, drawn[(first <= drawn) & (drawn <= last)])


def _usual_step(lines: Lines) -> int:
    steps = np.diff(np.flatnonzero(lines))
    return int(np.median(steps[steps > 1]))
