"""A site's undersampled scans: the slices that it trains on, and those that it withholds."""

import hashlib
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

import torch
from torch import Tensor

from napari_scndb.cli.terminal import warn
from napari_scndb.data.scan import Scan, acquire
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.io import format_of, open_volumes
from napari_scndb.io.folders import walk_files
from napari_scndb.io.formats import data_file, is_stray
from napari_scndb.methods.cascade.model import CascadeModel
from napari_scndb.methods.model import ScaledBatch
from napari_scndb.physics.coils.compression import compress_coils
from napari_scndb.physics.masks import Lines, calibration_lines
from scndb_training.data.released import RELEASED_RULES
from scndb_training.data.splits import CURRENT_RULES

_WITHHELD_ONE_IN, _MOST_WITHHELD_SLICES = 5, 16


@dataclass(frozen=True)
class SiteSlice:
    scan: Scan
    index: int
    lines: Lines
    full_lines: Lines
    seed: int

    def measured(self) -> Tensor:
        """``[1, coil, row, column]``, scaled and compressed as the network is given them."""
        coils = ScaledBatch([self.scan[self.index]], "cpu").coil_images()
        if coils.shape[1] > CascadeModel.most_coils:
            coils, *_ = compress_coils(coils, self.lines, self.full_lines, CascadeModel.most_coils)
        return coils.to(torch.complex64)


class SiteScans:
    """Fully sampled files are refused, so that nothing here can train on a reference."""

    def __init__(self, path: Path, **layout: str | None) -> None:
        """``layout`` is the ``axes``, ``variable`` and ``domain`` of bare arrays."""
        if not path.exists():
            raise InputError(f"{path}: no such folder")
        self.path = path
        found = dict.fromkeys(map(data_file, walk_files(path) if path.is_dir() else [path]))
        files = sorted(file for file in found if format_of(file) not in ("dicom", "nifti"))
        # Beside a scanner's files a bare array may be anything.
        files = [file for file in files if not is_stray(file)] or files
        if not files:
            raise InputError(f"{path} holds no raw data; training needs undersampled k-space")
        self.scans = [_scan_of(volume) for volume in open_volumes(files, warn, **layout)]
        self._rules = CURRENT_RULES
        self._identity: Callable[[Volume], str] = attrgetter("identity")

    @property
    def fingerprint(self) -> str:
        identities = (self._identity(scan.volume) for scan in self.scans)
        return hashlib.sha256(" ".join(identities).encode()).hexdigest()

    def known_as(self, fingerprint: str | None) -> "SiteScans":
        """These scans as a stored run has them: release 0.3.0 knew and split them otherwise."""
        if fingerprint in (None, self.fingerprint):
            return self
        earlier = copy(self)
        vars(earlier).pop("_split", None)
        earlier._rules, earlier._identity = RELEASED_RULES["0.3.0"], Volume.pixel_identity
        return earlier if earlier.fingerprint == fingerprint else self

    @property
    def training(self) -> list[SiteSlice]:
        return self._split[0]

    @property
    def withheld(self) -> list[SiteSlice]:
        return self._split[1]

    @cached_property
    def _split(self) -> tuple[list[SiteSlice], list[SiteSlice]]:
        """Every fifth subject is withheld or, with fewer than five, every fifth slice."""
        slices = [
            own
            for scan in self.scans
            for own in _usable_slices(scan, int(self._identity(scan.volume)[:8], 16))
        ]
        if len(slices) < 2:
            raise InputError(f"{self.path}: training needs two slices, as one is withheld")
        key, subject_of = self._rules.subject_key or str, self._rules.subject_of
        owner = {scan: key(subject_of(scan.volume, self.path)) for scan in self.scans}
        groups: list[str] | list[int] = [owner[own.scan] for own in slices]
        if len(set(groups)) < _WITHHELD_ONE_IN:
            groups = list(range(len(slices)))
        ordered = list(dict.fromkeys(groups))
        out = {
            ordered[i] for i in spread_indices(len(ordered), -(-len(ordered) // _WITHHELD_ONE_IN))
        }
        training, withheld = (
            [own for own, group in zip(slices, groups, strict=True) if (group in out) == is_out]
            for is_out in (False, True)
        )
        return training, [withheld[i] for i in spread_indices(len(withheld), _MOST_WITHHELD_SLICES)]


def _scan_of(volume: Volume) -> Scan:
    if not volume.raw or volume.source != "undersampled":
        what = "is fully sampled" if volume.raw else "has no k-space"
        raise InputError(f"{volume.label} {what}; this training takes undersampled k-space only")
    if volume.has_2d_mask:
        raise InputError(f"{volume.label} has a 2-D mask; this training takes whole lines only")
    scan = acquire(volume)
    if not _usable_slices(scan):
        raise InputError(f"{volume.label}: training needs lines at the centre and away from it")
    return scan


def _usable_slices(scan: Scan, seed: int = 0) -> list[SiteSlice]:
    assert scan.sampling
    return [
        SiteSlice(scan, index, lines, scan.sampling.full_lines[index], seed + index)
        for index, lines in enumerate(scan.sampling.measured)
        if 0 < calibration_lines(lines).sum() < lines.sum()
    ]
