"""Builds a study: every image is made beforehand and stored under a random name."""

import math
import os
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.lesions import pixel_spacing
from napari_scndb.data.reference import pick_reference
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.display.view import starting_window, window_of
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import abandoned_drafts, check_writable, write_atomically
from napari_scndb.physics.masks import MAX_SEED, check_seed
from napari_scndb.pipeline.cases import Case, OnNote, SeveralVolumes
from napari_scndb.pipeline.outside import open_outside
from napari_scndb.pipeline.run import Run
from napari_scndb.review import journal
from napari_scndb.study.blinded import IMAGES, STUDY_FILE, STUDY_FORMAT, WHITE
from napari_scndb.study.case_list import MaskedCase, find_counterparts
from napari_scndb.study.conditions import Condition
from napari_scndb.study.lesion_masks import DrawnLesion, read_lesions
from napari_scndb.study.lesions import LesionPlan
from napari_scndb.study.margins import Margins
from napari_scndb.study.questions import Question, check_questions

MAX_WASHOUT_DAYS = 365


@dataclass(frozen=True)
class Design:
    """Case ``i`` takes the seed ``seed + i`` under every condition, so its images share a mask.

    Attributes
    ----------
    washout
        The days between sittings, in each of which a case appears once. None for one sitting.
    n_repeats
        The trials that each reader gets a second time.
    """

    conditions: list[Condition]
    task: str
    questions: list[Question]
    most_slices: int | None = None
    seed: int = 0
    asks_for_marks: bool = False
    lesions: LesionPlan = field(default_factory=LesionPlan)
    asks_for_confidence: bool = False
    washout: float | None = None
    n_repeats: int = 0
    margins: Margins | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_questions(self.questions)
        if self.washout is not None and not 0 <= self.washout <= MAX_WASHOUT_DAYS:
            raise InputError(f"a washout lasts 0 to {MAX_WASHOUT_DAYS} days, not {self.washout:g}")
        if self.lesions.most and any(condition.folder for condition in self.conditions):
            raise InputError(
                "a reconstruction that was made elsewhere cannot show inserted lesions"
            )

    def fitted_to(self, cases: list[Case]) -> "Design":
        """Checked against these cases. Readers mark lesions wherever those are known."""
        has_lesions = bool(self.lesions.most) or any(isinstance(c, MaskedCase) for c in cases)
        asks_for_marks = self.asks_for_marks or self.asks_for_confidence or has_lesions
        if asks_for_marks and self.task != "score":
            raise InputError("readers mark lesions in one image at a time (use --task score)")
        n_trials = len(cases) * math.comb(len(self.conditions), 1 if self.task == "score" else 2)
        if not 0 <= self.n_repeats <= n_trials:
            raise InputError(f"0 to {n_trials} trials can be repeated, not {self.n_repeats}")
        if self.margins:
            sizes = [len(question.scale) for question in self.questions]
            ranges = [size - 1 for size in sizes if size > 2] if self.task == "score" else [1]
            names = [condition.name for condition in self.conditions]
            self.margins.check(names, ranges, has_lesions or (self.task == "score" and 2 in sizes))
        return replace(self, asks_for_marks=asks_for_marks)

    def public(self) -> dict[str, Any]:
        """What the readers' folder says of it."""
        # Release 0.3.0 would pass over these in silence, and reads any other study rightly.
        is_new = self.asks_for_confidence or self.washout is not None or self.n_repeats
        return {
            "format": STUDY_FORMAT if is_new else 2,
            "task": self.task,
            "questions": [asdict(question) for question in self.questions],
            "asks_for_marks": self.asks_for_marks,
            "asks_for_confidence": self.asks_for_confidence,
            "washout": self.washout,
            "repeats": self.n_repeats,
            "margins_sha256": self.margins and self.margins.sha256,
        }


def create_study(
    cases: list[Case],
    design: Design,
    folder: Path,
    key_path: Path,
    *,
    case_list: Path | None = None,
    on_case: Callable[[], object] = lambda: None,
    on_note: OnNote = lambda _: None,
    on_step: Callable[[], object] = lambda: None,
) -> None:
    """Write the readers' ``folder`` and the key, both or neither. Nothing is ever replaced.

    ``on_step`` is called after every slice. To cancel, it raises an exception.
    """
    design = design.fitted_to(cases)
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise InputError(f"{folder} exists and may hold answers; choose a new folder")
    check_writable(folder)
    check_writable(key_path)
    if _is_key_of_unfinished(key_path, folder):
        key_path.unlink()
    if key_path.exists():
        raise InputError(
            f"{key_path} exists and may unblind another study; move it, or choose another place "
            "(--key)"
        )
    if key_path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{key_path}: the key must lie outside the readers' folder")
    made = {c.name: find_counterparts(cases, c.folder) for c in design.conditions if c.folder}
    for case in cases:
        _check(case, design)
        on_step()
    counts = design.lesions.counts(len(cases), design.seed)
    public, secret = [], []
    try:
        with write_atomically(folder, overwrite=False) as draft:
            (draft / IMAGES).mkdir(parents=True)
            for number, case in enumerate(cases):
                seed = (design.seed + number) % (MAX_SEED + 1)
                shown = _ShownCase(case, design, seed, counts[number], on_note)
                for condition in design.conditions:
                    elsewhere = made[condition.name][number] if condition.folder else None
                    shown.add(condition, elsewhere, on_step)
                shown.write_images(draft / IMAGES)
                public.append(shown.public())
                secret.append(shown.secret)
                on_case()
            inserted = {"may_hold_lesions": any(case["lesions"] for case in secret)}
            journal.write_json(draft / STUDY_FILE, design.public() | inserted | {"cases": public})
            key = {
                "conditions": [condition.name for condition in design.conditions],
                "cases": secret,
                "case_list": case_list and str(case_list.resolve()),
                "margins": design.margins and asdict(design.margins),
            }
            journal.write_json(key_path, key, overwrite=False, private=True)
    except BaseException:
        ours = secret and next(iter(secret[0]["images"]))
        if ours and _first_image(key_path) == ours and not any(folder.glob(f"{IMAGES}/{ours}.npy")):
            key_path.unlink()
        raise


def _is_key_of_unfinished(key_path: Path, folder: Path) -> bool:
    """Whether its images lie in the draft of a killed attempt, which no reader ever saw."""
    name = _first_image(key_path)
    return bool(name) and any(
        file.stem == name for draft in abandoned_drafts(folder) for file in draft.rglob("*.npy")
    )


def _first_image(key_path: Path) -> str | None:
    """Names are random, so one tells a key's study from all others."""
    try:
        return next(iter(journal.read_json(key_path)["cases"][0]["images"]), None)
    except (InputError, LookupError, TypeError):
        return None


def _check(case: Case, design: Design) -> None:
    """What the headers show, so that the last case does not fail after hours of work."""
    try:
        volume, reference = case.open(lambda _: None)
    except SeveralVolumes as error:
        count = len(error.volumes)
        raise InputError(
            f"{case.path} holds {count} volumes; choose one in a list's 'volume' column"
        ) from error
    _drawn_lesions(case, volume)
    if volume.source != "undersampled":
        return
    start = f"{volume.label} is already undersampled"
    if design.lesions.most:
        raise InputError(f"{start}; lesions need a full scan")
    for condition in design.conditions:
        if condition.shows_reference and not reference:
            raise InputError(f"{start}, and has no reference to show")
        if condition.options.mask is not None and not condition.folder:
            raise InputError(f"{start}, so the condition '{condition.name}' can take no mask")


def _drawn_lesions(case: Case, volume: Volume) -> list[DrawnLesion]:
    mask = case.lesion_mask if isinstance(case, MaskedCase) else None
    return read_lesions(mask, volume) if mask else []


class _ShownCase:
    """One case's images. Only one condition's whole result is in memory at a time."""

    def __init__(
        self, case: Case, design: Design, seed: int, n_lesions: int, on_note: OnNote
    ) -> None:
        volume, self.reference = case.open(on_note)
        self.indices = spread_indices(volume.shape[0], design.most_slices or volume.shape[0])
        # Before any lesion is inserted, or a darker window would give a bright one away.
        clean = pick_reference(volume, self.reference)
        self.white = window_of((clean or volume).image[self.indices])[1]
        self.window = starting_window(volume, clean) if volume.dicom else (0, self.white)
        self.volume = volume = design.lesions.insert(volume, n_lesions, self.indices, seed)
        self.truth = pick_reference(volume, self.reference) if volume.lesions else clean
        drawn = _drawn_lesions(case, volume)
        parts = (lesion.voxels[np.isin(lesion.voxels[:, 0], self.indices)] for lesion in drawn)
        in_view = [DrawnLesion(voxels).stored() for voxels in parts if len(voxels)]
        self.seed, self.on_note = seed, on_note
        self.images: dict[str, NDArray[np.uint16]] = {}
        self.secret: dict[str, Any] = {
            "path": str(case.path),
            "volume": case.volume,
            "slices": self.indices,
            "lesions": volume.recorded_lesions,
            "drawn_lesions": in_view if isinstance(case, MaskedCase) else None,
            "pixel_spacing": pixel_spacing(volume),
            "images": {},
        }
        self._told: set[str] = set()
        self._tell(*volume.notes)
        if len(volume.lesions) < n_lesions:
            self._tell(f"only {len(volume.lesions)} of its {n_lesions} lesions found room")
        if drawn and volume.geometry.orientation is None:
            self._tell("it has no orientation, so its mask's rows and columns are taken on trust")
        if len(in_view) < len(drawn):
            self._tell(
                f"only {len(in_view)} of its mask's {len(drawn)} lesions are on shown slices"
            )

    def add(
        self, condition: Condition, made_elsewhere: Path | None, on_step: Callable[[], object]
    ) -> None:
        facts: dict[str, Any] = {}
        if not condition.shows_reference:
            run = self._start(condition, made_elsewhere)
            result = run.complete(lambda *_: on_step(), self.indices)
            self._tell(*result.warnings)
            pixels, metrics = result.image, result.metrics
            facts = asdict(result.settings) | {"true_acceleration": result.true_acceleration}
            facts |= asdict(metrics.reconstruction) if metrics else {}
        else:
            assert self.truth
            pixels = self.truth.image
        name, scaled = secrets.token_hex(8), np.rint(pixels[self.indices] * (WHITE / self.white))
        self.images[name] = scaled.clip(0, 2**16 - 1).astype(np.uint16, order="C")
        self.secret["images"][name] = {"condition": condition.name, "settings": facts}

    def write_images(self, folder: Path) -> None:
        """At once and in the order of their random names, so the file system keeps no hint."""
        for name in sorted(self.images):
            np.save(folder / f"{name}.npy", self.images[name])
            os.utime(folder / f"{name}.npy", (1e9, 1e9))

    def public(self) -> dict[str, Any]:
        geometry = self.volume.geometry
        return {
            "images": sorted(self.images),
            "spacing": geometry.spacing,
            "orientation": None if geometry.orientation is None else geometry.orientation.tolist(),
            "window": [limit * WHITE / self.white for limit in self.window],
        }

    def _start(self, condition: Condition, made_elsewhere: Path | None) -> Run:
        options = replace(condition.options, seed=self.seed)
        volume, reference = self.volume, self.reference
        if made_elsewhere:
            return open_outside(made_elsewhere, volume, options, reference, on_note=self.on_note)
        return Run(volume, options, reference)

    def _tell(self, *notes: str) -> None:
        for note in notes:
            if note not in self._told:
                self._told.add(note)
                self.on_note(f"{self.volume.label}: {note}")
