"""``scndb sweep``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from napari_scndb.cli.arguments import Axes, Domain, Json, ScanPath, Variable, resolved
from napari_scndb.cli.terminal import markdown_table, progress, warn
from napari_scndb.data.lesions import (
    DEFAULT_CONTRASTS,
    DEFAULT_DIAMETERS,
    SCATTERED_SLICES,
    insert_lesions,
    lesion_unit,
    scatter_lesions,
)
from napari_scndb.data.options import from_text, read_assignments
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.display.answer import Threshold, answers, finished
from napari_scndb.display.row_table import table_of
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.methods import METHODS
from napari_scndb.physics.lesion import Lesion
from napari_scndb.physics.masks import MASK_KINDS
from napari_scndb.pipeline.cases import Case
from napari_scndb.pipeline.grid import crossed, method_grid, numbers, sampling_grid
from napari_scndb.pipeline.sweep import Sweep
from napari_scndb.pipeline.sweep_folder import FIGURE_NAME, REPORT_NAME

_RATES = "2,3,4,6,8"


def sweep(
    path: ScanPath,
    output: Annotated[Path, Option("--output", "-o", help="A folder. Reuse it to resume or add.")],
    method: Annotated[str, Option(help=f"{', '.join(METHODS)}. Default: the first.")] = "",
    mask: Annotated[str, Option(help=f"{', '.join(MASK_KINDS)}. Default: the first.")] = "",
    acceleration: Annotated[str, Option(help=f"Rates. Default: {_RATES}.")] = "",
    parameter: Annotated[
        list[str] | None,
        Option("--parameter", "-p", help="name=value,value for the methods that have it."),
    ] = None,
    mask_file: str = "",
    center_fraction: str = "",
    center_lines: str = "",
    partial_fourier: str = "",
    phase_resolution: str = "",
    phase_axis: str = "",
    simulation: str = "",
    guide: str = "",
    steps: str = "",
    samples: str = "",
    seed: str = "",
    model: Annotated[str, Option(help="Checkpoints; default and paper are packaged.")] = "",
    lesions: Annotated[bool, Option("--lesions", help="Scatter lesions in the tissue.")] = False,
    lesion_size: Annotated[
        str, Option(help="Their diameters in mm, or in pixels without a spacing. Default: 4.")
    ] = "",
    lesion_contrast: Annotated[str, Option(help="Their contrasts. Default: 0.5,-0.5.")] = "",
    lesion: Annotated[
        list[str] | None,
        Option(help="Place one at SLICE,ROW,COLUMN[,SIZE[,CONTRAST]], counted from 0. Repeat it."),
    ] = None,
    min_psnr: Annotated[float, Option(help="The least tissue PSNR.")] = Threshold.psnr,
    min_ssim: Annotated[float, Option(help="The least tissue SSIM.")] = Threshold.ssim,
    min_contrast: Annotated[
        float, Option(help="The share of its contrast that every lesion must keep.")
    ] = Threshold.contrast,
    slices: Annotated[
        int | None, Option(min=1, help="Score this many, evenly spread. Default: all.")
    ] = None,
    volume: Annotated[int | None, Option(help="Its index in 'scndb info'.")] = None,
    axes: Axes = None,
    variable: Variable = None,
    domain: Domain = None,
    undersampled: Annotated[bool, Option("--undersampled")] = False,
    reference: Path | None = None,
    device: str | None = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Start the folder afresh.")] = False,
    as_json: Json = False,
) -> None:
    """Find how far a scan can be accelerated, by every combination of the listed settings.

    The options of 'scndb reconstruct' take lists here, with commas between the values.
    """
    from napari_scndb.display.sweep_report import SweepReport, failures

    threshold = Threshold(min_psnr, min_ssim, min_contrast)
    placed = [_lesion(text) for text in lesion or []]
    case = Case(resolved(path), volume, undersampled, reference, axes, variable, domain)
    scan, full_scan = case.open(warn)
    takes_rates = not mask_file and scan.source != "undersampled"
    conditions = sampling_grid(
        mask_file,
        mask=mask,
        acceleration=acceleration or _RATES * takes_rates,
        center_fraction=center_fraction,
        center_lines=center_lines,
        partial_fourier=partial_fourier,
        phase_resolution=phase_resolution,
        phase_axis=phase_axis,
        simulation=simulation,
        guide=guide,
        steps=steps,
        samples=samples,
        seed=seed,
    )
    choices = method_grid(method, read_assignments(parameter or []), model, device)
    if lesions or lesion_size or lesion_contrast:
        placed += _scattered(scan, lesion_size, lesion_contrast, slices, conditions[0].phase_axis)
    work = Sweep(insert_lesions(scan, placed), crossed(choices, conditions), full_scan, slices)
    folder = work.folder_at(output, overwrite)
    for note in scan.notes:
        warn(f"{scan.label}: {note}")
    with progress("settings", len(work.settings)) as advance:
        for _ in filter(None, work.run(folder)):
            advance()

    rows = list(({row["id"]: row for row in folder.stored_rows()} | work.rows).values())
    report = SweepReport(work, folder, rows, threshold)
    with folder.writing(), write_atomically(output / FIGURE_NAME) as draft:
        report.write_page(output / REPORT_NAME)
        draft.write_bytes(report.figure_png)
    for note in [*report.cautions, *(f"no result for {text}" for text in failures(rows))]:
        warn(note)
    sentences = answers(rows, threshold)
    if as_json:
        print(json.dumps({"threshold": vars(threshold), "answers": sentences, "rows": rows}))
        return
    titles, *lines = table_of(finished(rows), threshold)
    print(markdown_table(titles, lines), end="\n\n")
    if simulations := {row["simulation"] for row in report.done} - {None}:
        print(f"SIMULATED ({', '.join(sorted(simulations))}) from a magnitude image.")
    print(f"The highest true rate that meets the threshold ({threshold.text(report.done)}):")
    print(*sentences, f"wrote {folder.table} and {output / REPORT_NAME}", sep="\n")


def _lesion(text: str) -> Lesion:
    values, names = [part.strip() for part in text.split(",")], list(Lesion.__annotations__)
    if not 3 <= len(values) <= len(names):
        raise InputError(f"--lesion takes SLICE,ROW,COLUMN[,SIZE[,CONTRAST]], not '{text}'")
    return Lesion(**from_text(Lesion, dict(zip(names, values, strict=False))))


def _scattered(
    scan: Volume, sizes: str, contrasts: str, most_slices: int | None, phase_axis: str | None
) -> list[Lesion]:
    diameters = numbers(sizes, "--lesion-size") or DEFAULT_DIAMETERS
    shares = numbers(contrasts, "--lesion-contrast") or DEFAULT_CONTRASTS
    scored = spread_indices(scan.shape[0], most_slices or scan.shape[0])
    slices = [scored[place] for place in spread_indices(len(scored), SCATTERED_SLICES)]
    lesions = scatter_lesions(scan, diameters, shares, slices=slices, phase_axis=phase_axis)
    if missing := set(diameters) - {lesion.diameter for lesion in lesions}:
        size = f"{max(missing):g} {lesion_unit(scan)}"
        raise InputError(f"{scan.label} has no room for a lesion of {size} beside the others")
    return lesions
