"""The commands ``evaluate`` and ``safety``."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from napari_scndb.data.options import Options, read_assignments
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output
from napari_scndb.io.tables import write_table
from napari_scndb.pipeline.grid import listed, method_grid, numbers
from napari_scndb.pipeline.rows import Row
from scndb_training.data.corpus import Entry
from scndb_training.evaluation.selection import Contest, conditions_of, select_entries
from scndb_training.options import Data, Device, Split

_PICTURES = (".png", ".pdf", ".svg")

Models = Annotated[
    list[Path] | None,
    Option(
        help="A checkpoint, 'default' or 'paper'. Repeat it to compare the first with the others."
    ),
]
Methods = Annotated[str, Option(help="Also score these methods.")]
Parameters = Annotated[
    list[str] | None,
    Option("--parameter", "-p", help="name=value,value for the methods that have it."),
]
Anatomy = Annotated[str, Option(help="Only these anatomies.")]
Files = Annotated[str, Option(help="Only files with these names; * stands for any text.")]
Source = Annotated[str, Option(help="magnitude, kspace, or both with a comma.")]
Protocol = Annotated[
    str, Option(help="Masks by short names: R3, 8x, P8 (Poisson), C2x2, PF6/8, PR1/2, R2+PF6/8.")
]
CenterLines = Annotated[int | None, Option(help="The centre as a count.")]
Guide = Annotated[
    str, Option(help="Guides. auto is all that is known; raw simulates k-space if none is there.")
]
Noise = Annotated[float, Option(min=0, max=1, help="Simulate raw data with this much noise.")]
Volumes = Annotated[
    int | None, Option(min=1, help="Use at most this many per anatomy, evenly spread.")
]
Repeats = Annotated[int, Option(min=1, help="Seeds per volume.")]
Overwrite = Annotated[bool, Option("--overwrite")]


def evaluate(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="A CSV file, with a row per volume.")],
    model: Models = None,
    method: Methods = "",
    parameter: Parameters = None,
    best: Annotated[
        bool, Option("--best", help="Print each method at its best parameters for each scan.")
    ] = False,
    by_file: Annotated[bool, Option("--by-file", help="Also print each file's scores.")] = False,
    split: Split = "test",
    anatomy: Anatomy = "",
    files: Files = "",
    source: Source = "magnitude,kspace",
    protocol: Protocol = "",
    mask: Annotated[str, Option(help="Mask kinds. Default: equispaced_fraction.")] = "",
    acceleration: Annotated[str, Option(help="Rates. Default: 4,8.")] = "",
    center_lines: CenterLines = None,
    partial_fourier: Annotated[str, Option(help="Fractions, such as 6/8.")] = "",
    phase_resolution: Annotated[str, Option(help="Fractions, such as 0.5.")] = "",
    guide: Guide = "auto",
    simulation: Annotated[str, Option(help="coils, coils+noise, plain, or several.")] = "coils",
    steps: Annotated[str, Option(help="Step counts. Default: each model's own.")] = "",
    noise: Noise = 0.0,
    volumes: Volumes = None,
    samples: Annotated[int, Option(min=1, help="Above 1, also score the spread map.")] = 1,
    slices: Annotated[
        int | None, Option(min=1, help="Use at most this many per volume, evenly spread.")
    ] = None,
    repeats: Repeats = 1,
    figure: Annotated[Path | None, Option(help="Draw the methods side by side.")] = None,
    time_figure: Annotated[Path | None, Option(help="Draw quality against time.")] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score models on every combination of the listed settings, and print tables."""
    from scndb_training.evaluation import summary
    from scndb_training.evaluation.evaluate import at_their_best, evaluate
    from scndb_training.evaluation.figures import FirstCases, save_time_figure

    conditions = conditions_of(
        protocol,
        mask=mask,
        acceleration=acceleration or ("" if protocol else "4,8"),
        center_lines=center_lines,
        partial_fourier=partial_fourier,
        phase_resolution=phase_resolution,
        guide=guide,
        simulation=simulation,
        steps=steps,
        samples=samples,
    )
    choices = _choices(model, method, parameter or [], device)
    contest = Contest(choices, conditions, noise)
    entries = select_entries(data, split, source, slices, anatomy, volumes, files)
    pictures = [path for path in (figure, time_figure) if path]
    if any(path.suffix.lower() not in _PICTURES for path in pictures):
        raise InputError(f"a figure's name ends in {', '.join(_PICTURES)}")
    if len({path.resolve() for path in (output, *pictures)}) <= len(pictures):
        raise InputError("the table and each figure need files of their own")
    for path in (output, *pictures):
        check_output(path, _inputs(data, contest, entries), overwrite)

    first_cases = FirstCases()
    rows = evaluate(contest, entries, repeats, first_cases.add)
    write_scores(output, rows, overwrite)
    shown = at_their_best(rows) if best else rows
    has_default_steps = all(condition.steps is None for condition in contest.conditions)
    shown = [row | {"has_default_steps": has_default_steps} for row in shown]
    if figure:
        first_cases.save(figure, shown, sorted({entry.credit for entry in entries} - {""}))
    if has_default_steps:
        shown = summary.at_default_steps(shown)
    if time_figure:
        save_time_figure(shown, time_figure)
    tables = [summary.summary_table(shown)]
    if len(choices) > 1:
        tables.append(summary.margin_table(shown))
    print(*tables, *(summary.file_tables(shown) if by_file else ()), sep="\n\n")


def safety(
    data: Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV file, with a row per lesion.")
    ] = None,
    model: Models = None,
    method: Methods = "",
    parameter: Parameters = None,
    split: Split = "test",
    anatomy: Anatomy = "",
    files: Files = "",
    source: Source = "magnitude,kspace",
    protocol: Protocol = "R2,R4,4x,8x",
    center_lines: CenterLines = None,
    phase_axis: Annotated[str, Option(help="last, first, or both.")] = "last,first",
    guide: Guide = "auto",
    size: Annotated[str, Option(help="The lesions' diameters in mm.")] = "2,4,8,12,20",
    field_of_view: Annotated[
        float | None, Option(min=1, help="In mm, for scans that state no spacing; else pixels.")
    ] = None,
    noise: Noise = 0.0,
    volumes: Volumes = None,
    repeats: Repeats = 1,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """On each volume's middle slice: lesion contrast, and harm to a clean image."""
    from scndb_training.evaluation import safety

    sizes = numbers(size, "--size")
    conditions = conditions_of(
        protocol, center_lines=center_lines, phase_axis=phase_axis, guide=guide
    )
    choices = _choices(model, method, parameter or [], device)
    contest = Contest(choices, conditions, noise)
    entries = select_entries(data, split, source, 1, anatomy, volumes, files)
    entries = [safety.with_field_of_view(entry, field_of_view) for entry in entries]
    if output:
        check_output(output, _inputs(data, contest, entries), overwrite)
    rows = safety.lesion_rows(contest, entries, sizes, repeats)
    if output:
        write_scores(output, rows, overwrite)
    print(*safety.lesion_tables(rows), sep="\n\n")
    if psnr := safety.intact_psnr(choices[0], [e.volume for e in entries if not e.volume.raw]):
        changed = [value for value in psnr if value < math.inf]
        least = f"; the least PSNR of the others is {min(changed):.1f} dB" if changed else ""
        print(
            f"\n{len(psnr) - len(changed)} of {len(psnr)} fully sampled slices marked as "
            f"undersampled came back unchanged{least}"
        )


def _choices(
    models: list[Path] | None, methods: str, parameters: list[str], device: str
) -> list[Options]:
    return method_grid(["scndb", *listed(methods)], read_assignments(parameters), models, device)


def _inputs(data: Path, contest: Contest, entries: list[Entry]) -> list[Path]:
    return [data, *contest.checkpoints, *(file for entry in entries for file in entry.volume.files)]


def write_scores(path: Path, rows: list[Row], overwrite: bool) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    write_table(path, columns, rows, overwrite=overwrite)
