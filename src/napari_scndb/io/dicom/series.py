"""From DICOM files and folders to volumes."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.record import decode_record
from napari_scndb.data.volume import DicomOrigin, Volume, check_size
from napari_scndb.errors import InputError
from napari_scndb.io import format_of
from napari_scndb.io.dicom.files import NotAnImage, read_image_file
from napari_scndb.io.dicom.frames import Frame, frames_of
from napari_scndb.io.dicom.pixels import read_pixels
from napari_scndb.io.dicom.stacks import Stack, geometry_of, stacks_of
from napari_scndb.io.dicom.tags import number, text
from napari_scndb.io.folders import walk_files
from napari_scndb.io.reading import reading


class NoDicomImages(InputError):
    """There was nothing to read, as opposed to something damaged."""


@dataclass
class _Series:
    number: float
    description: str
    patient: str
    record: dict[str, Any] | None
    frames: list[Frame] = field(default_factory=list)

    @classmethod
    def of(cls, header: Dataset, path: Path) -> "_Series":
        return cls(
            number(header, "SeriesNumber") or 0,
            " ".join(str(header.get("SeriesDescription") or "").split()),
            text(header, "PatientID"),
            decode_record(text(header, "ImageComments"), path),
        )


def read_dicom(paths: list[Path], on_skip: Callable[[str], object]) -> list[Volume]:
    """A series with a damaged file stays in the list, and names the file when it is read."""
    files = [file for path in paths for file in (walk_files(path) if path.is_dir() else [path])]
    with warnings.catch_warnings():
        # Scanners break the standard's value rules in many harmless ways.
        warnings.simplefilter("ignore", UserWarning)
        series, damage, skipped = _scan(files)
        volumes: list[Volume] = []
        compressed = False
        for uid in sorted(series, key=lambda uid: (series[uid].number, uid)):
            # A file cut within or before its series UID may belong to any series that fits.
            problem = next((why for part, why in damage.items() if uid.startswith(part)), None)
            stacks = stacks_of(series[uid].frames)
            names = _names(series[uid], stacks)
            volumes += [
                _volume(series[uid], *pair, problem) for pair in zip(stacks, names, strict=True)
            ]
            compressed |= any(frame.file.compressed for frame in series[uid].frames)
    intact = [uid for uid in series if not any(map(uid.startswith, damage))]
    if damage and not intact:
        raise InputError(next(iter(damage.values())))
    if not volumes:
        _refuse(paths, skipped)
    for reason, left_out in skipped.items():
        on_skip(f"skipped {_listed(left_out)}: {reason}")
    for why in damage.values():
        on_skip(f"a series cannot be read: {why}")
    if len(volumes) == 1 and compressed:
        _ = volumes[0].image  # only decoding shows damage, and a lone volume is needed anyway
    return volumes


def _scan(
    files: Iterable[Path],
) -> tuple[dict[str, _Series], dict[str, str], dict[str, list[Path]]]:
    """Series by UID, a damaged file's message by series UID, and skipped files by reason."""
    series: dict[str, _Series] = {}
    damage: dict[str, str] = {}
    skipped: dict[str, list[Path]] = defaultdict(list)
    seen = set()
    for path in files:
        uid = ""
        try:
            file, header = read_image_file(path)
            uid = text(header, "SeriesInstanceUID")
            if file.damage:
                raise InputError(file.damage)
            with reading(path, "a readable DICOM image"):
                frames = frames_of(file, header)
                owner = series.get(uid) or _Series.of(header, path)
            first = frames[0]
            check_size(path, (len(frames), *first.shape))
            if not all(map(_has_sound_geometry, frames)):
                raise InputError(f"{path}: its position, orientation or spacing is impossible")
            # Some anonymisers give every file one UID, so that alone does not mark a copy.
            instance = file.sop_instance or path
            identity = (uid, instance, first.position, first.order, first.echo_time, first.kind)
            if identity in seen:
                raise NotAnImage("a copy of another file")
            seen.add(identity)
            series.setdefault(uid, owner).frames += frames
        except NotAnImage as reason:
            skipped[str(reason)].append(path)
        except InputError as error:
            damage.setdefault(uid, str(error))
    return series, damage, skipped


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
    if len(paths) == 1 and paths[0].is_file():
        reason = next(iter(skipped))
        unknown = "not a DICOM, NIfTI (.nii, .nii.gz) or fastMRI (.h5) file"
        raise NoDicomImages(f"{paths[0]}: {unknown if reason == 'not DICOM' else reason}")
    causes = [f"{_listed(names)}: {reason}" for reason, names in skipped.items()]
    if any(format_of(path) != "dicom" for path in skipped.get("not DICOM", [])):
        causes = ["open its NIfTI and fastMRI files one at a time, or use --batch"]
    where = paths[0] if len(paths) == 1 else _listed(paths)
    raise NoDicomImages(f"{where}: no DICOM images ({'; '.join(causes) or 'it is empty'})")


def _volume(series: _Series, stack: Stack, name: str, problem: str | None) -> Volume:
    frames, record = stack.frames, series.record
    first = frames[0]
    geometry, notes = geometry_of(frames)
    if first.file.lossy:
        notes += ("the pixels went through lossy compression",)
    if record and not record["measured_geometry"]:
        geometry = Geometry(geometry.spacing if record["measured_spacing"] else None)
    images = tuple(
        (f.file.sop_class, f.file.sop_instance, f.index + 1 if f.file.n_frames > 1 else None)
        for f in frames
    )
    problem = problem or (stack.problem and f"{name}: {stack.problem}")
    return Volume(
        name=name,
        shape=(len(frames), *first.shape),
        load=partial(_load, name, frames, problem),
        geometry=geometry,
        phase_axis="first" if first.phase_along_rows else "last",
        labelled_kind=first.kind,
        signed=any(f.file.signed or f.slope < 0 or f.intercept < 0 for f in frames),
        files=tuple(dict.fromkeys(frame.path for frame in frames)),
        subject=series.patient or None,
        notes=stack.notes + notes,
        dicom=DicomOrigin(first.path, images),
        provenance=record,
    )


def _names(series: _Series, stacks: list[Stack]) -> list[str]:
    """The series, and whatever tells each volume from the others in it."""
    firsts = [stack.frames[0] for stack in stacks]
    planes = [_plane(first) for first in firsts]
    has_echoes, has_planes = len({first.echo_time for first in firsts}) > 1, len(set(planes)) > 1
    names = []
    for stack, first, plane in zip(stacks, firsts, planes, strict=True):
        parts = (
            f"Series {series.number:.0f} {series.description}".strip(),
            first.kind != "magnitude" and first.kind,
            has_echoes and first.echo_time is not None and f"TE {first.echo_time:g} ms",
            has_planes and plane,
            stack.n_repeats > 1 and f"{stack.repeat + 1} of {stack.n_repeats}",
        )
        names.append(", ".join(part for part in parts if part))
    return names


def _plane(frame: Frame) -> str:
    if len(frame.orientation) != 6:
        return "unplaced"
    normal = np.cross(frame.orientation[:3], frame.orientation[3:])
    return ("sagittal", "coronal", "axial")[int(np.argmax(np.abs(normal)))]


def _load(name: str, frames: list[Frame], problem: str | None) -> NDArray[np.float32]:
    if problem:
        raise InputError(problem)
    rows, columns = frames[0].shape
    check_size(name, (len(frames), rows, columns))
    by_file: dict[Path, list[int]] = defaultdict(list)
    for place, frame in enumerate(frames):
        by_file[frame.path].append(place)
    image = np.empty((len(frames), rows, columns), np.float32)
    for places in by_file.values():
        indices = sorted({frames[place].index for place in places})
        stored = dict(zip(indices, read_pixels(frames[places[0]].file, indices), strict=True))
        for place in places:
            frame = frames[place]
            top, left = frame.corner
            tile = stored[frame.index][top : top + rows, left : left + columns]
            image[place] = tile * frame.slope + frame.intercept
    return image
