"""Works out from magnitude images, and from their header, which lines were sampled."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_scndb.physics.detection.cuts import Cut, Spectrum, seen_cut, stated_cut
from napari_scndb.physics.detection.equispaced import EquispacedPattern
from napari_scndb.physics.detection.ghosts import SMALLEST_SIDE
from napari_scndb.physics.detection.proof import NOT_ZERO_FILLED, THESE_LINES, Signs
from napari_scndb.physics.detection.stated_sampling import StatedSampling
from napari_scndb.physics.masks import Lines, Mask, PhaseAxis

JUDGED_SLICES = 5
_DIRECTIONS = {"last": "on the last axis", "first": "on the first axis"}


@dataclass(frozen=True, eq=False)
class FoundSampling:
    """What :func:`find_sampling` concludes.

    Attributes
    ----------
    verdict
        ``full``, ``known`` (undersampled, with ``lines``) or ``unknown`` (undersampled or too
        small to tell, without them).
    description
        One line for the user.
    phase_axis
        None if nothing shows it.
    lines
        One entry per line of centred k-space. A magnitude image shows them only up to a mirror
        and a shift of about one line, which stand for another phase of the object.
    is_aliased
        Whether the image has ghosts, and is not merely blurred.
    rule
        The kind, rate and cuts that ``lines`` amount to.
    """

    verdict: Literal["full", "known", "unknown"]
    description: str
    phase_axis: PhaseAxis | None = None
    lines: Lines | None = None
    is_aliased: bool = False
    rule: Mask | None = None


def find_sampling(
    slices: NDArray, stated: StatedSampling | None = None, phase_axis: PhaseAxis | None = None
) -> FoundSampling:
    """Judge up to five of these ``[slice, row, column]``, along ``phase_axis`` or along both."""
    if min(slices.shape[1:]) < SMALLEST_SIDE:
        return FoundSampling("unknown", "the image is too small to show how it was sampled")
    slices = judged_slices(slices)
    if not len(slices):
        return FoundSampling("full", "the image is blank")
    views: dict[PhaseAxis, NDArray] = {"first": slices.swapaxes(1, 2), "last": slices}
    first, last = Spectrum.along_both_axes(slices)
    spectra = {"first": (first, last), "last": (last, first)}
    # Nothing aliases along the readout, so what recurs there is the object's own pattern.
    known_axis = phase_axis or (stated.phase_axis if stated else None)
    axes: list[PhaseAxis] = [known_axis] if known_axis else ["last", "first"]
    stated_axis = stated and (stated.phase_axis or phase_axis or "last")

    def cut_along(axis: PhaseAxis, pattern: EquispacedPattern | None = None) -> Cut:
        shape = views[axis].shape[1:]
        if stated and axis == stated_axis and (cut := stated_cut(stated, shape, *spectra[axis])):
            return cut
        if pattern is None:
            return seen_cut(*spectra[axis])
        start = pattern.n_center / pattern.width + 0.2  # the centre's own edge is a step too
        return seen_cut(*spectra[axis], start) if pattern.spacing < 4.1 and start < 0.5 else Cut()

    signs = signs_of(slices, axes)
    header = dict.fromkeys(axes, 0)
    if stated and stated.phase_axis:
        header = {axis: 1 if axis == stated.phase_axis else -1 for axis in axes}
    odds = {axis: signs[axis].log_odds(header[axis]) for axis in axes}
    axis = max(axes, key=lambda axis: odds[axis].max())
    pattern, verdict = signs[axis].pattern, odds[axis].argmax()
    if verdict == THESE_LINES:
        return _known(axis, pattern.width, pattern, cut_along(axis, pattern))
    if verdict != NOT_ZERO_FILLED:
        text = f"undersampled {_DIRECTIONS[axis]}, but no evenly spaced lines explain it"
        return FoundSampling("unknown", text, axis, is_aliased=True)
    for axis in axes:
        if cut := cut_along(axis):
            return _known(axis, views[axis].shape[2], None, cut)
    return FoundSampling("full", "fully sampled: the image shows no skipped lines")


def signs_of(slices: NDArray, axes: list[PhaseAxis]) -> dict[PhaseAxis, Signs]:
    first, last = Spectrum.along_both_axes(slices)
    turned = {"first": (slices.swapaxes(1, 2), first, last), "last": (slices, last, first)}
    return {axis: Signs.of(*turned[axis]) for axis in axes}


def judged_slices(slices: NDArray) -> NDArray[np.float32]:
    """Evenly spread slices that show something, scaled to a peak of 1."""
    slices = slices[:: max(1, len(slices) // (4 * JUDGED_SLICES))]
    shown = np.flatnonzero(slices.max(axis=(1, 2)) > slices.min(axis=(1, 2)))
    count = min(len(shown), JUDGED_SLICES)
    chosen = slices[shown[(2 * np.arange(count) + 1) * len(shown) // max(2 * count, 1)]]
    chosen = (chosen / np.abs(chosen).max(initial=0)).astype(np.float32)
    # A phantom's slices may be copies of one, which are no further evidence.
    rows = chosen.reshape(count, slices[0].size).astype(float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300
    return chosen[~np.tril(rows @ rows.T > 1 - 1e-6, -1).any(axis=1)]


def _known(
    axis: PhaseAxis, width: int, pattern: EquispacedPattern | None, cut: Cut
) -> FoundSampling:
    lines, parts = cut.lines(width), []
    if pattern:
        lines &= pattern.lines
        lines[width // 2] = True
        parts.append(f"{pattern.kind} {pattern.rate:g}× with {pattern.n_center} centre lines")
    if cut.phase_resolution < 1:
        parts.append(f"phase resolution {cut.phase_resolution:.0%}")
    if cut.partial_fourier < 1:
        parts.append(f"partial Fourier {8 * cut.partial_fourier:g}/8")
    source = "the header and the image" if cut.stated else "the image"
    text = f"{', '.join(parts)} {_DIRECTIONS[axis]} ({lines.sum()} of {width} lines), from {source}"
    kind, rate = (pattern.kind, pattern.rate) if pattern else ("regular", 1)
    rule = Mask(
        kind, rate, partial_fourier=cut.partial_fourier, phase_resolution=cut.phase_resolution
    )
    return FoundSampling("known", text, axis, lines, pattern is not None, rule)
