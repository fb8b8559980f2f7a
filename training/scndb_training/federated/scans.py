"""A site's undersampled scans."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.scan import Acquisition, Scan, acquire
from napari_scndb.errors import InputError
from napari_scndb.io import format_of, open_volumes
from napari_scndb.io.folders import walk_files
from napari_scndb.physics.masks import (
    MAX_ACCELERATION,
    MIN_ACCELERATION,
    WHOLE_STEP_KINDS,
    Lines,
    Mask,
    calibration_lines,
)
from napari_scndb.physics.scaling import intensity_scale

_FEWEST_SUBJECTS_TO_VALIDATE = 5


@dataclass(frozen=True, eq=False)
class Examples:
    """One scan's ``[slice, coil, row, column]`` images, on disk, and the lines it measured."""

    images: NDArray[np.complex64]
    lines: Lines


class SiteScans:
    """Fully sampled files are refused, so that nothing here can train on a reference."""

    def __init__(self, folder: Path, mask_kind: str) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
        files = sorted(file for file in walk_files(folder) if format_of(file) == "h5")
        if not files:
            raise InputError(f"{folder} holds no .h5 file; a site needs undersampled k-space")
        scans = [_open_scan(file) for file in files]
        subjects = sorted({_subject(scan) for scan in scans})
        withheld = subjects[::10] if len(subjects) >= _FEWEST_SUBJECTS_TO_VALIDATE else []
        self.training = [scan for scan in scans if _subject(scan) not in withheld]
        self.validation = [scan for scan in scans if _subject(scan) in withheld]
        self.mask = _typical_mask(mask_kind, [lines_of(scan) for scan in scans])
        listing = [(file.relative_to(folder).as_posix(), file.stat().st_size) for file in files]
        self.fingerprint = hashlib.sha256(json.dumps([mask_kind, listing]).encode()).hexdigest()


def lines_of(scan: Scan) -> Lines:
    assert scan.lines is not None
    return scan.lines


def scaled(acquisition: Acquisition) -> NDArray[np.complex64]:
    """The measured coil images over the zero-filled slice's scale."""
    assert acquisition.coil_images is not None
    return acquisition.coil_images / (intensity_scale(acquisition.zero_filled) or 1)


def _open_scan(file: Path) -> Scan:
    (volume,) = open_volumes(file)
    if not volume.raw or volume.source != "undersampled":
        what = "is fully sampled" if volume.raw else "has no k-space"
        raise InputError(f"{file} {what}; a site's folder holds undersampled k-space only")
    scan = acquire(volume)
    center = calibration_lines(lines_of(scan))
    if not 0 < center.sum() < lines_of(scan).sum():
        raise InputError(f"{file}: training needs lines both at the centre and away from it")
    return scan


def _subject(scan: Scan) -> str:
    return scan.volume.subject or scan.volume.files[0].name


def _typical_mask(kind: str, masks: list[Lines]) -> Mask:
    """The rule of this kind that comes closest to the site's own masks."""
    sampled = float(np.median([lines.mean() for lines in masks]))
    center = float(np.median([calibration_lines(lines).mean() for lines in masks]))
    rate = (1 - center) / (sampled - center) if kind in WHOLE_STEP_KINDS else 1 / sampled
    rate = min(max(round(rate), MIN_ACCELERATION), MAX_ACCELERATION)
    return Mask(kind, rate, min(center, 0.8 / rate))
