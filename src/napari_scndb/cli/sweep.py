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
from napari_scndb.display.answer import Threshold, check_scan_time
from napari_scndb.errors import InputError
from napari_scndb.physics.lesion import Lesion
from napari_scndb.physics.masks import MASK_KINDS
from napari_scndb.pipeline.cases import Case
from napari_scndb.pipeline.grid import numbers
from napari_scndb.pipeline.sweep_folder import REPORT_NAME
from napari_scndb.pipeline.sweep_lesions import Scattering
from napari_scndb.pipeline.sweep_plan import DEFAULT_RATES, lattice_settings, plan_sweep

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
    factors: Annotated[str, Option(help="For caipirinha, such as 2x2,2x3.")] = "",
    shift: str = "",
    phase_axis: str = "",
    simulation: str = "",
    guide: str = "",
    steps: str = "",
    samples: str = "",
    denoise: str = "",
    seed: Annotated[
        str, Option(help="It moves the masks and the lesions. Several are pooled.")
    ] = "",
    model: Annotated[str, Option(help="Checkpoints; default and paper are packaged.")] = "",
    lesions: Annotated[
        bool | None,
        Option(help="Scatter lesions in the organ. Default: yes, unless you place your own."),
    ] = None,
    lesion_size: Annotated[
        str, Option(help="Their diameters in mm, or in pixels without a spacing. Default: 4.")
    ] = "",
    lesion_contrast: Annotated[str, Option(help="Default: 0.5,-0.5,0.2,-0.2.")] = "",
    placements: Annotated[
        int, Option(help="The most sets of them for a setting that stays undecided.")
    ] = Scattering.placements,
    lesion: Annotated[
        list[str] | None,
        Option(help="Place one at SLICE,ROW,COLUMN[,SIZE[,CONTRAST]], counted from 0. Repeat it."),
    ] = None,
    min_psnr: Annotated[float, Option(help="The least tissue PSNR.")] = Threshold.psnr,
    min_ssim: Annotated[float, Option(help="The least tissue SSIM.")] = Threshold.ssim,
    min_contrast: Annotated[
        float, Option(help="The fraction of its contrast that a lesion must keep to pass.")
    ] = Threshold.contrast,
    min_detectability: Annotated[
        float, Option(help="The detectability that it must have too.")
    ] = Threshold.detectability,
    min_passing: Annotated[
        float, Option(help="The fraction that must pass, with 95% confidence.")
    ] = Threshold.passing,
    max_invented: Annotated[
        float, Option(help="The most invented structures a slice.")
    ] = Threshold.invented,
    max_lost: Annotated[
        float, Option(help="The largest fraction of the body that may lose detail.")
    ] = Threshold.lost,
    scan_time: Annotated[
        float | None, Option(help="Recommend a protocol for this fraction of a full scan's time.")
    ] = None,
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

    least = (min_psnr, min_ssim, min_contrast, min_detectability, min_passing)
    threshold = Threshold(*least, max_invented, max_lost)
    if scan_time is not None:
        check_scan_time(scan_time)
    lattice = {name: text for name, text in (("factors", factors), ("shift", shift)) if text}
    if lattice and not lattice_settings(mask):
        raise InputError("--factors and --shift are for --mask caipirinha")
    placed, sizes = [_lesion(text) for text in lesion or []], millimetres(pixel_size)
    case = Case(resolved(path), volume, undersampled, reference, axes, variable, domain, sizes)
    scan, full_scan = case.open(warn)
    work = plan_sweep(
        insert_lesions(scan, placed),
        None if overwrite else output,
        method=method,
        parameters=read_assignments(parameter or []),
        model=model,
        device=device,
        lesions=lesions,
        lesion_size=numbers(lesion_size, "--lesion-size"),
        lesion_contrast=numbers(lesion_contrast, "--lesion-contrast"),
        placements=placements,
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
        denoise=denoise,
        seed=seed,
        **lattice,
    )
    folder = work.folder_at(output, overwrite)
    with progress("settings", len(work.settings)) as advance:
        result = complete_sweep(work, folder, threshold, scan_time, lambda _: advance())
    for note in result.warnings:
        warn(note)
    if as_json:
        found = {
            "threshold": vars(threshold),
            "answers": result.answers,
            "recommendations": result.recommendations,
            "protocols": [
                {name: value for name, value in row.items() if name != "each_lesion"}
                for row in result.protocols
            ],
            "rows": result.rows,
        }
        print(json.dumps(found))
        return
    (titles, *lines), done, answer = result.table, result.protocols, result.answer
    print(markdown_table(titles, lines), end="\n\n")
    if simulations := {row["simulation"] for row in done} - {None}:
        print(f"SIMULATED ({', '.join(sorted(simulations))}) from a magnitude image.")
    if work.reference.completed_by:
        print(f"Scored against a {work.reference.reference_title}, and not a full scan.")
    if answer.noise:
        print(answer.noise)
    print(f"The threshold, for a rate and every lower one: {threshold.text(done)}.", end="\n\n")
    print(*answer.headlines, answer.caveat, *result.recommendations, sep="\n")
    print(f"wrote {folder.table} and {output / REPORT_NAME}")


def _lesion(text: str) -> Lesion:
    values, names = [part.strip() for part in text.split(",")], list(Lesion.__annotations__)
    if not 3 <= len(values) <= len(names):
        raise InputError(f"--lesion takes SLICE,ROW,COLUMN[,SIZE[,CONTRAST]], not '{text}'")
    return Lesion(**from_text(Lesion, dict(zip(names, values, strict=False))))
