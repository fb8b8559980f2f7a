"""The ``scndb study`` commands."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from napari_scndb.cli.terminal import make_app, progress, require_extra, warn
from napari_scndb.errors import InputError

app = make_app("Create, read and unblind a blinded reading study.")

Folder = Annotated[Path, Argument(help="The study's folder.")]


@app.command()
def create(
    cases: Annotated[Path, Argument(help="A folder of cases, or a CSV list with a 'file' column.")],
    output: Annotated[Path, Option("--output", "-o", help="A new folder for the study.")],
    condition: Annotated[
        list[str] | None,
        Option(
            "--condition",
            "-c",
            help="reference, a method with settings as in scndb:acceleration=8,steps=2, or "
            "outside:folder=DIR. Repeat it. Default: reference, zero-filled and scndb at 4×.",
        ),
    ] = None,
    task: Annotated[str, Option(help="score (1 to 5) or ab (choose one of two).")] = "score",
    question: Annotated[
        list[str] | None,
        Option(
            help="What readers are asked, with a scale as in 'Noise?|severe|mild|none'. Repeat it."
        ),
    ] = None,
    mark: Annotated[bool, Option("--mark", help="Readers mark the lesions that they see.")] = False,
    lesions: Annotated[
        int, Option(help="Insert 0 to this many into each case, for readers to mark.")
    ] = 0,
    lesion_size: Annotated[
        str, Option(help="Diameters in mm, or pixels without spacing, as 3,6. Default: 4.")
    ] = "",
    lesion_contrast: Annotated[
        str, Option(help="Changes in signal, as fractions. Default: 0.5,-0.5.")
    ] = "",
    slices: Annotated[
        int | None, Option(min=1, help="Show at most this many per case, evenly spread.")
    ] = None,
    key: Annotated[
        Path | None, Option(help="Where the key goes. Default: OUTPUT.key.json, beside the study.")
    ] = None,
    seed: Annotated[int, Option(help="Case i takes this seed plus i.")] = 0,
    device: Annotated[str, Option(help="cuda, mps, cpu, or auto for the best.")] = "auto",
) -> None:
    """Reconstruct every case under every condition, and store the images under random names."""
    from napari_scndb.pipeline.grid import numbers
    from napari_scndb.study.blinded import Study, key_beside
    from napari_scndb.study.case_list import read_cases
    from napari_scndb.study.conditions import DEFAULT_CONDITIONS, parse_conditions
    from napari_scndb.study.create import Design, create_study
    from napari_scndb.study.lesions import LesionPlan
    from napari_scndb.study.questions import parse_questions

    if (lesion_size or lesion_contrast) and not lesions:
        raise InputError("--lesion-size and --lesion-contrast go with --lesions")
    plan = LesionPlan(
        lesions,
        numbers(lesion_size, "--lesion-size") or LesionPlan.diameters,
        numbers(lesion_contrast, "--lesion-contrast") or LesionPlan.contrasts,
    )
    questions, listed = parse_questions(question or [], task), read_cases(cases, warn)
    conditions = parse_conditions(list(condition or DEFAULT_CONDITIONS), device)
    design = Design(conditions, task, questions, slices, seed, mark or lesions > 0, plan)
    key = key or key_beside(output)
    with progress("cases", len(listed)) as advance:
        case_list = cases if cases.is_file() else None
        create_study(
            listed, design, output, key, case_list=case_list, on_case=advance, on_note=warn
        )
    n_trials = Study(output).n_trials
    print(f"cases: {len(listed)}, conditions: {len(conditions)}, trials per reader: {n_trials}")
    print(f"readers get {output}; keep {key}, which alone unblinds the study")


@app.command()
def read(
    study: Folder, reader: Annotated[str, Option(help="Your name; the same one resumes.")]
) -> None:
    """Open napari for one reader, at their first unanswered trial."""
    from napari_scndb.review.journal import reader_name
    from napari_scndb.study.blinded import Study

    opened, name = Study(study), reader_name(reader)
    require_extra("napari", "gui")
    from napari_scndb.gui.launch import launch_study

    launch_study(opened, name)


@app.command()
def export(
    study: Folder,
    output: Annotated[Path, Option("--output", "-o", help="A CSV file, with a row per answer.")],
    key: Annotated[Path | None, Option(help="The key, if it is not beside the study.")] = None,
    identify: Annotated[bool, Option("--identify", help="Add each case's path.")] = False,
    overwrite: Annotated[bool, Option("--overwrite")] = False,
) -> None:
    """Unblind the answers, with intervals, paired tests, sensitivity and readers' agreement."""
    from napari_scndb.study.blinded import Study
    from napari_scndb.study.exports import tables_of, write_tables
    from napari_scndb.study.unblind import find_key, unblind

    opened = Study(study)
    found = unblind(opened, key or find_key(opened), identify)
    tables = tables_of(opened, found)
    paths = write_tables(tables, output, found.inputs, overwrite)
    for name, count in found.n_complete.items():
        if count < opened.n_trials:
            warn(f"{name} has answered {count} of {opened.n_trials} trials")
    print(*_summary(tables), sep="\n")
    print("wrote", ", ".join(map(str, paths)))


_LINES = {
    "sensitivity": "{condition}: found {found} of {chances}, sensitivity {0}; "
    "{other_marks_per_image:.2f} other marks per image",
    "scores": "{condition}: mean score {0}",
    "tests": "{condition_1} − {condition_2}: {0} over {cases} cases, "
    "p = {p:.3g}, {p_holm:.3g} after Holm's correction",
    "agreement": "{reader_1} and {reader_2}: weighted kappa {0}",
}
_ESTIMATES = ("sensitivity", "mean_score", "mean_difference", "quadratic_kappa")


def _summary(tables: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    from napari_scndb.study.exports import LESIONS_FOUND

    by_question: dict[str, list[str]] = {}
    for (name, line), column in zip(_LINES.items(), _ESTIMATES, strict=True):
        style = "+.2f" if name == "tests" else ".2f"
        for row in tables.get(name, ()):
            estimate = "undefined" if row[column] is None else format(row[column], style)
            if row["ci_low"] is not None:
                estimate += f" (95% CI {row['ci_low']:{style}} to {row['ci_high']:{style}})"
            lines = by_question.setdefault(row.get("question", LESIONS_FOUND), [])
            lines.append(f"  {line.format(estimate, **row)}")
    for question, lines in by_question.items():
        yield from (question, *lines)
