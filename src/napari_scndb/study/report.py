"""An unblinded study as one web page that needs no other file. It names no case."""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader

from napari_scndb.data.record import RESEARCH_NOTICE
from napari_scndb.study import plots
from napari_scndb.study.analysis import Analysis
from napari_scndb.study.endpoints import LESIONS_FOUND, Endpoint
from napari_scndb.study.statistics import Row, grouped
from napari_scndb.study.wording import estimate_text, median_text, methods_paragraph, p_text

Cells = list[dict[str, Any]]
"""A table's rows, by the columns' titles."""
_UNITS = {"score": "points", "proportion": "proportion", "difference": "preference"}


def report_of(analysis: Analysis, on_step: Callable[[], object] = lambda: None) -> str:
    sections = []
    for endpoint in analysis.endpoints:
        if endpoint.readings:
            sections.append(_section(analysis, endpoint))
        on_step()
    templates = Environment(loader=PackageLoader("napari_scndb.study", "."), autoescape=True)
    return templates.get_template("report.html").render(
        notice=RESEARCH_NOTICE,
        cautions=list(analysis.cautions()),
        methods=methods_paragraph(analysis),
        conditions=_conditions(analysis),
        readers=[_reading(row, analysis.study.n_trials) for row in analysis.readers()],
        sections=sections,
        filled_columns=_filled_columns,
    )


def _filled_columns(rows: Cells) -> list[str]:
    return [title for title in rows[0] if any(row[title] for row in rows)]


def _section(analysis: Analysis, endpoint: Endpoint) -> dict[str, Any]:
    """Its parts are a heading, a table and perhaps a plot."""

    def rows(table: str) -> list[Row]:
        return analysis.rows(table, endpoint)

    is_lesions, label = endpoint.title == LESIONS_FOUND, f"Difference in {_UNITS[endpoint.kind]}"
    bars = plots.distribution_plot(endpoint, rows("distribution"))
    parts = [("By condition", [_summary(row, endpoint) for row in rows("summary")], bars)]
    if is_lesions:
        parts.append(("Marks on no known lesion", _other_marks(analysis), ""))
    if is_lesions and (curves := analysis.tables.get("confidence")):
        parts.append(("By confidence (FROC), readers pooled", [], plots.froc_plot(curves)))
    if pairs := rows("differences"):
        names = ["{condition_1} − {condition_2}".format(**row) for row in pairs]
        cells = [_difference(name, row, endpoint) for name, row in zip(names, pairs, strict=True)]
        plot = "" if rows("noninferiority") else plots.forest_plot(names, pairs, label)
        parts.append(("Differences", cells, plot))
    if tests := rows("noninferiority"):
        names = ["{condition} − {standard}".format(**row) for row in tests]
        cells = [_difference(name, row, endpoint) for name, row in zip(names, tests, strict=True)]
        parts.append(("Non-inferiority", cells, plots.forest_plot(names, tests, label)))
    parts.append(
        (
            "By reader",
            [{"Reader": row["reader"], **_summary(row, endpoint)} for row in rows("readers")],
            "",
        )
    )
    if agreements := [*rows("agreement"), *rows("intra_reader")]:
        parts.append(("Agreement", [*map(_agreement, agreements)], ""))
    return {"title": "Lesion detection" if is_lesions else endpoint.title, "parts": parts}


def _estimate(row: Row, style: str, column: str = "mean") -> str:
    text = estimate_text({"ci_low": None} | row, column, style)
    return text.replace("95% CI ", "").replace("-", "−")


def _summary(row: Row, endpoint: Endpoint) -> dict[str, Any]:
    cells, interval = {"Condition": row["condition"]}, " (95% CI)" if "ci_low" in row else ""
    if endpoint.kind == "proportion":
        cells[f"Readings: {row['answer']}"] = f"{row['count']} of {row['readings']}"
        cells[f"Proportion{interval}"] = _estimate(row, ".1%")
    else:
        cells |= {"Readings": row["readings"], "Median (quartiles)": median_text(row)}
        cells[f"Mean{interval}"] = _estimate(row, ".2f")
    return cells | {"Caution": row.get("caution")}


def _difference(name: str, row: Row, endpoint: Endpoint) -> dict[str, Any]:
    style = ".1%" if endpoint.kind == "proportion" else ".2f"
    return {
        "Comparison": name,
        "Readers": row["readers"],
        "Cases": row["cases"],
        "Difference (95% CI)": _estimate(row, f"+{style}"),
        "Margin": f"−{row['margin']:{style}}" if "margin" in row else None,
        "p, one-sided" if "margin" in row else "p": p_text(row["p"]),
        "p, after Holm": p_text(row["p_holm"]),
        "Verdict": row.get("verdict"),
        "Caution": row["caution"],
    }


def _agreement(row: Row) -> dict[str, Any]:
    who = "{reader}, read twice" if "reader" in row else "{reader_1} and {reader_2}"
    return {
        "Readers": who.format(**row),
        "Trials": row["trials"],
        "Identical": f"{row['identical_share']:.0%}",
        "Weighted kappa (95% CI)": _estimate(row, ".2f", "quadratic_kappa"),
    }


def _other_marks(analysis: Analysis) -> Cells:
    return [
        {
            "Condition": row["condition"],
            "Cases": row["cases"],
            "Per image": f"{row['other_marks_per_image']:.2f}",
        }
        for row in analysis.tables["sensitivity"]
    ]


def _reading(row: Row, n_trials: int) -> dict[str, Any]:
    return {
        "Reader": row["reader"],
        "Trials answered": f"{row['trials']} of {n_trials}",
        "Median seconds per trial": f"{row['seconds']:.1f}",
        "Slices viewed": None if row["viewed"] is None else f"{row['viewed']:.0%}",
        "Shortest washout, days": None if row["washout"] is None else f"{row['washout']:.1f}",
    }


def _conditions(analysis: Analysis) -> Cells:
    """What each one came to over the cases that were read."""
    sides = [""] if analysis.study.task == "score" else ["_1", "_2"]
    names = ("condition", "method", "source", "mask", "true_acceleration", "model_sha256")
    facts = [{n: row[n + side] for n in names} for row in analysis.found.answers for side in sides]
    by_condition, table = grouped(facts, "condition"), []
    sources = {
        "magnitude": "SIMULATED from images",
        "kspace": "raw data, masked",
        "undersampled": "accelerated on the scanner",
    }
    for name in filter(by_condition.get, analysis.found.conditions):
        seen = {n: sorted({row[n] for row in by_condition[name]} - {None}) for n in names}
        rates = seen["true_acceleration"]
        table.append(
            {
                "Condition": name,
                "Method": ", ".join(seen["method"]),
                "Data": ", ".join(sources[source] for source in seen["source"]) or "fully sampled",
                "Mask": ", ".join(seen["mask"]),
                "True acceleration": " to ".join(
                    dict.fromkeys(f"{r:.2f}" for r in rates[:1] + rates[-1:])
                ),
                "Model": ", ".join(sha256[:8] for sha256 in seen["model_sha256"]),
            }
        )
    return table
