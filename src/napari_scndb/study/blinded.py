"""A blinded study as its readers see it. Nothing here opens the key."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.geometry import Geometry
from napari_scndb.errors import InputError
from napari_scndb.io.reading import reading
from napari_scndb.review import journal
from napari_scndb.study.questions import Question

STUDY_FILE, STUDY_FORMAT = "study.json", 3
IMAGES, ANSWERS = "images", "answers"
# Every image is stored as whole numbers with this white. A reference's original whole numbers
# would otherwise stand out from a reconstruction's fractions in the status bar.
WHITE = 1000
SAME, REPEAT = "same", "repeat"
CONFIDENCE = Question(
    "How sure are you of this mark?", ("very unsure", "unsure", "possible", "probable", "certain")
)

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
    window: tuple[float, float] = (0, WHITE)
    is_repeat: bool = False
    """Whether the reader has had these images before. They are not told."""

    @cached_property
    def key(self) -> tuple[str, ...]:
        return _key(self.images, self.is_repeat)


def _key(images: Sequence[str], is_repeat: bool) -> tuple[str, ...]:
    return (*sorted(images), REPEAT) if is_repeat else tuple(sorted(images))


@dataclass
class Response:
    """All that one reader has said about one trial."""

    answers: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By question, the last entry with an ``answer``."""
    marks: list[Mark] = field(default_factory=list)
    confidences: dict[Mark, int] = field(default_factory=dict)
    note: str = ""
    viewed: set[int] = field(default_factory=set)
    """The slices that have been on the reader's screen."""

    def apply(self, entry: dict[str, Any]) -> None:
        self.note = entry.get("note", self.note)
        if "answer" in entry:
            self.answers[entry.get("question", 0)] = entry
        if "marks" in entry:
            self.marks = [(index, row, column) for index, row, column in entry["marks"]]
            self.confidences = {m: c for m, c in self.confidences.items() if m in self.marks}
        if "confidence" in entry:
            self.confidences[tuple(entry["mark"])] = entry["confidence"]
        self.viewed.update(entry.get("viewed", ()))


@dataclass(frozen=True)
class Standing:
    """How far one reader has come.

    Attributes
    ----------
    sitting
        The first with an unanswered trial, from 0; or else the last.
    opens
        When its washout ends, if that is still to come.
    """

    n_answered: int
    sitting: int
    opens: datetime | None = None


class Study:
    """
    Attributes
    ----------
    asks_for_marks, asks_for_confidence
        Whether readers mark lesions, and say how sure they are of each.
    washout
        The days between two sittings, or None if the study is read in one.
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
        self.asks_for_confidence: bool = content.get("asks_for_confidence", False)
        self.washout: float | None = content.get("washout")
        self.n_repeats: int = content.get("repeats", 0)
        self.margins_sha256: str | None = content.get("margins_sha256")
        self._cases: list[dict[str, Any]] = content["cases"]
        self._images_per_trial = 1 if self.task == "score" else 2

    @property
    def n_trials(self) -> int:
        by_case = (math.comb(len(case["images"]), self._images_per_trial) for case in self._cases)
        return sum(by_case) + self.n_repeats

    def trials(self, reader: str) -> list[Trial]:
        """Each reader has their own fixed order and sides. Image names are random, so both are."""
        return list(chain(*self.sittings(reader)))

    def sittings(self, reader: str) -> list[list[Trial]]:
        """Every case comes once before any comes again, which keeps a case's versions apart.

        With a washout each such round is a sitting. The same repeats come last for every reader.
        """
        rounds, n_repeats = self._rounds(reader), self.n_repeats
        for firsts in self._rounds(None) if n_repeats else ():
            if again := [_repeat_of(trial, reader) for trial in firsts[:n_repeats]]:
                rounds.append(sorted(again, key=lambda trial: _rank(reader, trial.key)))
            n_repeats -= len(again)
        return rounds if self.washout is not None else [list(chain(*rounds))]

    def standing(self, reader: str) -> Standing:
        own = {key: said for (name, key), said in self.responses().items() if name == reader}
        done = {key for key, said in own.items() if self.is_complete(said)}
        sittings = [[trial.key for trial in trials] for trials in self.sittings(reader)]
        unfinished = (place for place, keys in enumerate(sittings) if not done.issuperset(keys))
        place = next(unfinished, len(sittings) - 1)
        if not (place and self.washout) or own.keys() & sittings[place]:
            return Standing(len(done), place)
        ended = max(e["time"] for key in sittings[place - 1] for e in own[key].answers.values())
        opens = datetime.fromisoformat(ended) + timedelta(days=self.washout)
        return Standing(len(done), place, opens if opens > datetime.now(UTC) else None)

    def _rounds(self, reader: str | None) -> list[list[Trial]]:
        rounds: dict[int, list[Trial]] = {}
        for case in self._cases:
            spacing, orientation = case["spacing"], case["orientation"]
            geometry = Geometry(spacing and tuple(spacing), orientation and np.array(orientation))
            black, white = case.get("window", (0, WHITE))
            groups = combinations(sorted(case["images"]), self._images_per_trial)
            for place, group in enumerate(sorted(groups, key=lambda group: _rank(reader, group))):
                sides = sorted(group, key=lambda name: _rank(reader, group, name))
                rounds.setdefault(place, []).append(Trial(tuple(sides), geometry, (black, white)))
        return [
            sorted(trials, key=lambda trial: _rank(reader, trial.key, "order"))
            for trials in rounds.values()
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
        """Save a change, as :meth:`Response.apply` takes it. An ``answer`` has its ``seconds``."""
        choices = self.choices(trial, change.get("question", 0))
        if "answer" in change and change["answer"] not in choices:
            raise InputError(f"{change['answer']} is no answer in this study")
        with suppress(OSError):  # it exists, or the next line says why it cannot
            (self.folder / ANSWERS).mkdir()
            shutil.copymode(self.folder, self.folder / ANSWERS)  # the other readers write there too
        if trial.is_repeat:
            change[REPEAT] = True
        journal.append(self.folder / ANSWERS, reader, images=trial.images, **change)

    def responses(self) -> dict[tuple[str, tuple[str, ...]], Response]:
        """By reader and :attr:`Trial.key`."""
        found: dict[tuple[str, tuple[str, ...]], Response] = {}
        for entry in journal.entries(self.folder / ANSWERS):
            key = entry["reader"], _key(entry["images"], entry.get(REPEAT, False))
            found.setdefault(key, Response()).apply(entry)
        return found

    def is_complete(self, response: Response) -> bool:
        return len(response.answers) == len(self.questions)


def _rank(reader: str | None, *names: object) -> bytes:
    return hashlib.sha256(repr((reader, names)).encode()).digest()


def _repeat_of(trial: Trial, reader: str) -> Trial:
    sides = sorted(trial.images, key=lambda name: _rank(reader, name, REPEAT))
    return replace(trial, images=tuple(sides), is_repeat=True)
