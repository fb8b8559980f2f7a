"""The ``scndb`` command. Heavy libraries load only in the command that needs them."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from napari_scndb import __version__
from napari_scndb.cli import noise, study, sweep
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
    volume_choice,
)
from napari_scndb.cli.start_up import loading_libraries
from napari_scndb.cli.terminal import make_app, progress, require_extra, run_app, tell, warn
from napari_scndb.data.captions import caption_of
from napari_scndb.data.noise import DEFAULT_DENOISE
from napari_scndb.data.options import Options, read_assignments
from napari_scndb.data.volume import Volume
from napari_scndb.display.listing import facts, list_entries, one_line
from napari_scndb.errors import InputError
from napari_scndb.io import SAMPLE_PATH, check_destination, open_volumes, save
from napari_scndb.io.formats import writer_of
from napari_scndb.physics.masks import MASK_KINDS
from napari_scndb.pipeline.cases import Case, SeveralVolumes, with_pixel_size
from napari_scndb.pipeline.run import Run, preloaded

app = make_app("Reconstruct accelerated MRI with SC-NDB. Research software, not a medical device.")
app.add_typer(study.app, name="study")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    pass


@app.command()
def view(
    path: ScanPath = SAMPLE_PATH,
    axes: Axes = None,
    variable: Variable = None,
    domain: Domain = None,
    pixel_size: PixelSize = None,
) -> None:
    """Open napari with the plugin docked, on the sample if no path is given."""
    require_extra("napari", "gui")
    notes: list[str] = []
    volumes = open_volumes(
        resolved(path), notes.append, axes=axes, variable=variable, domain=domain
    )
    volumes = with_pixel_size(volumes, millimetres(pixel_size), notes.append)
    if len(volumes) == 1:
        _ = volumes[0].image  # a bad file is told here, before any window opens
    from napari_scndb.gui.launch import launch

    launch(volumes, notes)


@app.command()
def info(
    path: ScanPath,
    as_json: Json = False,
    axes: Axes = None,
    variable: Variable = None,
    domain: Domain = None,
    pixel_size: PixelSize = None,
) -> None:
    """List the volumes in a file or folder."""
    notes: list[str] = []
    volumes = open_volumes(
        resolved(path), notes.append, axes=axes, variable=variable, domain=domain
    )
    volumes = with_pixel_size(volumes, millimetres(pixel_size), notes.append)
    notes += [f"{volume.label}: {note}" for volume in volumes for note in volume.notes]
    if as_json:
        # A copy of each, so that one volume's pixels are freed before the next is read.
        entries = [facts(index, replace(volume)) for index, volume in enumerate(volumes)]
        text, errors = json.dumps(entries, indent=2), [e["error"] for e in entries if e["error"]]
    else:
        text, errors = _listing(volumes)
    if len(errors) == len(volumes):
        raise InputError(errors[0])
    print(text)
    for note in notes:
        warn(note)
    if errors:
        raise InputError("; ".join(dict.fromkeys(errors)))


def _listing(volumes: list[Volume]) -> tuple[str, list[str]]:
    lines, errors = [], []
    names = list_entries(volumes, identify=False)  # what a command prints is often passed on
    for index, (volume, name) in enumerate(zip(volumes, names, strict=True)):
        try:
            lines.append(f"{index:3}  {name}: {one_line(replace(volume))}")
        except InputError as error:
            lines.append(f"{index:3}  {name}: cannot be read")
            errors.append(str(error))
    return "\n".join(lines), errors


@app.command()
def reconstruct(
    path: ScanPath,
    output: Annotated[
        Path, Option("--output", "-o", help="A .h5, .nii.gz or .cfl, or a folder for DICOM.")
    ],
    volume: Annotated[
        str | None, Option(help="Its index in 'scndb info', or all for every echo or frame.")
    ] = None,
    axes: Axes = None,
    variable: Variable = None,
    domain: Domain = None,
    pixel_size: PixelSize = None,
    complex_output: Annotated[
        bool, Option("--complex", help="Of raw data, also save the completed k-space or the phase.")
    ] = False,
    batch: Annotated[bool, Option("--batch", help="Each child of PATH is a case.")] = False,
    file_format: Annotated[
        str | None, Option("--format", help="With --batch: h5 (default), nifti or dicom.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier result.")] = False,
    as_json: Json = False,
    method: Annotated[str | None, Option(help=METHOD_HELP)] = None,
    parameter: Annotated[
        list[str] | None,
        Option("--parameter", "-p", help="One of the method's, as name=value. Repeat it."),
    ] = None,
    mask: Annotated[
        str | None, Option(help=f"{', '.join(MASK_KINDS)}. Default: the first.")
    ] = None,
    mask_file: Annotated[Path | None, Option(help="Your own mask: .npy, .h5 or text.")] = None,
    acceleration: Annotated[
        float | None, Option(help="2 to 12, or from 1 for regular. Default: 4.")
    ] = None,
    center_fraction: Annotated[float | None, Option(help="Default: 0.32/acceleration.")] = None,
    center_lines: Annotated[
        int | None, Option(help="The centre as a count. Default: 24 for regular and 2-D masks.")
    ] = None,
    factors: Annotated[
        str | None, Option(help="For caipirinha: along the phase axis and across it, as 2x3.")
    ] = None,
    shift: Annotated[
        int | None, Option(help="For caipirinha. Default: what spreads the samples best.")
    ] = None,
    partial_fourier: Annotated[
        str | None, Option(help="The fraction of k-space kept from one side, such as 6/8.")
    ] = None,
    phase_resolution: Annotated[
        str | None, Option(help="The fraction of k-space kept about the centre, as 0.5.")
    ] = None,
    phase_axis: Annotated[
        str | None, Option(help="last or first. Default: what the file says, else last.")
    ] = None,
    simulation: Annotated[
        str | None, Option(help="For magnitude images: coils (default), coils+noise or plain.")
    ] = None,
    undersampled: Annotated[
        bool,
        Option("--undersampled", help="Restore this image as it is; a mask names its lines."),
    ] = False,
    reference: Annotated[
        Path | None, Option(help="A full scan to score an undersampled one against.")
    ] = None,
    guide: Annotated[str | None, Option(help="auto (default), none, mask or raw.")] = None,
    steps: Annotated[int | None, Option(help="The network's steps. Default: the model's.")] = None,
    samples: Annotated[int | None, Option(help="Average this many; needs 2 or more steps.")] = None,
    denoise: Annotated[
        float | None,
        Option(help=f"Noise to remove, 0 to 1. Default: {DEFAULT_DENOISE} as acquired, else 0."),
    ] = None,
    denoiser: Annotated[Path | None, Option(help="A denoiser that you trained.")] = None,
    seed: Annotated[int | None, Option(help="Sets the mask, the simulation and the noise.")] = None,
    model: Annotated[
        Path | None, Option(help="A checkpoint, or the packaged default or paper.")
    ] = None,
    device: Annotated[str | None, Option(help="cuda, mps or cpu. Default: the best.")] = None,
) -> None:
    """Undersample a scan, unless it already is, and restore it."""
    if mask_file and mask:
        raise InputError("--mask-file takes no --mask")
    if (factors or shift is not None) and mask != "caipirinha":
        raise InputError("--factors and --shift go with --mask caipirinha")
    if file_format and not batch:
        raise InputError("--format goes with --batch; otherwise the output's name picks it")

    from napari_scndb.io.mask_file import read_mask

    options = Options.of(
        read_mask(mask_file) if mask_file else mask,
        mask_file=mask_file,
        acceleration=acceleration,
        center_fraction=center_fraction,
        center_lines=center_lines,
        factors=factors,
        shift=shift,
        partial_fourier=partial_fourier,
        phase_resolution=phase_resolution,
        phase_axis=phase_axis,
        simulation=simulation,
        seed=seed,
        method=method,
        parameters=read_assignments(parameter or []),
        model=model,
        guide=guide,
        steps=steps,
        samples=samples,
        denoise=denoise,
        denoiser=denoiser,
        device=device,
        complex_output=complex_output,
    )
    if undersampled and options.mask is not None and not (mask or mask_file):
        raise InputError("name the scanner's mask with --mask too, or leave its settings out")
    if undersampled and simulation:
        raise InputError("--undersampled takes the image as it is, with no simulation")
    case = Case(
        path if batch else resolved(path),
        volume_choice(volume),
        undersampled,
        reference,
        axes,
        variable,
        domain,
        millimetres(pixel_size),
    )
    if batch:
        _reconstruct_batch(case, options, output, file_format or "h5", overwrite, as_json)
    else:
        _reconstruct_one(case, options, output, overwrite, as_json)


def _restore_planes(planes: Run) -> None:
    """A 3-D scan's slices all wait for these."""
    with progress("planes", len(planes.scan)) as advance:
        planes.complete(lambda *_: advance())


def _reconstruct_one(
    case: Case, options: Options, output: Path, overwrite: bool, as_json: bool
) -> None:
    notes: list[str] = []
    try:
        with loading_libraries():
            runs = case.start(options, notes.append)
    except SeveralVolumes as error:
        tell(_listing(error.volumes)[0])
        raise
    results = [run.result for run in runs]
    check_destination(output, results, overwrite)
    for note in dict.fromkeys(notes):
        warn(note)
    told = {warning for result in results for warning in result.warnings}
    for planes in filter(None, (run.planes for run in runs)):
        _restore_planes(planes)
    with progress("slices", sum(len(run.scan) for run in runs)) as advance:
        for run in runs:
            run.complete(lambda *_: advance())
    for result in results:
        for warning in result.warnings:
            if warning not in told:
                warn(f"{result.volume.label}: {warning}")
    save(results, output, overwrite=overwrite)
    if as_json:
        summaries = [result.summary() for result in results]
        print(json.dumps({"volumes": summaries} if case.volume == "all" else summaries[0]))
        return
    for result in results:
        print(
            f"{result.volume.name}: {caption_of(result)}" if len(runs) > 1 else caption_of(result)
        )
        if metrics := result.metrics:
            print(f"zero-filled: {metrics.zero_filled}")
            print(f"{result.method + ':':12} {metrics.reconstruction}")
        if counts := result.difference_counts():
            print(
                f"{counts['invented_structures']:.3g} invented structures a slice; detail is lost "
                f"in {counts['lost_fraction']:.1%} of the body"
            )
    written, companion = [output], writer_of(output).companion
    if companion and options.complex_output:
        written.append(companion.path_for(output))
    seconds, device = sum(result.seconds for result in results), results[0].settings.device
    print(f"wrote {' and '.join(map(str, written))} ({seconds:.1f} s on {device})")


def _reconstruct_batch(
    cases: Case, options: Options, output: Path, file_format: str, overwrite: bool, as_json: bool
) -> None:
    from napari_scndb.pipeline.batch import BatchRun

    batch = BatchRun(cases.path, output, file_format, overwrite, warn)
    options, entries = preloaded(options), []
    with progress("cases", len(batch.outputs)) as advance:
        for outcome in batch.run(cases, options):
            name, status, message = outcome.path.name, outcome.status, outcome.message
            entries.append({**(outcome.record or {}), "case": name, "status": status})
            if len(outcome.records) > 1:
                entries[-1]["volumes"] = outcome.records
            line = f"[{len(entries)}/{len(batch.outputs)}] {name}: {status}"
            tell(f"{line}: {message}" if message else line)
            advance()
    counts = Counter(entry["status"] for entry in entries)
    totals = ", ".join(f"{counts[status]} {status}" for status in ("done", "skipped", "failed"))
    print(json.dumps({"cases": entries}) if as_json else f"{totals}; see {batch.table}")
    if counts["failed"]:
        raise Exit(1)


app.command()(sweep.sweep)
app.command()(noise.noise)


def main() -> None:
    run_app(app)
