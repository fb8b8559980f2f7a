"""A blinded study as its readers see it. Nothing here opens the key."""

import hashlib
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.geometry import Geometry
from napari_scndb.errors import InputError
from napari_scndb.io.reading import reading
from napari_scndb.review import journal
from napari_scndb.review.findings import SCORES

STUDY_FILE, KEY_FILE = "study.json", "key.json"
IMAGES, ANSWERS = "images", "answers"
TASKS = ("score", "ab")
# Every image is stored as whole numbers with this white. A reference's original whole numbers
# would otherwise stand out from a reconstruction's fractions in the status bar.
WHITE = 1000
SAME = "same"


@dataclass(frozen=True, eq=False)
class Trial:
    """One image to score, or two to choose between, as shown from left to right."""

    images: tuple[str, ...]
    geometry: Geometry

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(sorted(self.images))


class Study:
    def __init__(self, folder: Path) -> None:
        if not (folder / STUDY_FILE).is_file():
            raise InputError(f"{folder}: not a study; it has no {STUDY_FILE}")
        self.folder = folder
        content = journal.read_json(folder / STUDY_FILE)
        self.task: str = content["task"]
        self.question: str = content["question"]
        self._cases: list[dict[str, Any]] = content["cases"]

    def trials(self, reader: str) -> list[Trial]:
        """Each reader has their own fixed order and sides. Image names are random, so both are."""

        def rank(*names: object) -> bytes:
            return hashlib.sha256(repr((reader, names)).encode()).digest()

        rounds: dict[int, list[Trial]] = {}
        for case in self._cases:
            spacing, orientation = case["spacing"], case["orientation"]
            geometry = Geometry(spacing and tuple(spacing), orientation and np.array(orientation))
            groups = combinations(sorted(case["images"]), 1 if self.task == "score" else 2)
            for place, group in enumerate(sorted(groups, key=rank)):
                sides = sorted(group, key=lambda name: rank(group, name))
                rounds.setdefault(place, []).append(Trial(tuple(sides), geometry))
        # Every case comes once before any comes again, which keeps a case's versions apart.
        return [
            trial
            for trials in rounds.values()
            for trial in sorted(trials, key=lambda trial: rank(trial.key, "order"))
        ]

    def load(self, name: str) -> NDArray[np.uint16]:
        path = self.folder / IMAGES / f"{name}.npy"
        with reading(path, "a study image"):
            return np.load(path)

    def answer(
        self, reader: str, trial: Trial, answer: int | str, note: str, seconds: float
    ) -> None:
        """``answer`` is a score, the name of the preferred image, or ``SAME``."""
        if answer not in (SCORES if self.task == "score" else (*trial.images, SAME)):
            raise InputError(f"{answer} is no answer in this study")
        entry = {
            "images": trial.images,
            "answer": answer,
            "note": note,
            "seconds": round(seconds, 1),
        }
        journal.append(self.folder / ANSWERS, reader, **entry)

    def answers(self) -> dict[tuple[str, tuple[str, ...]], dict[str, Any]]:
        """The last answer of each reader to each trial, by reader and :attr:`Trial.key`."""
        found = journal.entries(self.folder / ANSWERS)
        return {(entry["reader"], tuple(sorted(entry["images"]))): entry for entry in found}
