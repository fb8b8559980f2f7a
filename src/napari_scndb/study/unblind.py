"""Joins a study's answers with its key."""

from pathlib import Path
from typing import Any

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output
from napari_scndb.io.tables import write_table
from napari_scndb.review import journal
from napari_scndb.study.blinded import KEY_FILE, SAME, Study
from napari_scndb.study.statistics import Row, agreement, paired_tests

_SETTINGS = (
    "source",
    "mask",
    "true_acceleration",
    "simulation",
    "seed",
    "guide",
    "steps",
    "samples",
    "model_sha256",
)
_AGREEMENT = ("reader_1", "reader_2", "trials", "identical_share", "quadratic_kappa")
_TESTS = (
    *("condition_1", "condition_2", "cases", "mean_difference"),
    *("cases_favouring_1", "cases_favouring_2", "p", "p_holm"),
)


def export_study(
    study: Study,
    output: Path,
    *,
    key_path: Path | None = None,
    identify: bool = False,
    overwrite: bool = False,
) -> dict[Path, list[Row]]:
    """Write the answers to ``output``, and the tests and the agreement beside it."""
    key_path = key_path or study.folder / KEY_FILE
    if not key_path.is_file():
        raise InputError(f"{key_path}: the key is not there; give its place with --key")
    if output.suffix.lower() != ".csv":
        raise InputError(f"{output}: the output must be a .csv file")
    key = journal.read_json(key_path)
    rows = _unblinded_rows(study, key, key_path, identify)
    if not rows:
        raise InputError(f"{study.folder}: no reader has answered yet")
    tables = {
        output: (tuple(rows[0]), rows),
        output.with_stem(f"{output.stem}_tests"): (
            _TESTS,
            paired_tests(rows, key["conditions"], study.task),
        ),
        output.with_stem(f"{output.stem}_agreement"): (_AGREEMENT, agreement(rows, study.task)),
    }
    for path in tables:
        check_output(path, [key_path, Path(key["case_list"] or key_path)], overwrite)
    for path, (columns, table) in tables.items():
        write_table(path, columns, table)
    return {path: table for path, (_, table) in tables.items()}


def _unblinded_rows(study: Study, key: dict[str, Any], key_path: Path, identify: bool) -> list[Row]:
    images: dict[str, Row] = {}
    for number, case in enumerate(key["cases"], start=1):
        names = {"case": f"case-{number:03}"}
        if identify:
            names |= {"file": case["path"], "volume": case["volume"]}
        images |= {name: {"names": names, **facts} for name, facts in case["images"].items()}
    rows = []
    for (reader, _), entry in study.answers().items():
        if not set(entry["images"]) <= images.keys():
            raise InputError(f"{key_path} is not this study's key")
        shown = [images[name] for name in entry["images"]]
        if study.task == "score":
            answer = {"condition": shown[0]["condition"], "score": entry["answer"]}
            settings = {name: shown[0]["settings"].get(name) for name in _SETTINGS}
        else:
            pair = sorted(shown, key=lambda image: key["conditions"].index(image["condition"]))
            preferred = None if entry["answer"] == SAME else images[entry["answer"]]
            answer = {
                "condition_1": pair[0]["condition"],
                "condition_2": pair[1]["condition"],
                "shown_as_a": shown[0]["condition"],
                "preferred": preferred["condition"] if preferred else SAME,
                "preference": (preferred is pair[0]) - (preferred is pair[1]),
            }
            settings = {
                f"{name}_{side}": image["settings"].get(name)
                for side, image in enumerate(pair, start=1)
                for name in _SETTINGS
            }
        details = {name: entry[name] for name in ("note", "seconds", "time")}
        rows.append({**shown[0]["names"], "reader": reader, **answer, **details, **settings})
    return sorted(rows, key=lambda row: [str(value) for value in row.values()])
