"""A blinded study as its readers see it. Nothing here opens the key."""

import hashlib
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.geometry import Geometry
from napari_scndb.errors import InputError
from napari_scndb.io.reading import reading
from napari_scndb.review import journal
from napari_scndb.study.questions import Question

STUDY_FILE, STUDY_FORMAT = "study.json", 2
IMAGES, ANSWERS = "images", "answers"
# Every image is stored as whole numbers with this white. A reference's original whole numbers
# would otherwise stand out from a reconstruction's fractions in the status bar.
WHITE = 1000
SAME = "same"

Mark = tuple[int, int, int]
"""A slice of the study's image, a row and a column, each from 0."""


def key_beside(folder: Path) -> Path:
    """Where a study's key goes by default, outside the folder that readers get."""
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    return folder.with_name(f"{folder.name}.key.json")


@dataclass(frozen=True, eq=False)
class Trial:
    """One image to score, or two to choose between, as shown from left to right."""

    images: tuple[str, ...]
    geometry: Geometry

    @cached_property
    def key(self) -> tuple[str, ...]:
        return tuple(sorted(self.images))


@dataclass
class Response:
    """All that one reader has said about one trial."""

    answers: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By question, the last entry with an ``answer``."""
    marks: list[Mark] = field(default_factory=list)
    note: str = ""

    def apply(self, entry: dict[str, Any]) -> None:
        self.note = entry.get("note", self.note)
        if "answer" in entry:
            self.answers[entry.get("question", 0)] = entry
        if "marks" in entry:
            self.marks = [(index, row, column) for index, row, column in entry["marks"]]


class Study:
    """
    Attributes
    ----------
    asks_for_marks
        Whether readers mark lesions.
    may_hold_lesions
        Whether some cases have made-up lesions. It does not tell which.
    """

    def __init__(self, folder: Path) -> None:
        if not (folder / STUDY_FILE).is_file():
            raise InputError(f"{folder}: not a study; it has no {STUDY_FILE}")
        self.folder = folder
        content = journal.read_json(folder / STUDY_FILE, STUDY_FORMAT)
        self.task: str = content["task"]
        self.questions = (
            [Question(content["question"])]
            if content["format"] == 1
            else [Question(item["text"], tuple(item["scale"])) for item in content["questions"]]
        )
        self.asks_for_marks: bool = content.get("asks_for_marks", False)
        self.may_hold_lesions: bool = content.get("may_hold_lesions", False)
        self._cases: list[dict[str, Any]] = content["cases"]
        self._images_per_trial = 1 if self.task == "score" else 2

    @property
    def n_trials(self) -> int:
        return sum(math.comb(len(case["images"]), self._images_per_trial) for case in self._cases)

    def trials(self, reader: str) -> list[Trial]:
        """Each reader has their own fixed order and sides. Image names are random, so both are."""

        def rank(*names: object) -> bytes:
            return hashlib.sha256(repr((reader, names)).encode()).digest()

        rounds: dict[int, list[Trial]] = {}
        for case in self._cases:
            spacing, orientation = case["spacing"], case["orientation"]
            geometry = Geometry(spacing and tuple(spacing), orientation and np.array(orientation))
            groups = combinations(sorted(case["images"]), self._images_per_trial)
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

    def choices(self, trial: Trial, question: int) -> list[int | str]:
        """The possible answers: scores, or the images' names and ``SAME``."""
        if self.task == "score":
            return list(range(1, len(self.questions[question].scale) + 1))
        return [*trial.images, SAME]

    def record(self, reader: str, trial: Trial, **change: Any) -> None:
        """Save a ``note``, all ``marks``, or an ``answer`` with ``seconds`` and ``question``."""
        choices = self.choices(trial, change.get("question", 0))
        if "answer" in change and change["answer"] not in choices:
            raise InputError(f"{change['answer']} is no answer in this study")
        with suppress(OSError):  # it exists, or the next line says why it cannot
            (self.folder / ANSWERS).mkdir()
            shutil.copymode(self.folder, self.folder / ANSWERS)  # the other readers write there too
        journal.append(self.folder / ANSWERS, reader, images=trial.images, **change)

    def responses(self) -> dict[tuple[str, tuple[str, ...]], Response]:
        """By reader and :attr:`Trial.key`."""
        found: dict[tuple[str, tuple[str, ...]], Response] = {}
        for entry in journal.entries(self.folder / ANSWERS):
            key = entry["reader"], tuple(sorted(entry["images"]))
            found.setdefault(key, Response()).apply(entry)
        return found

    def is_complete(self, response: Response) -> bool:
        return len(response.answers) == len(self.questions)
