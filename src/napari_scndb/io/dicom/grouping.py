"""Which files make one series, also where an anonymiser blanked or scrambled their UIDs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pydicom import Dataset

from napari_scndb.io.dicom.frames import Frame
from napari_scndb.io.dicom.tags import number, text

_NAMING = ("PatientName", "StudyDate", "SeriesTime", "SeriesDescription", "ProtocolName")
# These may vary within a series, so they stand in only for a missing series number.
_CONTRAST = ("RepetitionTime", "FlipAngle", "SliceThickness", "ContrastBolusAgent")


class SeriesLabel(NamedTuple):
    """What a file says of its series."""

    number: float
    uid: str
    patient: str
    traits: tuple[str, ...]
    exam_uids: tuple[str, str]

    @classmethod
    def of(cls, header: Dataset) -> "SeriesLabel":
        series_number = number(header, "SeriesNumber") or 0
        traits = _NAMING if series_number else _NAMING + _CONTRAST
        return cls(
            series_number,
            text(header, "SeriesInstanceUID"),
            text(header, "PatientID"),
            tuple(text(header, keyword) for keyword in traits),
            (text(header, "StudyInstanceUID"), text(header, "FrameOfReferenceUID")),
        )


class Listed(NamedTuple):
    """One file."""

    label: SeriesLabel
    frames: list[Frame]


@dataclass
class Series:
    """``problem`` says why these files cannot be trusted as one series."""

    files: list[Listed]
    problem: str | None = None

    @property
    def label(self) -> SeriesLabel:
        return min(file.label for file in self.files)

    @property
    def uids(self) -> set[str]:
        return {file.label.uid for file in self.files}

    @property
    def frames(self) -> list[Frame]:
        return [frame for file in self.files for frame in file.frames]


def series_of(files: list[Listed]) -> list[Series]:
    """A UID that spans several slices names a series. Other files go by their other tags."""
    uses = Counter(uid for file in files for uid in file.label.exam_uids)

    def series_key(file: Listed) -> Hashable:
        label = file.label
        exam = tuple(uid if uses[uid] > 1 else "" for uid in label.exam_uids)
        return label.number, label.patient, label.traits, exam

    named: dict[Hashable, list[Series]] = defaultdict(list)
    loose = []
    for group in _grouped(files, lambda file: file.label[:3]):
        places = {frame.position or id(frame) for file in group for frame in file.frames}
        if group[0].label.uid and len(places) > 1:
            named[series_key(group[0])].append(Series(group))
        else:
            loose += group
    found = [series for alike in named.values() for series in alike]
    for group in _grouped(loose, series_key):
        hosts = named[series_key(group[0])] if group[0].label.number else []
        if len(hosts) == 1 and not _numbers_clash(hosts[0].files + group):
            hosts[0].files += group
        elif _numbers_clash(group):
            folders = _grouped(group, lambda file: file.frames[0].path.parent)
            found += [series for folder in folders for series in _told_apart(folder)]
        else:
            found.append(Series(group))
    return sorted(found, key=lambda series: series.label)


def _told_apart(files: list[Listed]) -> list[Series]:
    """The series among files of one folder whose tags are all alike."""
    instances = {file.frames[0].rank[0] for file in files}
    if not _numbers_clash(files) or (instances == {0} and files[0].label.number):
        return [Series(files)]
    by_uid = _grouped(files, lambda file: file.label.uid)
    if len(by_uid) > 1 or files[0].label.uid or len(instances) == 1:
        return [Series(group) for group in by_uid]
    problem = (
        "its instance numbers repeat, so it holds several series, and no tag says which files "
        "belong together; put each series in its own folder"
    )
    return [Series(files, problem)]


def _numbers_clash(files: list[Listed]) -> bool:
    """Whether an instance number recurs, other than for another echo, kind, plane or time."""

    def key(file: Listed) -> Hashable:
        frame = file.frames[0]
        plane = tuple(round(cosine, 1) for cosine in frame.orientation)
        return frame.rank[0], frame.echo_time, frame.kind, frame.derivation, frame.shape, plane

    for group in _grouped(files, key):
        frames = [file.frames[0] for file in group]
        if len({f.position for f in frames}) > 1 or len({f.time for f in frames}) < len(frames):
            return True
    return False


def _grouped(files: Iterable[Listed], key: Callable[[Listed], Hashable]) -> list[list[Listed]]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return list(groups.values())
