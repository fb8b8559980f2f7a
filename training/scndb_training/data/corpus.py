"""The volumes to train or evaluate on, from a folder or a manifest, split by subject."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from numpy.typing import NDArray

from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.io import format_of, open_volumes
from napari_scndb.io.folders import walk_files
from napari_scndb.io.formats import is_stray
from napari_scndb.io.tables import read_table
from napari_scndb.physics.fourier import center_crop, to_image

SPLITS = ("train", "val", "test", "ood")
_VALIDATION_SHARE = 0.1

Notify = Callable[[str], object]


@dataclass(frozen=True)
class Entry:
    volume: Volume
    subject: str
    split: str
    anatomy: str = "unknown"
    credit: str = ""
    contrast: str = ""


@dataclass(frozen=True)
class VolumeSlice:
    """One slice, turned so that phase encoding runs along its columns."""

    volume: Volume
    index: int

    @property
    def shape(self) -> tuple[int, int]:
        _, rows, columns = self.volume.shape
        full_rows, full_columns = self.volume.raw.shape if self.volume.raw else (rows, columns)
        return (rows, full_columns) if self.volume.phase_axis == "last" else (columns, full_rows)

    @property
    def is_raw(self) -> bool:
        return self.volume.raw is not None

    def load(self) -> NDArray:
        raw = self.volume.raw
        pixels = to_image(raw.read(self.index)) if raw else self.volume.image[self.index].clip(0)
        turned = pixels if self.volume.phase_axis == "last" else pixels.swapaxes(-1, -2)
        return center_crop(turned, self.shape)


def thinned(volume: Volume, most: int) -> Volume:
    """``volume`` with at most ``most`` slices, evenly spread; the middle one if that is 1."""
    kept, raw = spread_indices(volume.shape[0], most), volume.raw
    return replace(
        volume,
        shape=(len(kept), *volume.shape[1:]),
        load=lambda: volume.image[kept],
        raw=raw and replace(raw, read=lambda index: raw.read(kept[index])),
    )


def read_corpus(path: Path, splits: tuple[str, ...], notify: Notify) -> list[Entry]:
    """The fully sampled magnitude or raw volumes of these splits.

    A folder that holds a ``manifest.csv`` is read through it, so its test files stay out.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    manifest = path / "manifest.csv" if path.is_dir() else path
    if manifest.is_file() and manifest.suffix.lower() in (".csv", ".tsv"):
        entries = list(_manifest_entries(manifest, splits, notify))
    else:
        entries = [Entry(volume, _subject(volume), "") for volume in _find_volumes(path, notify)]
    entries = [entry for entry in entries if _is_usable(entry.volume, notify)]
    return [entry for entry in _assign_splits(entries) if entry.split in splits]


def _manifest_entries(path: Path, splits: tuple[str, ...], notify: Notify) -> Iterator[Entry]:
    rows = read_table(path, required="file")
    has_splits = any(row.get("split") for row in rows)
    split_of: dict[str, str] = {}
    for row in rows:
        name, subject = row.get("file", ""), row.get("subject", "")
        split = row.get("split", "").lower()
        if not name:
            raise InputError(f"{path}: a row names no file")
        if has_splits and split not in SPLITS:
            raise InputError(f"{path}: the split of {name} is '{split}', not {'/'.join(SPLITS)}")
        if split_of.setdefault(subject or name, split) != split:
            raise InputError(f"{path}: {subject or name} is in two splits")
        if has_splits and split not in splits:
            continue
        if row.get("fully_sampled", "").lower() == "no":
            notify(f"skipped {name}: it is not fully sampled")
            continue
        credit = ", ".join(filter(None, (row.get("credit"), row.get("licence"))))
        for volume in open_volumes(path.parent / name.replace("\\", "/"), notify):
            anatomy, contrast = row.get("anatomy") or "unknown", row.get("contrast", "")
            yield Entry(volume, subject or _subject(volume), split, anatomy, credit, contrast)


def _find_volumes(path: Path, notify: Notify) -> list[Volume]:
    from napari_scndb.io.dicom.series import NoDicomImages

    if path.is_file():
        return open_volumes(path, notify)
    files = list(walk_files(path))
    if not files:
        raise InputError(f"{path}: the folder is empty")
    if strays := {file for file in files if is_stray(file)}:
        notify(f"skipped {len(strays)} files such as bare arrays, which need a manifest")
        files = [file for file in files if file not in strays]
    volumes = open_volumes([file for file in files if format_of(file) != "dicom"], notify)
    try:
        return volumes + open_volumes([f for f in files if format_of(f) == "dicom"], notify)
    except NoDicomImages:
        if not volumes:
            raise
        return volumes


def _subject(volume: Volume) -> str:
    bids = re.search(r"sub-[A-Za-z0-9]+", volume.files[0].name)
    return volume.subject or (bids[0] if bids else str(volume.files[0]))


def _is_usable(volume: Volume, notify: Notify) -> bool:
    if volume.source == "undersampled" or volume.provenance:
        notify(f"skipped {volume.label}: it is undersampled or a reconstruction")
        return False
    if not volume.raw:
        _ = volume.image  # a damaged file stops the run now, not hours into it
    try:
        volume.require_magnitude()
    except InputError as error:
        notify(f"skipped {error}")
        return False
    return True


def _assign_splits(entries: list[Entry]) -> list[Entry]:
    """Where no split is given, hold a tenth of the subjects out for validation."""
    subjects = sorted(
        {entry.subject for entry in entries if not entry.split},
        key=lambda subject: hashlib.sha256(Path(subject).name.encode()).digest(),
    )
    n_held_out = max(1, round(_VALIDATION_SHARE * len(subjects))) if len(subjects) > 1 else 0
    held_out = set(subjects[:n_held_out])
    return [
        replace(entry, split=entry.split or ("val" if entry.subject in held_out else "train"))
        for entry in entries
    ]
