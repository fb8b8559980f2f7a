"""What readers found in a run's slices, kept in the user's data folder."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_data_path

from napari_scndb.data.captions import short_name
from napari_scndb.data.record import Record
from napari_scndb.data.result import Result
from napari_scndb.data.volume import Volume
from napari_scndb.display.listing import plain_words
from napari_scndb.display.measures import Measure
from napari_scndb.errors import InputError
from napari_scndb.pipeline.released import as_recorded, is_before_0_4_0
from napari_scndb.review import images, journal
from napari_scndb.review.released import KeptScan, unlikeness

FLAGS = ("artefact", "lost structure", "invented structure")
SCORES = {1: "unusable", 2: "poor", 3: "fair", 4: "good", 5: "excellent"}
MAX_NOTE_LENGTH = 2000
_RUN_FILE, _SCAN_FILE, _IMAGES = "run.json", "scan.json", "images"
_MOST_CANDIDATES = 4
_SHARED_FOLDER = "SCNDB_REVIEWS"


@dataclass
class Finding:
    """One reader's view of one slice. Points are ``(row, column)`` in the volume's array."""

    score: int | None = None
    flags: set[str] = field(default_factory=set)
    points: list[tuple[int, int]] = field(default_factory=list)
    note: str = ""
    time: str = ""
    measures: dict[int, Measure] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.score or self.flags or self.points or self.note or self.measures)

    def apply(self, entry: dict[str, Any]) -> None:
        """Entries are changes, not whole findings, so two windows of one reader merge."""
        self.time = entry["time"]
        self.score, self.note = entry.get("score", self.score), entry.get("note", self.note)
        if "flag" in entry:
            (self.flags.add if entry["raised"] else self.flags.discard)(entry["flag"])
        if "mark" in entry:
            self.points.append(tuple(entry["mark"]))
        if "unmark" in entry:
            self.points = [point for point in self.points if list(point) != entry["unmark"]]
        if fields := entry.get("measure"):
            ends = tuple(map(tuple, fields["ends"]))
            self.measures[fields["number"]] = Measure(**{**fields, "ends": ends})
        self.measures.pop(entry.get("unmeasure", 0), None)


def reviews_folder() -> Path:
    return Path(os.environ.get(_SHARED_FOLDER) or user_data_path("napari-scndb") / "reviews")


def make_private(folder: Path) -> None:
    """Make a folder among the reviews for its owner alone, unless the user shares them."""
    if not os.environ.get(_SHARED_FOLDER):
        for each in (reviews_folder(), folder):
            each.mkdir(parents=True, exist_ok=True)
            each.chmod(0o700)


def scan_of_review(volume: Volume) -> Volume:
    """Inserted lesions count as a setting, so such a review is found when its file is opened."""
    return volume.without_lesions or volume


class Review:
    """The findings on one scan under one set of settings, by reader and slice.

    A scan is known by what it holds, so it may be renamed or moved. A review is known by its
    record, whatever its folder is called.
    """

    def __init__(self, folder: Path, run: dict[str, Any]) -> None:
        self.folder, self.run = folder, run
        self.images_folder = folder / _IMAGES
        self._result: Result | None = None
        self._kept: set[int] = set()
        # Up to release 0.2.0 only the parent folder's name told the scan.
        stored = {"input_sha256": [folder.parent.name], **run}
        self.made_with = Record.from_stored(stored, folder / _RUN_FILE)
        self.reload()

    @classmethod
    def of(cls, result: Result) -> "Review":
        """The saved review of this result, or a new one that its first entry will save."""
        same = (review for review in cls.all_of(result) if review.describes(result))
        review = next(same, None) or cls._new(result)
        review._result = result
        return review

    @classmethod
    def _new(cls, result: Result) -> "Review":
        volume = scan_of_review(result.volume)
        identity = json.dumps([volume.identity, result.settings.identity()], sort_keys=True)
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        folder = _scan_folder(volume.checksum) / name
        run = {
            **Record.of(result.settings, [volume]).stored(),
            "true_acceleration": result.true_acceleration,
            "name": short_name(result),
            "method": result.method,
            "warnings": list(result.warnings),
            # These help to set the run up again, and stay out of every export.
            "mask_file": result.mask_file and str(result.mask_file.resolve()),
            "model_file": result.model_file and str(result.model_file.resolve()),
        }
        return cls(folder, run)

    @classmethod
    def all_of(cls, result: Result) -> list["Review"]:
        """Every saved review of this result's scan, whatever its settings."""
        volume = scan_of_review(result.volume)
        # Up to release 0.3.0 a scan's folder was named after its pixels.
        folders = set(map(_scan_folder, (volume.checksum, volume.digest, volume.earlier_digest)))
        if isinstance(volume, KeptScan) and volume.review_folder:
            folders.add(volume.review_folder.parent)
        elif volume.raw:
            folders |= cls._likely_folders(volume, folders)
        paths = sorted(path for folder in folders for path in folder.glob(f"[!.]*/{_RUN_FILE}"))
        reviews = (cls(path.parent, journal.read_json(path)) for path in paths)
        return [review for review in reviews if review.is_of(volume)]

    @classmethod
    def unmatched(cls, result: Result | None) -> list["Review"]:
        """Earlier releases' reviews of raw data that kept images, and are not this scan's.

        A file that was misread then has another identity now, or is refused.
        """
        if result and not (result.volume.raw or isinstance(result.volume, KeptScan)):
            return []
        own = {review.folder for review in cls.all_of(result)} if result else set()
        return [review for review in cls._earlier_of_raw_data() if review.folder not in own]

    @classmethod
    def saved(cls, is_wanted: Callable[[dict[str, Any]], bool] = bool) -> Iterator["Review"]:
        """The reviews of all scans, or those whose run is wanted. A damaged one hides no other."""
        for path in sorted(reviews_folder().glob(f"[!.]*/[!.]*/{_RUN_FILE}")):
            with suppress(InputError, OSError, KeyError):
                if is_wanted(run := journal.read_json(path)):
                    yield cls(path.parent, run)

    @classmethod
    def _earlier_of_raw_data(cls) -> Iterator["Review"]:
        def is_wanted(run: dict[str, Any]) -> bool:
            is_raw = run["settings"]["source"] == "kspace" or run["settings"]["mask"] == "file"
            return is_raw and is_before_0_4_0(run)

        return (review for review in cls.saved(is_wanted) if review.images_folder.is_dir())

    @classmethod
    def _likely_folders(cls, volume: Volume, known: set[Path]) -> set[Path]:
        """Another processor's pixels gave the folder another name. Each trial reads all k-space."""
        reviews = (r for r in cls._earlier_of_raw_data() if r.folder.parent not in known)
        distances = {r.folder.parent: unlikeness(r.images_folder, volume) for r in reviews}
        nearest = sorted(distances, key=distances.__getitem__)[:_MOST_CANDIDATES]
        return {folder for folder in nearest if np.isfinite(distances[folder])}

    def is_of(self, volume: Volume) -> bool:
        return self._is_kept_in(volume) or self.made_with.is_of([volume])

    def describes(self, result: Result) -> bool:
        volume = scan_of_review(result.volume)
        if self.made_with.settings.identity() != result.settings.identity():
            return False
        return self.is_of(volume) and as_recorded(volume, self.made_with) is volume

    def _is_kept_in(self, volume: Volume) -> bool:
        return isinstance(volume, KeptScan) and volume.review_folder == self.folder

    def keep_images(self, result: Result) -> None:
        """Store the finished slices that the review lacks. A kept one is never replaced."""
        finished = set(np.flatnonzero(result.finished).tolist())
        if not finished <= self._kept:
            self._kept = set(images.kept_scores(self.images_folder))
        if new := sorted(finished - self._kept):
            make_private(self.folder)
            images.keep_slices(self.images_folder, result, new)
            self._kept.update(new)

    def whereabouts(self) -> dict[str, Any]:
        """The scan's ``name``, ``n_slices``, ``files`` and ``reference``; empty if unknown."""
        with suppress(InputError):
            return journal.read_json(self.folder / _SCAN_FILE)
        return {}

    def note_whereabouts(self, result: Result) -> None:
        """So that the list of unfinished reviews can open the scan. They stay out of exports."""
        volume, reference = scan_of_review(result.volume), result.reference
        if isinstance(volume, KeptScan):
            return
        others = set(reference.files) - set(volume.files) if reference else ()
        facts = {
            "name": volume.name,
            "n_slices": volume.shape[0],
            "files": [str(file.absolute()) for file in volume.files],
            "reference": sorted(str(file.absolute()) for file in others),
        }
        if not facts.items() <= self.whereabouts().items():
            with suppress(OSError):  # in a shared folder it may be another reader's
                journal.write_json(self.folder / _SCAN_FILE, facts)

    def reload(self) -> None:
        self.findings: dict[tuple[str, int], Finding] = {}
        for entry in journal.entries(self.folder):
            self.findings.setdefault((entry["reader"], entry["slice"]), Finding()).apply(entry)

    @property
    def readers(self) -> list[str]:
        return sorted({reader for reader, _ in self.findings})

    def title(self, is_unmatched: bool) -> str:
        """For a list. One that is not the open scan's says so, and when it was last used."""
        name = plain_words(self.run["name"])
        if not is_unmatched:
            return name
        day = max((finding.time for finding in self.findings.values()), default="")[:10]
        return f"OTHER OR MISREAD SCAN, {day}, {name}"

    def finding(self, reader: str, index: int) -> Finding:
        return self.findings.get((reader, index)) or Finding()

    def record(self, reader: str, index: int, **change: Any) -> None:
        """Save a change, as :meth:`Finding.apply` takes it.

        The images of the result that :meth:`of` was given are stored first.
        """
        if len(change.get("note", "")) > MAX_NOTE_LENGTH:
            raise InputError(f"a note holds at most {MAX_NOTE_LENGTH} characters")
        if not (self.folder / _RUN_FILE).exists():
            make_private(self.folder)
            journal.write_json(self.folder / _RUN_FILE, self.run)
        if self._result:
            self.keep_images(self._result)
            self.note_whereabouts(self._result)
        journal.append(self.folder, reader, slice=index, **change)
        self.reload()

    def next_unread(self, reader: str, after: int, n_slices: int) -> int | None:
        """The next slice without a score, going round past the last."""
        order = ((after + step) % n_slices for step in range(1, n_slices + 1))
        return next((index for index in order if not self.finding(reader, index).score), None)

    def rows(self) -> list[dict[str, Any]]:
        """A row for each reader and slice with a finding, by slice."""
        by_slice = sorted(self.findings.items(), key=lambda item: item[0][::-1])
        return [
            {
                "slice": index,
                "slice_number": index + 1,
                "reader": reader,
                "score": finding.score,
                **{flag.replace(" ", "_"): int(flag in finding.flags) for flag in FLAGS},
                "points": " ".join(f"({row} {column})" for row, column in finding.points),
                "note": finding.note,
                "time": finding.time,
                "measurements": " ".join(map(str, sorted(finding.measures))),
            }
            for (reader, index), finding in by_slice
            if finding
        ]


def _scan_folder(digest: str) -> Path:
    return reviews_folder() / digest[:24]
