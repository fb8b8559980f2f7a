"""Groups the frames of one series into stacks: one frame per position, in spatial order."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from napari_scndb.data.geometry import POSITION_TOLERANCE_MM, Geometry
from napari_scndb.io.dicom.frames import Frame

_ORIENTATION_TOLERANCE = 1e-4
_NO_DIRECTION = (
    "the mosaic no longer says which way its slices run, so they are in stored order and have no "
    "orientation"
)


@dataclass(frozen=True)
class Stack:
    """``problem`` says why these frames cannot be trusted as one volume."""

    frames: list[Frame]
    repeat: int = 0
    n_repeats: int = 1
    notes: tuple[str, ...] = ()
    problem: str | None = None


def stacks_of(frames: list[Frame]) -> list[Stack]:
    """In an order that depends on the headers alone: acquired magnitudes first."""
    groups: dict[tuple, list[list[Frame]]] = defaultdict(list)
    # Sorted, so that the frame which stands for each plane does not depend on file names.
    for frame in sorted(frames, key=lambda frame: frame.orientation):
        spacing = tuple(round(step, 3) for step in frame.pixel_spacing)
        echo = round(frame.echo_time or 0, 3)
        kind = (frame.derivation, frame.kind != "magnitude", frame.kind)
        key = (*kind, echo, frame.shape, spacing, _is_placed(frame), frame.has_direction)
        planes = groups[key]
        plane = next((p for p in reversed(planes) if _is_parallel(p[0], frame)), None)
        if plane is None:
            planes.append([frame])
        else:
            plane.append(frame)
    return [stack for key in sorted(groups) for plane in groups[key] for stack in _repeats(plane)]


def _is_placed(frame: Frame) -> bool:
    return len(frame.position) == 3 and len(frame.orientation) == 6 and any(frame.orientation)


def _is_parallel(one: Frame, other: Frame) -> bool:
    if one.orientation == other.orientation or not _is_placed(one):
        return True
    pairs = zip(one.orientation, other.orientation, strict=True)
    return all(abs(a - b) <= _ORIENTATION_TOLERANCE for a, b in pairs)


def _depths(frames: list[Frame]) -> np.ndarray:
    """Each frame's distance along the slice normal."""
    normal = np.cross(frames[0].orientation[:3], frames[0].orientation[3:])
    return np.array([frame.position for frame in frames]) @ (normal / np.linalg.norm(normal))


def _repeats(frames: list[Frame]) -> list[Stack]:
    """Frames that share a position belong to further volumes: time points, b-values and so on."""
    frames = sorted(frames, key=lambda frame: (frame.time, frame.rank))
    if not _is_placed(frames[0]):
        return [Stack(frames, notes=("the slices have no positions; instance numbers order them",))]
    depths = _depths(frames)
    ranked = np.argsort(depths, kind="stable")
    starts = np.flatnonzero(np.diff(depths[ranked]) > POSITION_TOLERANCE_MM) + 1
    places = [[frames[i] for i in sorted(indices)] for indices in np.split(ranked, starts)]
    counts = {len(place) for place in places}
    if len(counts) == 1:
        n = counts.pop()
        return [Stack([place[k] for place in places], k, n) for k in range(n)]

    # Taking the k-th frame of each position would now mix time points; only tags can tell.
    if all(len({frame.time for frame in place}) == len(place) for place in places):
        by_time: dict[tuple, list[Frame]] = defaultdict(list)
        for frame in (frame for place in places for frame in place):
            by_time[frame.time].append(frame)
        if max(map(len, by_time.values())) == len(places) or len(by_time) == max(counts):
            return [
                Stack(stack, k, len(by_time), _incomplete(len(stack), len(places)))
                for k, (_, stack) in enumerate(sorted(by_time.items()))
            ]
    problem = (
        f"files are missing: its positions have {min(counts)} to {max(counts)} images each, and "
        "no tag says which belong together"
    )
    return [Stack([place[0] for place in places], problem=problem)]


def _incomplete(found: int, expected: int) -> tuple[str, ...]:
    return (f"incomplete: {found} of {expected} slices",) if found < expected else ()


def geometry_of(frames: list[Frame]) -> tuple[Geometry, tuple[str, ...]]:
    """A stack's geometry, and a note if its slices are unevenly spaced or have no direction."""
    first = frames[0]
    in_plane = first.pixel_spacing
    notes = () if first.has_direction else (_NO_DIRECTION,)
    if len(in_plane) != 2 or not min(in_plane) > 0:
        return Geometry(), notes
    nominal = abs(first.slice_gap or first.thickness or 1.0)
    if not (_is_placed(first) and first.has_direction):
        return Geometry((nominal, in_plane[0], in_plane[1]), thickness=first.thickness), notes
    positions = np.array([frame.position for frame in frames])
    gaps = np.diff(_depths(frames))
    regular = Geometry(positions=positions).is_regular
    if gaps.size:
        nominal = float(gaps.mean() if regular else np.percentile(gaps, 50, method="lower"))
    spacing = (nominal, in_plane[0], in_plane[1])
    geometry = Geometry(spacing, np.array(first.orientation), positions, first.thickness)
    if regular:
        return geometry, ()
    worst = int(np.argmax(np.abs(gaps - nominal)))
    return geometry, (
        f"uneven slice positions, perhaps a missing slice: the gap after slice {worst} is "
        f"{gaps[worst]:.3g} mm and the usual one {nominal:.3g} mm",
    )
