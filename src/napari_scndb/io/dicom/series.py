"""From DICOM files and folders to volumes."""

import json
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.record import decode_record
from napari_scndb.data.volume import DicomOrigin, Volume, check_size
from napari_scndb.errors import InputError
from napari_scndb.io import format_of
from napari_scndb.io.archives import StoredFile, Unpacker
from napari_scndb.io.dicom.files import ImageFile, NotAnImage, read_image_file
from napari_scndb.io.dicom.frame_tags import frames_of
from napari_scndb.io.dicom.frames import Frame
from napari_scndb.io.dicom.grouping import Listed, Series, SeriesLabel, series_of
from napari_scndb.io.dicom.patient import read_copied_tags
from napari_scndb.io.dicom.pixels import read_pixels
from napari_scndb.io.dicom.recognise import files_at, unpacked
from napari_scndb.io.dicom.sequence import read_sequence_tags
from napari_scndb.io.dicom.signature import starts_like_dicom
from napari_scndb.io.dicom.stacks import Stack, geometry_of, stacks_of
from napari_scndb.io.dicom.tags import text
from napari_scndb.io.dicom.window import read_window
from napari_scndb.io.formats import Opening
from napari_scndb.io.raw.foreign import foreign_format
from napari_scndb.io.reading import reading

_MOST_IDENTIFIED = 200


class NoDicomImages(InputError):
    """There was nothing to read, as opposed to something damaged."""


class _Heading(NamedTuple):
    """What is read once for all the files that have one label."""

    title: str
    record: dict[str, Any] | None
    patient_name: str
    date: str

    @classmethod
    def of(cls, label: SeriesLabel, header: Dataset, path: Path) -> "_Heading":
        words = str(header.get("SeriesDescription") or "").split()
        record = decode_record(text(header, "ImageComments"), path)
        family, *others = str(header.get("PatientName") or "").split("=")[0].split("^")
        name = ", ".join(
            filter(None, (" ".join(family.split()), " ".join(" ".join(others).split())))
        )
        day = re.fullmatch(r"(\d{4})\D?(\d\d)\D?(\d\d)", text(header, "StudyDate"))
        title = " ".join([f"Series {label.number:.0f}", *words])
        return cls(title, record, name, "-".join(day.groups()) if day else "")


def read_dicom(paths: list[Path], opening: Opening) -> list[Volume]:
    """A series with a damaged file stays in the list, and names the file when it is read."""
    skipped: dict[str, list[Path]] = defaultdict(list)
    unpacker = Unpacker(starts_like_dicom)

    def leave_packed(path: Path) -> None:
        skipped["an archive; open it by itself"].append(path)

    files = (file for path in paths for file in unpacked(files_at(path), unpacker, leave_packed))
    with warnings.catch_warnings():
        # Values are converted, and found to break the standard's rules, when they are first used.
        warnings.simplefilter("ignore", UserWarning)
        listed, headings, damage = _scan(files, skipped)
    found = series_of(listed)
    problems = _damage_by_series(found, damage)
    if damage and all(problems):
        raise InputError(next(iter(damage.values())))
    volumes: list[Volume] = []
    for series, problem in zip(found, problems, strict=True):
        heading, stacks = headings[series.label], stacks_of(series.frames)
        for stack, name in zip(stacks, _names(heading.title, stacks), strict=True):
            volumes.append(_volume(series, heading, stack, name, problem))
    if not volumes:
        _refuse(paths, skipped)
    for reason, left_out in skipped.items():
        opening.on_skip(f"skipped {_listed(left_out)}: {reason}")
    for why in damage.values():
        opening.on_skip(f"a series cannot be read: {why}")
    if len(volumes) == 1 and any(file.frames[0].file.compressed for file in listed):
        _ = volumes[0].image  # only decoding shows damage, and a lone volume is needed anyway
    return volumes


def _scan(
    files: Iterable[StoredFile], skipped: dict[str, list[Path]]
) -> tuple[list[Listed], dict[SeriesLabel, _Heading], dict[str, str]]:
    """The images, their headings, and a damaged file's message by series UID."""
    listed: list[Listed] = []
    headings: dict[SeriesLabel, _Heading] = {}
    damage: dict[str, str] = {}
    seen = set()
    for stored in files:
        path, uid = stored.path, ""
        try:
            file, header = read_image_file(stored)
            uid = text(header, "SeriesInstanceUID")
            if file.damage:
                raise InputError(file.damage)
            with reading(path, "a readable DICOM image"):
                frames, label = frames_of(file, header), SeriesLabel.of(header)
                if label not in headings:
                    headings[label] = _Heading.of(label, header, path)
            first = frames[0]
            check_size(path, (len(frames), *first.shape))
            if not all(map(_has_sound_geometry, frames)):
                raise InputError(f"{path}: its position, orientation or spacing is impossible")
            # Some anonymisers give every file one UID, so that alone does not mark a copy.
            instance = file.sop_instance or path
            place = (first.position, first.rank, first.echo_time, first.kind, first.derivation)
            if (identity := (label[:3], instance, place)) in seen:
                raise NotAnImage("a copy of another file")
            seen.add(identity)
            listed.append(Listed(label, frames))
        except NotAnImage as reason:
            skipped[str(reason)].append(path)
        except InputError as error:
            damage.setdefault(uid, str(error))
    return listed, headings, damage


def _damage_by_series(found: list[Series], damage: dict[str, str]) -> list[str | None]:
    """For each series, the message of a damaged file that may belong to it."""
    known = {uid for series in found for uid in series.uids}

    def may_hold(uids: set[str], damaged: str) -> bool:
        is_scrambled = len(uids) > 1 or "" in uids
        # The file may be cut within or before its UID.
        return any(uid.startswith(damaged) for uid in uids) or (
            is_scrambled and damaged not in known
        )

    return [
        next((why for uid, why in damage.items() if may_hold(series.uids, uid)), None)
        for series in found
    ]


def _has_sound_geometry(frame: Frame) -> bool:
    if not math.isfinite(sum((*frame.position, *frame.orientation, *frame.pixel_spacing))):
        return False
    if not any(frame.orientation):
        return True
    across, down = frame.orientation[:3], frame.orientation[3:]
    # Two unit vectors at a right angle have ends that lie √2 apart.
    lengths = (math.hypot(*across), math.hypot(*down))
    return len(down) == 3 and math.dist((*lengths, math.dist(across, down)), (1, 1, 2**0.5)) < 0.05


def _listed(paths: list[Path]) -> str:
    names = ", ".join(path.name for path in paths[:3])
    return names if len(paths) <= 3 else f"{names} and {len(paths) - 3} more"


def _refuse(paths: list[Path], skipped: dict[str, list[Path]]) -> NoReturn:
    others = skipped.get("not DICOM", [])
    has_readable = any(format_of(path) != "dicom" for path in others)
    for path in [] if has_readable else others[:_MOST_IDENTIFIED]:
        if what := foreign_format(path):
            raise NoDicomImages(f"{path}: {what}")
    if len(paths) == 1 and list(skipped.values()) == [paths]:
        reason = next(iter(skipped))
        unknown = "not a DICOM, NIfTI or raw data file"
        if paths[0].suffix.lower() == ".hdr":
            unknown = "a header whose data file (.img or .cfl) is missing"
        raise NoDicomImages(f"{paths[0]}: {unknown if reason == 'not DICOM' else reason}")
    causes = [f"{_listed(names)}: {reason}" for reason, names in skipped.items()]
    if has_readable:
        first = "" if any(map(Path.is_dir, paths)) else "unpack it, then "
        causes = [f"{first}open its NIfTI and raw files one at a time, or as a batch (--batch)"]
    where = paths[0] if len(paths) == 1 else _listed(paths)
    raise NoDicomImages(f"{where}: no DICOM images ({'; '.join(causes) or 'it is empty'})")


def _volume(
    series: Series, heading: _Heading, stack: Stack, name: str, problem: str | None
) -> Volume:
    frames, record = stack.frames, heading.record
    first = frames[0]
    geometry, notes = geometry_of(frames)
    lossy = any(frame.file.lossy for frame in frames)
    if lossy:
        notes += ("the pixels went through lossy compression",)
    if record and not record["measured_geometry"]:
        geometry = Geometry(geometry.spacing if record["measured_spacing"] else None)
    images = tuple(
        (f.file.sop_class, f.file.sop_instance, f.index + 1 if f.file.n_frames > 1 else None)
        for f in frames
    )
    doubt = series.problem or stack.problem
    problem = problem or (doubt and f"{name}: {doubt}")
    read_tags = partial(read_copied_tags, first.file.stored, lossy)
    is_padded = any(frame.file.padding for frame in frames)
    return Volume(
        name=name,
        shape=(len(frames), *first.shape),
        load=partial(_load, name, frames, problem),
        geometry=geometry,
        phase_axis=first.sampling.phase_axis or "last",
        labelled_kind=first.kind,
        signed=any(f.file.signed or f.slope < 0 or f.intercept < 0 for f in frames),
        files=tuple(dict.fromkeys(frame.file.stored.on_disk for frame in frames)),
        subject=series.files[0].label.patient or None,
        notes=stack.notes + notes,
        dicom=DicomOrigin(
            read_tags,
            images,
            partial(read_sequence_tags, first),
            partial(read_window, frames[len(frames) // 2]),
            heading.patient_name,
            heading.date,
        ),
        stated_sampling=first.sampling,
        provenance=record,
        exported_tags=partial(_as_text, read_tags, images),
        load_as_before=partial(_load_with_padding, name, frames, problem) if is_padded else None,
    )


def _as_text(read_tags: Callable[[], object], images: object) -> str:
    return json.dumps([read_tags(), images], sort_keys=True)


def _names(title: str, stacks: list[Stack]) -> list[str]:
    """The series, and whatever tells each volume from the others in it."""
    firsts = [stack.frames[0] for stack in stacks]
    planes = [_plane(first) for first in firsts]
    has_echoes, has_planes = len({first.echo_time for first in firsts}) > 1, len(set(planes)) > 1
    has_derived = len({first.derivation for first in firsts}) > 1
    names = []
    for stack, first, plane in zip(stacks, firsts, planes, strict=True):
        parts = (
            title,
            has_derived and first.derivation,
            first.kind != "magnitude" and first.kind,
            has_echoes and first.echo_time is not None and f"TE {first.echo_time:g} ms",
            has_planes and plane,
            stack.n_repeats > 1 and f"{stack.repeat + 1} of {stack.n_repeats}",
        )
        names.append(", ".join(part for part in parts if part))
    return names


def _plane(frame: Frame) -> str:
    if len(frame.orientation) != 6 or not frame.has_direction:
        return "unplaced"
    normal = np.cross(frame.orientation[:3], frame.orientation[3:])
    return ("sagittal", "coronal", "axial")[int(np.argmax(np.abs(normal)))]


def _load_with_padding(name: str, frames: list[Frame], problem: str | None) -> NDArray[np.float32]:
    return _load(name, [replace(f, file=replace(f.file, padding=None)) for f in frames], problem)


def _load(name: str, frames: list[Frame], problem: str | None) -> NDArray[np.float32]:
    if problem:
        raise InputError(problem)
    rows, columns = frames[0].shape
    check_size(name, (len(frames), rows, columns))
    by_file: dict[ImageFile, list[int]] = defaultdict(list)
    for place, frame in enumerate(frames):
        by_file[frame.file].append(place)
    image = np.empty((len(frames), rows, columns), np.float32)
    for file, places in by_file.items():
        indices = sorted({frames[place].index for place in places})
        stored = dict(zip(indices, read_pixels(file, indices), strict=True))
        for place in places:
            frame = frames[place]
            top, left = frame.corner
            tile = stored[frame.index][top : top + rows, left : left + columns]
            values = tile * frame.slope + frame.intercept
            image[place] = np.where(np.isnan(tile), 0, values) if tile.dtype.kind == "f" else values
    return image
