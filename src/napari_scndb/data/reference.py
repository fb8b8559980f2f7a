"""Which image a result is scored against."""

import numpy as np

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError

# Two series of one exam store their positions with separate rounding.
_TOLERANCE_MM = 0.05


def pick_reference(volume: Volume, reference: Volume | None) -> Volume | None:
    """The volume itself if it is fully sampled; otherwise ``reference``, if it matches."""
    if volume.source != "undersampled":
        if reference is not None:
            raise InputError(f"{volume.label} is fully sampled, so it is its own reference")
        return volume
    if reference is None:
        return None
    if reference.source == "undersampled":
        raise InputError(f"{reference.label} is undersampled, so it cannot be a reference")
    reference.require_magnitude()
    if mismatch := geometry_mismatch(volume, reference):
        raise InputError(f"{reference.label}: the reference's geometry differs: {mismatch}")
    return reference


def find_reference(volume: Volume, candidates: list[Volume]) -> Volume:
    """The one candidate that can be ``volume``'s reference."""
    if not candidates:
        raise InputError("no other volume is open to serve as the reference")
    matching = [
        other
        for other in candidates
        if other.labelled_kind == "magnitude" and not geometry_mismatch(volume, other)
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
