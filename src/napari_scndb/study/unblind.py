"""Joins a study's answers with its key."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.errors import InputError
from napari_scndb.physics.lesion import Lesion
from napari_scndb.review import journal
from napari_scndb.study.blinded import REPEAT, SAME, Response, Study, key_beside
from napari_scndb.study.lesion_masks import DrawnLesion
from napari_scndb.study.lesions import lesion_at
from napari_scndb.study.margins import Margins
from napari_scndb.study.statistics import Row

_SETTINGS = (
    *("source", "mask", "true_acceleration", "simulation", "seed", "method"),
    *("guide", "steps", "samples", "model_sha256", *SCORE_NAMES),
)


def find_key(study: Study) -> Path:
    """Releases up to 0.2.0 put the key into the study's folder."""
    inside = study.folder / "key.json"
    return inside if inside.is_file() else key_beside(study.folder)


@dataclass
class Unblinded:
    """Rows by case, reader and condition. Marks count once their trial is answered in full.

    Attributes
    ----------
    answers, repeats
        One per answer. Those to a trial that came a second time serve only a reader's agreement
        with themselves.
    marks, lesions
        One per mark, and one per known lesion that a reader could have found.
    searches
        One per image that a reader searched, with what the marks came to.
    """

    conditions: list[str]
    inputs: list[Path]
    margins: Margins | None = None
    has_lesions: bool = False
    """Whether any were inserted, or masks say where the real ones are."""
    answers: list[Row] = field(default_factory=list)
    repeats: list[Row] = field(default_factory=list)
    marks: list[Row] = field(default_factory=list)
    lesions: list[Row] = field(default_factory=list)
    searches: list[Row] = field(default_factory=list)
    n_complete: dict[str, int] = field(default_factory=dict)
    """The trials that each reader has answered in full."""


def unblind(study: Study, key_path: Path, identify: bool) -> Unblinded:
    if not key_path.is_file():
        raise InputError(f"{key_path}: the key is not there; give its place (--key)")
    key, responses = journal.read_json(key_path), study.responses()
    numbers = {name: n for n, case in enumerate(key.get("cases", ())) for name in case["images"]}
    if "conditions" not in key or any(names[0] not in numbers for _, names in responses):
        raise InputError(f"{key_path} is not this study's key")
    margins = Margins(**key["margins"]) if key.get("margins") else None
    if (margins and margins.sha256) != study.margins_sha256:
        raise InputError(f"{key_path}: its margins are not those that the study was created with")
    has_masks = any(case.get("drawn_lesions") is not None for case in key["cases"])
    inputs = [key_path, Path(key["case_list"] or key_path)]
    found = Unblinded(key["conditions"], inputs, margins, study.may_hold_lesions or has_masks)
    sittings = {
        (reader, trial.key): number
        for reader in {reader for reader, _ in responses}
        for number, trials in enumerate(study.sittings(reader), 1)
        for trial in trials
    }
    trials = []
    for reader, names in responses:
        number = numbers[names[0]]
        images = [key["cases"][number]["images"][name] for name in names if name != REPEAT]
        images.sort(key=lambda image: found.conditions.index(image["condition"]))
        trials.append((number, reader, [image["condition"] for image in images], names, images))
    for number, reader, conditions, names, images in sorted(trials, key=lambda trial: trial[:4]):
        case, response, is_repeat = key["cases"][number], responses[reader, names], REPEAT in names
        start = {"case": f"case-{number + 1:03}"}
        if identify:
            start |= {"file": case["path"], "volume": case["volume"]}
        start["reader"] = reader
        is_complete = study.is_complete(response)
        found.n_complete[reader] = found.n_complete.get(reader, 0) + is_complete
        settings = _settings(images)
        for place, entry in sorted(response.answers.items()):
            (found.repeats if is_repeat else found.answers).append(
                {
                    **start,
                    **_answer(entry, case["images"], conditions),
                    "question": study.questions[place].text,
                    "note": response.note,
                    "seconds": entry["seconds"],
                    "time": entry["time"],
                    **settings,
                    "sitting": sittings[reader, names],
                    **_viewed(entry, len(case["slices"])),
                }
            )
        if study.asks_for_marks and is_complete and not is_repeat:
            _add_marks(found, start | {"condition": conditions[0]}, case, response)
    return found


def _answer(entry: dict[str, Any], images: dict[str, Row], conditions: list[str]) -> Row:
    if len(conditions) == 1:
        return {"condition": conditions[0], "score": entry["answer"]}
    is_same = entry["answer"] == SAME
    preferred = SAME if is_same else images[entry["answer"]]["condition"]
    return {
        "condition_1": conditions[0],
        "condition_2": conditions[1],
        "shown_as_a": images[entry["images"][0]]["condition"],
        "preferred": preferred,
        "preference": 0 if is_same else 1 if preferred == conditions[0] else -1,
    }


def _viewed(entry: dict[str, Any], n_slices: int) -> Row:
    """Releases up to 0.3.0 did not record it."""
    if (viewed := entry.get("viewed")) is None:
        return {"slices_viewed": None, "fraction_viewed": None}
    numbers = " ".join(str(index + 1) for index in viewed)
    return {"slices_viewed": numbers, "fraction_viewed": len(viewed) / n_slices}


def _settings(images: list[Row]) -> Row:
    sides = ["_1", "_2"] if images[1:] else [""]
    return {
        name + side: image["settings"].get(name)
        for side, image in zip(sides, images, strict=True)
        for name in _SETTINGS
    }


def _add_marks(found: Unblinded, start: Row, case: dict[str, Any], response: Response) -> None:
    def place(index: int, row: int, column: int) -> Row:
        shown = case["slices"].index(index) + 1
        return {"slice": index, "shown_as_slice": shown, "row": row, "column": column}

    def facts(lesion: Lesion | DrawnLesion) -> Row:
        if isinstance(lesion, DrawnLesion):
            index, row, column, diameter = lesion.widest(spacing)
            return {**place(index, row, column), "diameter": diameter, "contrast": None}
        center = lesion.slice, lesion.row, lesion.column
        return {**place(*center), "diameter": lesion.diameter, "contrast": lesion.contrast}

    spacing = case["pixel_spacing"]
    lesions: list[Lesion | DrawnLesion] = [
        *(Lesion(**fields) for fields in case["lesions"] if fields["slice"] in case["slices"]),
        *map(DrawnLesion.from_stored, case.get("drawn_lesions") or ()),
    ]
    marks = [(case["slices"][shown], row, column) for shown, row, column in response.marks]
    hits = [lesion_at(mark, lesions, spacing) for mark in marks]
    confidences = [response.confidences.get(mark) for mark in response.marks]
    found.marks += [
        {**start, **place(*mark), "lesion": None if hit is None else hit + 1, "confidence": sure}
        for mark, hit, sure in zip(marks, hits, confidences, strict=True)
    ]
    for number, lesion in enumerate(lesions):
        own = [sure for hit, sure in zip(hits, confidences, strict=True) if hit == number and sure]
        found.lesions.append(
            {
                **start,
                "lesion": number + 1,
                **facts(lesion),
                "found": int(number in hits),
                "confidence": max(own, default=None),
                "origin": "mask" if isinstance(lesion, DrawnLesion) else "inserted",
            }
        )
    counts = {"lesions": len(lesions), "found": len(set(hits) - {None})}
    found.searches.append({**start, **counts, "other_marks": hits.count(None)})
