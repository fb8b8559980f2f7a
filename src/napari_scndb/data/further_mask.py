"""A further mask on raw data that the scanner already accelerated. It can only leave lines out."""

from dataclasses import replace

import numpy as np

from napari_scndb.data.sampling import Sampling
from napari_scndb.errors import InputError
from napari_scndb.physics.masks import SCANNER_CENTER_LINES, Lines, Mask, calibration_lines

_EVENLY_SPACED = ("regular", "equispaced")


def line_step(own: Sampling) -> int:
    """The usual distance between the measured lines outside the centre: 2 for a scanner's R2."""
    gaps = np.diff(np.flatnonzero(own.measured[0]))
    return int(np.bincount(gaps[gaps > 1], minlength=2)[1:].argmax()) + 1


def further_by_rule(own: Sampling, rule: Mask, label: str) -> Sampling:
    """The rule's even pattern is shifted onto the scan's, and ends where the scan's lines do."""
    n_calibration = own.n_calibration_lines
    if rule.kind == "regular" and rule.center_lines is None and rule.center_fraction is None:
        rule = replace(rule, center_lines=min(SCANNER_CENTER_LINES, n_calibration))
    if (rule.center_lines or 0) > n_calibration:
        raise InputError(f"{label} has {n_calibration} calibration lines, not {rule.center_lines}")
    lines = np.stack([_fitted(rule, measured) for measured in own.measured])
    return further_by_lines(own, lines, label, rule)


def further_by_lines(own: Sampling, lines: Lines, label: str, rule: Mask | None = None) -> Sampling:
    lines = lines & own.full_lines
    if n_lacking := int((lines & ~own.measured).sum(axis=1).max()):
        step = line_step(own)
        example = f", such as regular at {2 * step}×" if step > 1 else ""
        raise InputError(
            f"{label} is undersampled raw data, and lacks {n_lacking} of the mask's lines; a "
            f"further mask must be a subset of its own{example}"
        )
    return Sampling(lines, own.full_lines, own.phase_axis, rule)


def _fitted(rule: Mask, measured: Lines) -> Lines:
    width, places = len(measured), np.arange(len(measured))
    first, last = np.flatnonzero(measured)[[0, -1]]
    inside = (first <= places) & (places <= last)
    if rule.kind not in _EVENLY_SPACED:
        return rule.lines(width) & inside
    center = rule.center_lines_of(width) & calibration_lines(measured)
    rate, drawn = int(rule.acceleration), rule.outer_lines(width)
    shifted = ((places - drawn.argmax() - shift) % rate == 0 for shift in range(rate))
    candidates = [(center | pattern) & inside & rule.extent(width) for pattern in shifted]
    return min(candidates, key=lambda lines: int((lines & ~measured).sum()))
