"""From DICOM files and folders to volumes."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from napari_scndb import provenance
from napari_scndb.errors import InputError
from napari_scndb.geometry import Geometry
from napari_scndb.io import format_of
from napari_scndb.io.dicom.files import NotAnImage, read_image_file
from napari_scndb.io.dicom.frames import Frame, frames_of
from napari_scndb.io.dicom.pixels import read_pixels
from napari_scndb.io.dicom.stacks import Stack, geometry_of, stacks_of
from napari_scndb.io.dicom.tags import number, text, unsigned
from napari_scndb.io.folders import walk_files
from napari_scndb.io.reading import reading
from napari_scndb.volume import DicomOrigin, Volume, check_size


class NoDicomImages(InputError):
    """There was nothing to read, as opposed to something damaged."""


def read_dicom(paths: list[Path], on_skip: Callable[[str], object]) -> list[Volume]:
    """A series with a damaged file stays in the list, and names the file when it is read."""
    files = [file for path in paths for file in (walk_files(path) if path.is_dir() else [path])]
    with warnings.catch_warnings():
        # Scanners break the standard's value rules in many harmless ways.
        warnings.simplefilter("ignore", UserWarning)
        series, damage, skipped = _scan(files)
        volumes: list[Volume] = []
        compressed = False
        for uid in sorted(series, key=lambda uid: (_series_number(series[uid][0]), uid)):
            # A file cut within or before its series UID may belong to any series that fits.
            problem = next((why for part, why in damage.items() if uid.startswith(part)), None)
            stacks = stacks_of(series[uid])
            volumes += [_volume(stack, stacks, problem) for stack in stacks]
            compressed |= series[uid][0].file.compressed
    intact = [uid for uid in series if not any(map(uid.startswith, damage))]
    if damage and not intact:
        raise InputError(next(iter(damage.values())))
    if not volumes:
        _refuse(paths, skipped)
    for reason, names in skipped.items():
        on_skip(f"skipped {_listed(names)}: {reason}")
    for why in damage.values():
        on_skip(f"a series cannot be read: {why}")
    if len(volumes) == 1 and compressed:
        _ = volumes[0].image  # only decoding shows damage, and a lone volume is needed anyway
    return volumes


def _scan(
    files: Iterable[Path],
) -> tuple[dict[str, list[Frame]], dict[str, str], dict[str, list[Path]]]:
    """Frames by series UID, a damaged file's message by series UID, and skipped files by reason."""
    series: dict[str, list[Frame]] = defaultdict(list)
    damage: dict[str, str] = {}
    skipped: dict[str, list[Path]] = defaultdict(list)
    seen = set()
    for path in files:
        uid = ""
        try:
            file = read_image_file(path)
            uid = text(file.header, "SeriesInstanceUID")
            if file.damage:
                raise InputError(file.damage)
            with reading(path, "a readable DICOM image"):
                frames = frames_of(file)
            first = frames[0]
            check_size(path, (len(frames), *first.shape))
            if not np.isfinite((*first.position, *first.orientation, *first.pixel_spacing)).all():
                raise InputError(f"{path}: its position, orientation or spacing is not a number")
            # Some anonymisers give every file one UID, so that alone does not mark a copy.
            instance = text(file.header, "SOPInstanceUID") or path
            identity = (uid, instance, first.position, first.order, first.echo_time, first.kind)
            if identity in seen:
                raise NotAnImage("a copy of another file")
            seen.add(identity)
            series[uid] += frames
        except NotAnImage as reason:
            skipped[str(reason)].append(path)
        except InputError as error:
            damage.setdefault(uid, str(error))
    return series, damage, skipped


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


def _series_number(frame: Frame) -> float:
    with reading(frame.path, "a readable DICOM image"):
        return number(frame.file.header, "SeriesNumber") or 0


def _volume(stack: Stack, siblings: list[Stack], problem: str | None) -> Volume:
    frames = stack.frames
    first, header = frames[0], frames[0].file.header
    name = _name(stack, siblings)
    shape = (len(frames), *first.shape)
    geometry, notes = geometry_of(frames)
    notes = stack.notes + notes
    if text(header, "LossyImageCompression") == "01":
        notes += ("the pixels went through lossy compression",)
    record = provenance.decode(text(header, "ImageComments"), first.path)
    if record and not record["measured_geometry"]:
        geometry = Geometry(geometry.spacing if record["measured_spacing"] else None)
    images = tuple(
        (
            text(frame.file.header, "SOPClassUID"),
            text(frame.file.header, "SOPInstanceUID"),
            frame.index + 1 if text(frame.file.header, "NumberOfFrames") not in ("", "1") else None,
        )
        for frame in frames
    )
    problem = problem or (stack.problem and f"{name}: {stack.problem}")
    return Volume(
        name=name,
        shape=shape,
        load=partial(_load, name, frames, problem),
        geometry=geometry,
        phase_axis="first" if first.phase_along_rows else "last",
        labelled_kind=first.kind,
        signed=bool(unsigned(header, "PixelRepresentation"))
        or unsigned(header, "BitsAllocated") not in (8, 16)
        or any(min(frame.slope, frame.intercept) < 0 for frame in frames),
        files=tuple(dict.fromkeys(frame.path for frame in frames)),
        subject=text(header, "PatientID") or None,
        notes=notes,
        dicom=DicomOrigin(first.path, images),
        provenance=record,
    )


def _name(stack: Stack, siblings: list[Stack]) -> str:
    """The series, and whatever tells this volume from the others in it."""
    first = stack.frames[0]
    description = " ".join(str(first.file.header.get("SeriesDescription") or "").split())
    parts = [f"Series {_series_number(first):.0f} {description}".strip()]
    if first.kind != "magnitude":
        parts.append(first.kind)
    others = [sibling.frames[0] for sibling in siblings if not sibling.repeat]
    if first.echo_time is not None and len({other.echo_time for other in others}) > 1:
        parts.append(f"TE {first.echo_time:g} ms")
    if len({_plane(other) for other in others}) > 1:
        parts.append(_plane(first))
    if stack.n_repeats > 1:
        parts.append(f"{stack.repeat + 1} of {stack.n_repeats}")
    return ", ".join(parts)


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
