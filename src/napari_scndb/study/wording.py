"""A study's results and methods in words."""

from collections.abc import Iterator

from napari_scndb import __version__
from napari_scndb.study.analysis import Analysis
from napari_scndb.study.endpoints import LESIONS_FOUND, Endpoint
from napari_scndb.study.margins import Margins
from napari_scndb.study.statistics import Row


def estimate_text(row: Row, column: str = "mean", style: str = ".2f") -> str:
    """With its interval, if it has one."""
    if row[column] is None:
        return "undefined"
    if row["ci_low"] is None:
        return format(row[column], style)
    return f"{row[column]:{style}} (95% CI {row['ci_low']:{style}} to {row['ci_high']:{style}})"


def median_text(row: Row) -> str:
    return "{median:g} ({lower_quartile:g} to {upper_quartile:g})".format(**row)


def p_text(p: float | None) -> str:
    return "–" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"


def summary_lines(analysis: Analysis) -> Iterator[str]:
    """The main results. Their intervals treat readers and cases as random."""
    for endpoint in analysis.endpoints:
        yield endpoint.title
        yield from (f"  {line}" for line in _results(analysis, endpoint))


def _results(analysis: Analysis, endpoint: Endpoint) -> Iterator[str]:
    others = {row["condition"]: row for row in analysis.tables.get("sensitivity", ())}
    for row in analysis.rows("summary", endpoint):
        name, estimate = row["condition"], estimate_text(row)
        if endpoint.title == LESIONS_FOUND:
            yield (
                f"{name}: found {row['count']} of {row['readings']}, sensitivity {estimate}; "
                f"{others[name]['other_marks_per_image']:.2f} other marks per image"
            )
        elif endpoint.kind == "proportion":
            counted = f"{row['answer']} in {row['count']} of {row['readings']}"
            yield f"{name}: {counted}, {estimate_text(row, style='.0%')}"
        elif endpoint.kind == "score":
            yield f"{name}: median {median_text(row)}, mean score {estimate}"
    for row in analysis.rows("differences", endpoint):
        test = "" if row["p"] is None else ", p = {p:.3g}, {p_holm:.3g} after Holm's correction"
        start = "{condition_1} − {condition_2}: {0} over {cases} cases"
        yield (start + test).format(estimate_text(row, style="+.2f"), **row)
    for row in analysis.rows("noninferiority", endpoint):
        verdict = (
            row["verdict"]
            if row["verdict"] == "non-inferior"
            else f"non-inferiority {row['verdict']}"
        )
        caution = f" ({row['caution']})" if row["caution"] else ""
        yield (
            "{condition} against {standard}, margin {margin:g}: ".format(**row) + verdict + caution
        )
    for row in analysis.rows("agreement", endpoint):
        kappa = estimate_text(row, "quadratic_kappa")
        yield f"{row['reader_1']} and {row['reader_2']}: weighted kappa {kappa}"
    for row in analysis.rows("intra_reader", endpoint):
        yield f"{row['reader']}, read twice: weighted kappa {estimate_text(row, 'quadratic_kappa')}"


def methods_paragraph(analysis: Analysis) -> str:
    return " ".join([*_design(analysis), *_statistics(analysis)])


def _counted(count: float, noun: str) -> str:
    return f"{count:g} {noun}" if count == 1 else f"{count:g} {noun}s"


def _design(analysis: Analysis) -> Iterator[str]:
    study, found = analysis.study, analysis.found
    readers = _counted(analysis.n_readers, "reader")
    cases = _counted(len({row["case"] for row in found.answers}), "case")
    yield (
        f"{readers}, blinded to the condition, read {cases} under {len(found.conditions)} "
        f"conditions ({'; '.join(found.conditions)}) in napari-scndb {__version__}."
    )
    shown = "one at a time" if study.task == "score" else "in pairs, on random sides"
    yield f"Images were shown {shown}, in a random order that differed by reader."
    if study.washout is not None:
        sittings = _counted(len(study.sittings("")), "sitting")
        washout = f", at least {_counted(study.washout, 'day')} apart" if study.washout else ""
        yield f"There were {sittings}{washout}, and a case appeared at most once in each."
    else:
        yield "There was no washout between the showings of a case."
    if study.n_repeats:
        yield (
            f"Each reader read {_counted(study.n_repeats, 'trial')} a second time; these readings "
            "served only for intra-reader agreement."
        )
    if study.asks_for_marks:
        sure = ", each with a confidence from 1 to 5" if study.asks_for_confidence else ""
        yield f"Readers marked the lesions that they saw{sure}."
    if origins := {row["origin"] for row in found.lesions}:
        truths = {
            "inserted": "synthetic lesions, inserted before undersampling",
            "mask": "the investigators' lesion masks",
        }
        yield (
            f"The reference standard was {' and '.join(truths[name] for name in sorted(origins))}. "
            "A mark found a lesion if it lay within 2 pixels of it on the same slice."
        )


def _statistics(analysis: Analysis) -> Iterator[str]:
    kinds = {endpoint.kind for endpoint in analysis.endpoints}
    if "score" in kinds:
        yield "Ordinal scores are given as distributions, medians with quartiles, and means."
    if "difference" in kinds:
        yield "A preference counted as +1, 0 or −1."
    if analysis.n_readers == 1:
        yield (
            "With one reader, the 95% confidence intervals and the tests of paired differences "
            "treat only the cases as random. They use Student's t."
        )
    else:
        yield (
            "Means were averaged over the readers. Their 95% confidence intervals, and the tests "
            "of paired differences, treat both readers and cases as random. They use the variance "
            "of the Obuchowski–Rockette model and Student's t, whose degrees of freedom are the "
            "harmonic mean of the readers' and the cases', weighted by their parts of the variance."
        )
    yield (
        "Proportions, and differences that never exceeded one point, have Wilson's and Tango's "
        "score intervals at the effective sample size. Holm's correction was applied within each "
        "endpoint."
    )
    if margins := analysis.found.margins:
        yield _margins(margins)
    if analysis.tables["agreement"] or analysis.study.n_repeats:
        yield "Agreement is Cohen's kappa with quadratic weights, bootstrapped over the cases."


def _margins(margins: Margins) -> str:
    sizes = [f"{margins.points:g} points"] if margins.points else []
    if margins.proportion:
        sizes.append(f"{100 * margins.proportion:g} percentage points for proportions")
    return (
        f"Non-inferiority to {margins.standard} was tested one-sided at 2.5%, against a margin of "
        f"{' and '.join(sizes)} that was fixed when the study was created."
    )
