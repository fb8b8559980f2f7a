"""The ``scndb study`` commands."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_scndb.cli.terminal import make_app, progress, require_extra, warn
from napari_scndb.physics.masks import check_seed
from napari_scndb.review.journal import reader_name
from napari_scndb.study.blinded import KEY_FILE, Study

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
            help="reference or a method, with settings as in scndb:acceleration=8,steps=2. "
            "Repeat it. Default: reference, zero-filled and scndb at 4×.",
        ),
    ] = None,
    task: Annotated[str, Option(help="score (1 to 5) or ab (choose one of two).")] = "score",
    question: Annotated[str | None, Option(help="What readers are asked.")] = None,
    slices: Annotated[
        int | None, Option(min=1, help="Show at most this many per case, evenly spread.")
    ] = None,
    seed: Annotated[int, Option(help="Case i takes this seed plus i.")] = 0,
    device: Annotated[str, Option(help="cuda, mps, cpu, or auto for the best.")] = "auto",
) -> None:
    """Reconstruct every case under every condition, and store the images under random names."""
    from napari_scndb.study.conditions import DEFAULT_CONDITIONS, parse_condition
    from napari_scndb.study.create import create_study, read_cases

    check_seed(seed)
    listed = read_cases(cases, warn)
    conditions = [parse_condition(text, device) for text in condition or DEFAULT_CONDITIONS]
    with progress("cases", len(listed)) as advance:
        create_study(
            listed,
            conditions,
            output,
            task=task,
            question=question,
            most_slices=slices,
            seed=seed,
            case_list=cases if cases.is_file() else None,
            on_case=advance,
            on_note=warn,
        )
    n_trials = len(Study(output).trials("anyone"))
    print(f"cases: {len(listed)}, conditions: {len(conditions)}, trials per reader: {n_trials}")
    print(f"{output / KEY_FILE} unblinds the study: move it away before readers get the folder")


@app.command()
def read(
    study: Folder, reader: Annotated[str, Option(help="Your name; the same one resumes.")]
) -> None:
    """Open napari for one reader, at their first unanswered trial."""
    opened, name = Study(study), reader_name(reader)
    require_extra("napari", "gui")
    from napari_scndb.gui.launch import launch_study

    launch_study(opened, name)


@app.command()
def export(
    study: Folder,
    output: Annotated[Path, Option("--output", "-o", help="A CSV file, with a row per answer.")],
    key: Annotated[Path | None, Option(help=f"{KEY_FILE}, if it was moved.")] = None,
    identify: Annotated[bool, Option("--identify", help="Add each case's path.")] = False,
    overwrite: Annotated[bool, Option("--overwrite")] = False,
) -> None:
    """Unblind the answers, with paired tests and the agreement between readers."""
    from napari_scndb.study.unblind import export_study

    opened = Study(study)
    tables = export_study(opened, output, key_path=key, identify=identify, overwrite=overwrite)
    answers, tests, pairs = tables.values()
    n_trials = len(opened.trials("anyone"))
    for name, count in Counter(row["reader"] for row in answers).items():
        if count < n_trials:
            warn(f"{name} has answered {count} of {n_trials} trials")
    for test in tests:
        print(
            "{condition_1} − {condition_2}: {mean_difference:+.2f} over {cases} cases, "
            "p = {p:.3g}, {p_holm:.3g} after Holm's correction".format(**test)
        )
    for pair in pairs:
        kappa = "undefined" if pair["quadratic_kappa"] is None else f"{pair['quadratic_kappa']:.2f}"
        print(f"{pair['reader_1']} and {pair['reader_2']}: weighted kappa {kappa}")
    print("wrote", ", ".join(map(str, tables)))
