"""Which volumes are the echoes or frames of one scan."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from napari_scndb.data.reference import geometry_mismatch
from napari_scndb.data.volume import Volume


def as_echoes(volumes: Sequence[Volume]) -> list[Volume]:
    """The same, with ``first_echo`` set where raw data repeat an earlier one's slices."""
    firsts: list[Volume] = []
    linked = []
    for volume in volumes:
        first = next((other for other in firsts if _repeats(volume, other)), None)
        if first is None:
            firsts.append(volume)
        linked.append(replace(volume, first_echo=first.first_echo or first) if first else volume)
    return linked


def are_one_scan(volumes: Sequence[Volume]) -> bool:
    """Whether they show the same slices, and come from one file or one DICOM series."""
    same_place = not any(geometry_mismatch(volumes[0], other) for other in volumes)
    return same_place and len(set(map(_origin, volumes))) == 1


def _origin(volume: Volume) -> Hashable:
    if not volume.dicom:
        return volume.files
    tags = volume.dicom.read_tags()
    return tags.get("StudyInstanceUID"), tags.get("SeriesNumber")


def _repeats(volume: Volume, other: Volume) -> bool:
    if not (volume.raw and other.raw) or geometry_mismatch(volume, other):
        return False
    return (volume.raw.shape, volume.phase_axis) == (other.raw.shape, other.phase_axis)
