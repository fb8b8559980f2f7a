"""``scndb sweep``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from napari_scndb.cli.arguments import (
    METHOD_HELP,
    Axes,
    Domain,
    Json,
    PixelSize,
    ScanPath,
    Variable,
    millimetres,
    resolved,
)
from napari_scndb.cli.terminal import markdown_table, progress, warn
from napari_scndb.data.lesions import insert_lesions
from napari_scndb.data.options import from_text, read_assignments
from napari_scndb.display.answer import Threshold, finished
from napari_scndb.errors import InputError
from napari_scndb.physics.lesion import Lesion
from napari_scndb.physics.masks import MASK_KINDS
from napari_scndb.pipeline.cases import Case
from napari_scndb.pipeline.grid import numbers
from napari_scndb.pipeline.sweep_folder import REPORT_NAME
from napari_scndb.pipeline.sweep_plan import DEFAULT_RATES, plan_sweep

_RATES = ",".join(map(str, DEFAULT_RATES))


def sweep(
    path: ScanPath,
    output: Annotated[Path, Option("--output", "-o", help="A folder. Reuse it to resume or add.")],
    method: Annotated[str, Option(help=METHOD_HELP)] = "",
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
        float, Option(help="The fraction of its contrast that every lesion must keep.")
    ] = Threshold.contrast,
    slices: Annotated[
        int | None, Option(min=1, help="Score this many, evenly spread. Default: all.")
    ] = None,
    volume: Annotated[int | None, Option(help="Its index in 'scndb info'.")] = None,
    axes: Axes = None,
    variable: Variable = None,
    domain: Domain = None,
    pixel_size: PixelSize = None,
    undersampled: Annotated[bool, Option("--undersampled")] = False,
    reference: Path | None = None,
    device: str | None = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Start the folder afresh.")] = False,
    as_json: Json = False,
) -> None:
    """Find how far a scan can be accelerated, by every combination of the listed settings.

    The options of 'scndb reconstruct' take lists here, with commas between the values.
    """
    from napari_scndb.display.sweep_result import complete_sweep

    threshold = Threshold(min_psnr, min_ssim, min_contrast)
    placed, sizes = [_lesion(text) for text in lesion or []], millimetres(pixel_size)
    case = Case(resolved(path), volume, undersampled, reference, axes, variable, domain, sizes)
    scan, full_scan = case.open(warn)
    work = plan_sweep(
        insert_lesions(scan, placed),
        method=method,
        parameters=read_assignments(parameter or []),
        model=model,
        device=device,
        lesions=lesions,
        lesion_size=numbers(lesion_size, "--lesion-size"),
        lesion_contrast=numbers(lesion_contrast, "--lesion-contrast"),
        slices=slices,
        reference=full_scan,
        mask=mask,
        mask_file=mask_file,
        acceleration=acceleration,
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
    folder = work.folder_at(output, overwrite)
    with progress("settings", len(work.settings)) as advance:
        result = complete_sweep(work, folder, threshold, lambda _: advance())
    for note in result.warnings:
        warn(note)
    if as_json:
        found = {"threshold": vars(threshold), "answers": result.answers, "rows": result.rows}
        print(json.dumps(found))
        return
    (titles, *lines), done = result.table, finished(result.rows)
    print(markdown_table(titles, lines), end="\n\n")
    if simulations := {row["simulation"] for row in done} - {None}:
        print(f"SIMULATED ({', '.join(sorted(simulations))}) from a magnitude image.")
    if work.reference.completed_by:
        print(f"Scored against a {work.reference.reference_title}, and not a full scan.")
    print(f"The highest true rate that meets the threshold ({threshold.text(done)}):")
    print(*result.answers, f"wrote {folder.table} and {output / REPORT_NAME}", sep="\n")


def _lesion(text: str) -> Lesion:
    values, names = [part.strip() for part in text.split(",")], list(Lesion.__annotations__)
    if not 3 <= len(values) <= len(names):
        raise InputError(f"--lesion takes SLICE,ROW,COLUMN[,SIZE[,CONTRAST]], not '{text}'")
    return Lesion(**from_text(Lesion, dict(zip(names, values, strict=False))))
