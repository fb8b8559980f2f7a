"""Joins a study's answers with its key."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.errors import InputError
from napari_scndb.physics.lesion import Lesion
from napari_scndb.review import journal
from napari_scndb.study.blinded import SAME, Response, Study, key_beside
from napari_scndb.study.lesions import lesion_at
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
    answers
        One per answer.
    marks, lesions
        One per mark, and one per inserted lesion that a reader could have found.
    searches
        One per image that a reader searched, with what the marks came to.
    """

    conditions: list[str]
    inputs: list[Path]
    answers: list[Row] = field(default_factory=list)
    marks: list[Row] = field(default_factory=list)
    lesions: list[Row] = field(default_factory=list)
    searches: list[Row] = field(default_factory=list)
    n_complete: dict[str, int] = field(default_factory=dict)
    """The trials that each reader has answered in full."""


def unblind(study: Study, key_path: Path, identify: bool) -> Unblinded:
    if not key_path.is_file():
        raise InputError(f"{key_path}: the key is not there; give its place with --key")
    key, responses = journal.read_json(key_path), study.responses()
    numbers = {name: n for n, case in enumerate(key.get("cases", ())) for name in case["images"]}
    if "conditions" not in key or any(n not in numbers for _, names in responses for n in names):
        raise InputError(f"{key_path} is not this study's key")
    found = Unblinded(key["conditions"], [key_path, Path(key["case_list"] or key_path)])
    trials = []
    for (reader, names), response in responses.items():
        number = numbers[names[0]]
        images = [key["cases"][number]["images"][name] for name in names]
        images.sort(key=lambda image: found.conditions.index(image["condition"]))
        trials.append(((number, reader, [i["condition"] for i in images]), images, response))
    for (number, reader, conditions), images, response in sorted(trials, key=lambda t: t[0]):
        case = key["cases"][number]
        start = {"case": f"case-{number + 1:03}"}
        if identify:
            start |= {"file": case["path"], "volume": case["volume"]}
        start["reader"] = reader
        is_complete = study.is_complete(response)
        found.n_complete[reader] = found.n_complete.get(reader, 0) + is_complete
        settings = _settings(images)
        for place, entry in sorted(response.answers.items()):
            found.answers.append(
                {
                    **start,
                    **_answer(entry, case["images"], conditions),
                    "question": study.questions[place].text,
                    "note": response.note,
                    "seconds": entry["seconds"],
                    "time": entry["time"],
                    **settings,
                }
            )
        if study.asks_for_marks and is_complete:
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

    lesions = [Lesion(**fields) for fields in case["lesions"] if fields["slice"] in case["slices"]]
    marks = [(case["slices"][shown], row, column) for shown, row, column in response.marks]
    hits = [lesion_at(mark, lesions, case["pixel_spacing"]) for mark in marks]
    found.marks += [
        {**start, **place(*mark), "lesion": None if hit is None else hit + 1}
        for mark, hit in zip(marks, hits, strict=True)
    ]
    found.lesions += [
        {
            **start,
            "lesion": number + 1,
            **place(lesion.slice, lesion.row, lesion.column),
            "diameter": lesion.diameter,
            "contrast": lesion.contrast,
            "found": int(number in hits),
        }
        for number, lesion in enumerate(lesions)
    ]
    counts = {"lesions": len(lesions), "found": len(set(hits) - {None})}
    found.searches.append({**start, **counts, "other_marks": hits.count(None)})
