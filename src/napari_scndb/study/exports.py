"""An unblinded study as CSV files."""

from pathlib import Path

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output
from napari_scndb.io.tables import write_table
from napari_scndb.study import statistics
from napari_scndb.study.blinded import Study
from napari_scndb.study.statistics import Row
from napari_scndb.study.unblind import Unblinded

LESIONS_FOUND = "Share of lesions found"
# Programs read these files even where they have no rows.
_EMPTY_COLUMNS = {
    "tests": (
        *("condition_1", "condition_2", "cases", "mean_difference", "ci_low", "ci_high"),
        *("cases_favouring_1", "cases_favouring_2", "p", "p_holm", "question"),
    ),
    "agreement": (
        *("reader_1", "reader_2", "trials", "identical_share", "quadratic_kappa"),
        *("ci_low", "ci_high", "question"),
    ),
}


def tables_of(study: Study, found: Unblinded) -> dict[str, list[Row]]:
    """By the word that ends each file's name."""
    if not found.answers:
        raise InputError(f"{study.folder}: no reader has answered yet")
    tables: dict[str, list[Row]] = {"": found.answers, "tests": [], "agreement": []}
    conditions, task = found.conditions, study.task

    def add(name: str, question: str, rows: list[Row]) -> None:
        tables.setdefault(name, []).extend(row | {"question": question} for row in rows)

    by_question = statistics.grouped(found.answers, "question")
    for question in study.questions:
        rows, highest = by_question[question.text], len(question.scale)
        widest = highest - 1 if task == "score" else 1
        add("tests", question.text, statistics.paired_tests(rows, conditions, task, widest))
        add("agreement", question.text, statistics.agreement(rows, task))
        if task == "score":
            add("scores", question.text, statistics.mean_scores(rows, conditions, highest))
    if study.asks_for_marks:
        tables["marks"] = found.marks
    if study.asks_for_marks and study.may_hold_lesions:
        tables["lesions"] = found.lesions
        tables["sensitivity"] = statistics.sensitivity(found.searches, conditions)
        fractions = [
            r | {"score": r["found"] / r["lesions"]} for r in found.searches if r["lesions"]
        ]
        add("tests", LESIONS_FOUND, statistics.paired_tests(fractions, conditions, task, 1))
    return tables


def write_tables(
    tables: dict[str, list[Row]], output: Path, inputs: list[Path], overwrite: bool
) -> list[Path]:
    """The answers go to ``output``, and the others beside it."""
    if output.suffix.lower() != ".csv":
        raise InputError(f"{output}: the output must be a .csv file")
    paths = {name: output.with_stem(f"{output.stem}_{name}") if name else output for name in tables}
    for path in paths.values():
        check_output(path, inputs, overwrite)
    for name, rows in tables.items():
        columns = list(rows[0]) if rows else _EMPTY_COLUMNS.get(name, ("condition",))
        write_table(paths[name], columns, rows, overwrite=overwrite)
    return list(paths.values())
