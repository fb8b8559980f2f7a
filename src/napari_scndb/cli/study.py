"""The ``scndb study`` commands."""

from pathlib import Path
from typing import Annotated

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
    lesion_masks: Annotated[
        Path | None, Option(help="A folder with each case's real lesions, under the case's name.")
    ] = None,
    confidence: Annotated[
        bool, Option("--confidence", help="Readers mark lesions, each with a confidence of 1 to 5.")
    ] = False,
    washout: Annotated[
        float | None, Option(help="Days between sittings, in each of which a case appears once.")
    ] = None,
    repeats: Annotated[
        int, Option(help="Trials that come a second time, for intra-reader agreement.")
    ] = 0,
    margin: Annotated[
        float | None, Option(help="The non-inferiority margin, in points of a scale.")
    ] = None,
    proportion_margin: Annotated[
        float | None, Option(help="The same for yes/no questions and lesions found, such as 0.1.")
    ] = None,
    standard: Annotated[
        str | None, Option(help="The condition that the margins apply against. Default: the first.")
    ] = None,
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
    from napari_scndb.study.margins import Margins
    from napari_scndb.study.questions import parse_questions

    if (lesion_size or lesion_contrast) and not lesions:
        raise InputError("--lesion-size and --lesion-contrast go with --lesions")
    if standard and margin is None and proportion_margin is None:
        raise InputError("--standard goes with --margin or --proportion-margin")
    plan = LesionPlan(
        lesions,
        numbers(lesion_size, "--lesion-size") or LesionPlan.diameters,
        numbers(lesion_contrast, "--lesion-contrast") or LesionPlan.contrasts,
    )
    questions, listed = parse_questions(question or [], task), read_cases(cases, warn, lesion_masks)
    conditions = parse_conditions(list(condition or DEFAULT_CONDITIONS), device)
    design = Design(
        conditions,
        task,
        questions,
        most_slices=slices,
        seed=seed,
        asks_for_marks=mark,
        lesions=plan,
        asks_for_confidence=confidence,
        washout=washout,
        n_repeats=repeats,
        margins=Margins.given(standard or conditions[0].name, margin, proportion_margin),
    )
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
    """Unblind the answers into tables, and a report with statistics, plots and methods."""
    from napari_scndb.study.blinded import Study
    from napari_scndb.study.exports import export_study
    from napari_scndb.study.wording import summary_lines

    analysis, paths = export_study(
        Study(study), output, key, identify=identify, overwrite=overwrite
    )
    for caution in analysis.cautions():
        warn(caution)
    print(*summary_lines(analysis), sep="\n")
    print("wrote", ", ".join(map(str, paths)))
