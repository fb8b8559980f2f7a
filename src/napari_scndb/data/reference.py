"""Which image a result is scored against."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.physics.line_power import line_power
from napari_scndb.physics.matching import (
    Mismatch,
    gain_despite_noise,
    kept_fraction,
    match_reference,
)

# Two series of one exam store their positions with separate rounding.
_TOLERANCE_MM = 0.05
_JUDGED_SLICES = 5


def pick_reference(volume: Volume, reference: Volume | None) -> Volume | None:
    """The volume itself if it is fully sampled; otherwise ``reference``, made to match it."""
    if volume.source != "undersampled":
        if reference is not None:
            raise InputError(f"{volume.label} is fully sampled, so it is its own reference")
        return volume
    if reference is None:
        return None
    if volume.lesions:
        raise InputError(f"{reference.label} lacks the inserted lesions; leave one of the two out")
    if reference.source == "undersampled":
        raise InputError(f"{reference.label} is undersampled, so it cannot be a reference")
    reference.require_magnitude()
    if mismatch := geometry_mismatch(volume, reference):
        if geometry_mismatch(volume, _reversed(reference)):
            raise InputError(f"{reference.label}: the reference's geometry differs: {mismatch}")
        reference = _reversed(reference)
    try:
        flips, gain = match_reference(volume.image, reference.image, _kept_fraction(volume))
    except Mismatch as cause:
        raise InputError(f"{reference.label}: {cause}") from None
    if flips:
        names = " and ".join(("slices", "rows", "columns")[axis] for axis in flips)
        reference = _changed(
            reference, flips, 1, f"its {names} ran the other way, and were reversed"
        )
    if gain != 1 and volume.is_undersampled_image and volume.found_sampling.verdict == "full":
        gain = gain_despite_noise(volume.image, reference.image)
    if gain != 1:
        note = f"it had another scale, and was multiplied by {gain:.3g}, which is an estimate"
        reference = _changed(reference, (), gain, note)
    return reference


def _kept_fraction(volume: Volume) -> float | None:
    """Of a full scan's norm, where raw data show it."""
    raw = volume.raw
    if raw is None or raw.mask is None or raw.mask.ndim == 3:
        return None
    masks, measured, whole = (
        np.broadcast_to(raw.mask, (volume.shape[0], len(raw.full_lines))),
        0.0,
        0.0,
    )
    for index in spread_indices(volume.shape[0], _JUDGED_SLICES):
        kspace = raw.read(index)
        power = line_power(kspace if volume.phase_axis == "last" else kspace.swapaxes(1, 2))
        if fraction := kept_fraction(power, masks[index], raw.full_lines):
            own = power[masks[index]].sum()
            measured, whole = measured + own, whole + own / fraction**2
    return float(np.sqrt(measured / whole)) if whole else None


def reference_cautions(volume: Volume, reference: Volume | None) -> Iterator[str]:
    """What to know before trusting scores against the result of :func:`pick_reference`."""
    if reference is not None and (method := reference.completed_by):
        yield (
            f"the reference is {method}'s image of all measured lines, not a full "
            f"scan; it has that method's noise and errors, so the scores favour {method}"
        )
    if reference is not None and reference is not volume:
        yield from (f"the reference: {note}" for note in reference.notes)
    if reference is not None and reference.source == "magnitude":
        found = reference.found_sampling
        if found.is_aliased and reference is volume:
            yield (
                "this image looks aliased already, so the scores compare with an aliased "
                f"reference; restore it as it is (--undersampled). Found: {found.description}"
            )
        elif found.is_aliased:
            yield f"the reference looks aliased, and spoils the scores. Found: {found.description}"


def _reversed(reference: Volume) -> Volume:
    """The same voxels in the same places, from the last slice to the first."""
    positions = reference.geometry.positions
    geometry = replace(reference.geometry, positions=None if positions is None else positions[::-1])
    note = "its slices were stored in the opposite order, and were reversed"
    return replace(_changed(reference, (0,), 1, note), geometry=geometry)


def _changed(reference: Volume, flips: tuple[int, ...], gain: float, note: str) -> Volume:
    return replace(
        reference,
        load=lambda: np.flip(reference.image, flips) * np.float32(gain),
        stored_values=reference.stored_values or (lambda: [reference.image]),
        load_as_before=reference.load_as_before or (lambda: reference.image),
        notes=(*reference.notes, note),
        raw=None,
    )


def find_reference(volume: Volume, candidates: list[Volume]) -> Volume:
    """The one candidate that can be ``volume``'s reference."""
    if not candidates:
        raise InputError("no other volume is open to serve as the reference")
    magnitudes = [other for other in candidates if other.labelled_kind == "magnitude"]
    matching = [other for other in magnitudes if not geometry_mismatch(volume, other)] or [
        other for other in magnitudes if not geometry_mismatch(volume, _reversed(other))
    ]
    if len(matching) > 1:
        raise InputError(
            f"{len(matching)} volumes in the reference match the geometry; give one series alone"
        )
    reference = pick_reference(volume, (matching or candidates)[0])
    assert reference is not None
    return reference


def geometry_mismatch(volume: Volume, other: Volume) -> str | None:
    """The first difference among the facts that both files give."""
    if volume.shape != other.shape:
        return f"its shape is {other.shape}, not {volume.shape}"
    ours, theirs = volume.geometry, other.geometry
    if ours.spacing and theirs.spacing:
        drift = np.subtract(ours.spacing, theirs.spacing) * np.subtract(volume.shape, 1)
        if np.abs(drift).max() > _TOLERANCE_MM:
            found, wanted = (np.round(g.spacing or (), 4).tolist() for g in (theirs, ours))
            return f"its spacing is {found} mm, not {wanted} mm"
    if ours.orientation is None or theirs.orientation is None:
        return None
    if np.abs(ours.orientation - theirs.orientation).max() > 1e-3:
        return "its slices have another orientation"
    if ours.positions is not None and theirs.positions is not None:
        distance = np.linalg.norm(ours.positions - theirs.positions, axis=1).max()
        if distance > _TOLERANCE_MM:
            return f"its slices lie up to {distance:.2f} mm away"
    return None
