"""Masks that make a training task out of a scan's own."""

import numpy as np
from numpy.random import Generator

from napari_scndb.physics.masks import Lines, calibration_lines

_FEWEST_CENTER_LINES = 12


def hide_lines(lines: Lines, kept_share: float, rng: Generator) -> Lines:
    """Λ: the calibration lines, which the coil maps need, and a share of the others."""
    outer = np.flatnonzero(lines & ~calibration_lines(lines))
    kept = lines.copy()
    kept[rng.choice(outer, max(1, round((1 - kept_share) * len(outer))), replace=False)] = False
    return kept


def thin_center(lines: Lines) -> Lines | None:
    """The mask with its comb carried on into the outer half of the centre; None if that is small.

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


def moved_lines(lines: Lines, rng: Generator) -> Lines:
    """Ω': the same centre and extent, with the other lines moved by less than two gaps."""
    center, (first, last) = calibration_lines(lines), np.flatnonzero(lines)[[0, -1]]
    moved = np.zeros_like(lines)
    shift = rng.choice([-1, 1]) * rng.integers(1, _usual_step(lines))
    places = np.flatnonzero(lines) + shift
    moved[places[(first <= places) & (places <= last)]] = True
    return moved | center


def _usual_step(lines: Lines) -> int:
    steps = np.diff(np.flatnonzero(lines))
    return int(np.median(steps[steps > 1]))
