"""An unblinded study as CSV files and a report."""

from collections.abc import Callable
from pathlib import Path

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output, write_atomically
from napari_scndb.io.tables import write_table
from napari_scndb.study.analysis import Analysis
from napari_scndb.study.blinded import Study
from napari_scndb.study.report import report_of
from napari_scndb.study.unblind import find_key, unblind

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


def export_study(
    study: Study,
    output: Path,
    key: Path | None = None,
    *,
    identify: bool = False,
    overwrite: bool = False,
    on_step: Callable[[], object] = lambda: None,
) -> tuple[Analysis, list[Path]]:
    """The answers go to ``output``, and the other tables and then the report beside it.

    ``on_step`` is called twice for each endpoint, before anything is written. To cancel, it raises
    an exception.
    """
    if output.suffix.lower() != ".csv":
        raise InputError(f"{output}: the output must be a .csv file")
    found = unblind(study, key or find_key(study), identify)
    analysis = Analysis(study, found, on_step)
    tables = analysis.tables
    paths = {name: output.with_stem(f"{output.stem}_{name}") if name else output for name in tables}
    report = output.with_name(f"{output.stem}_report.html")
    for path in (*paths.values(), report):
        check_output(path, found.inputs, overwrite)
    page = report_of(analysis, on_step)
    for name, rows in tables.items():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        columns = columns or list(_EMPTY_COLUMNS.get(name, ("condition",)))
        write_table(paths[name], columns, rows, overwrite=overwrite)
    with write_atomically(report, overwrite=overwrite) as draft:
        draft.write_text(page, "utf-8", "backslashreplace")
    return analysis, [*paths.values(), report]
