"""The volumes to train or evaluate on, from a folder or a manifest, split by subject."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.io import format_of, open_volumes
from napari_scndb.io.folders import walk_files
from napari_scndb.io.formats import is_stray
from napari_scndb.io.tables import Row, read_table
from scndb_training.data.splits import CURRENT_RULES, Ledger, SplitRules, held_out
from scndb_training.data.subjects import one_spelling

SPLITS = ("train", "val", "test", "ood")
_COLUMNS = {
    "file": ("filename", "path"),
    "split": ("set", "fold", "partition", "subset"),
    "subject": ("patient", "participant", "subj", "volunteer"),
    "anatomy": ("body part",),
    "contrast": (),
    "credit": (),
    "licence": (),
    "fully_sampled": (),
}

Notify = Callable[[str], object]


@dataclass(frozen=True)
class Entry:
    volume: Volume
    subject: str
    split: str
    anatomy: str = "unknown"
    credit: str = ""
    contrast: str = ""


def thinned(volume: Volume, most: int) -> Volume:
    """``volume`` with at most ``most`` slices, evenly spread; the middle one if that is 1."""
    return with_slices(volume, spread_indices(volume.shape[0], most))


def with_slices(volume: Volume, kept: list[int]) -> Volume:
    raw = volume.raw
    return replace(
        volume,
        shape=(len(kept), *volume.shape[1:]),
        load=lambda: volume.image[kept],
        stored_values=None,
        raw=raw and replace(raw, read=lambda index: raw.read(kept[index]), planes=None),
    )


def read_corpus(
    path: Path, splits: tuple[str, ...], notify: Notify, rules: SplitRules = CURRENT_RULES
) -> list[Entry]:
    """The fully sampled magnitude or raw volumes of these splits.

    A folder that holds a ``manifest.csv`` is read through it, so its test files stay out.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    manifest = path / "manifest.csv" if path.is_dir() else path
    if manifest.is_file() and manifest.suffix.lower() in (".csv", ".tsv"):
        entries = list(_manifest_entries(manifest, splits, rules, notify))
    else:
        found = find_volumes(path, notify)
        entries = [Entry(volume, rules.subject_of(volume, manifest.parent), "") for volume in found]
        entries = [entry for entry in entries if _is_usable(entry.volume, notify)]
    if rules.subject_key:
        spelling = one_spelling((entry.subject for entry in entries), rules.subject_key)
        entries = [replace(entry, subject=spelling[entry.subject]) for entry in entries]
    if not any(entry.split for entry in entries):
        copies = [(e.subject, e.volume) for e in entries] if rules.subject_key else []
        val = held_out({entry.subject for entry in entries}, copies)
        entries = [replace(e, split="val" if e.subject in val else "train") for e in entries]
    return [entry for entry in entries if entry.split in splits]


def _manifest_entries(
    path: Path, splits: tuple[str, ...], rules: SplitRules, notify: Notify
) -> Iterator[Entry]:
    ledger = Ledger(path, rules.subject_key) if rules.subject_key else None
    for row in _rows(path, notify):
        name, split, subject = row["file"], row["split"], row["subject"]
        file, is_wanted = path.parent / name.replace("\\", "/"), split in (*splits, "")
        if ledger:
            ledger.enter_file(file, name, split)
            ledger.enter_subject(subject, name, split)
        if not is_wanted:
            if ledger and not subject:
                for volume in _readable_volumes(file):
                    own = rules.subject_of(volume, path.parent)
                    ledger.enter_subject(own, name, split, guessed=True)
            continue
        is_full = rules.is_fully_sampled(row["fully_sampled"])
        if is_full is None:
            cell = row["fully_sampled"]
            raise InputError(f"{path}: fully_sampled of {name} is '{cell}', not yes or no")
        if not is_full:
            notify(f"skipped {name}: it is not fully sampled")
            continue
        credit = ", ".join(filter(None, (row["credit"], row["licence"])))
        for volume in open_volumes(file, notify):
            if not _is_usable(volume, notify):
                continue
            own = subject or rules.subject_of(volume, path.parent)
            if ledger and split:
                ledger.enter_subject(own, name, split, guessed=not subject)
                ledger.enter_scan(volume, name, split)
            yield Entry(volume, own, split, row["anatomy"] or "unknown", credit, row["contrast"])


def _readable_volumes(file: Path) -> list[Volume]:
    try:
        return open_volumes(file, lambda _: None)
    except InputError:  # a split that is not wanted may be absent
        return []


def _rows(path: Path, notify: Notify) -> list[Row]:
    rows = [dict.fromkeys(_COLUMNS, "") | row for row in read_table(path, "file", _COLUMNS, notify)]
    has_splits = any(row["split"] for row in rows)
    for row in rows:
        name, split = row["file"], row["split"].lower()
        if not name:
            raise InputError(f"{path}: a row names no file")
        if has_splits and split not in SPLITS:
            raise InputError(f"{path}: the split of {name} is '{split}', not {'/'.join(SPLITS)}")
        row["split"] = split
    return rows


def find_volumes(path: Path, notify: Notify) -> list[Volume]:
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
