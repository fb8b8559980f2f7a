"""The ``scndb`` command. Heavy libraries load only in the command that needs them."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from napari_scndb import __version__
from napari_scndb.cli import study
from napari_scndb.cli.terminal import make_app, progress, require_extra, run_app, tell, warn
from napari_scndb.data.volume import Volume
from napari_scndb.display.listing import facts, one_line
from napari_scndb.errors import InputError
from napari_scndb.io import SAMPLE_PATH, check_destination, open_volumes, save
from napari_scndb.physics.masks import MASK_KINDS, Mask, check_seed
from napari_scndb.pipeline.cases import Request, SeveralVolumes

app = make_app("Reconstruct accelerated MRI with SC-NDB. Research software, not a medical device.")
app.add_typer(study.app, name="study")

_PATH_HELP = "A fastMRI, NIfTI or DICOM file, a DICOM folder, or 'sample'."
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    pass


def _resolved(path: Path) -> Path:
    return SAMPLE_PATH if path == Path("sample") and not path.exists() else path


@app.command()
def view(path: Annotated[Path, Argument(help=_PATH_HELP)] = SAMPLE_PATH) -> None:
    """Open napari with the plugin docked, on the sample if no path is given."""
    require_extra("napari", "gui")
    notes: list[str] = []
    volumes = open_volumes(_resolved(path), notes.append)
    if len(volumes) == 1:
        _ = volumes[0].image  # a bad file is told here, before any window opens
    from napari_scndb.gui.launch import launch

    launch(volumes, notes)


@app.command()
def info(path: Annotated[Path, Argument(help=_PATH_HELP)], as_json: Json = False) -> None:
    """List the volumes in a file or folder."""
    notes: list[str] = []
    volumes = open_volumes(_resolved(path), notes.append)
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
    for index, volume in enumerate(volumes):
        try:
            lines.append(f"{index:3}  {volume.name}: {one_line(replace(volume))}")
        except InputError as error:
            lines.append(f"{index:3}  {volume.name}: cannot be read")
            errors.append(str(error))
    return "\n".join(lines), errors


@app.command()
def reconstruct(
    path: Annotated[Path, Argument(help=_PATH_HELP)],
    output: Annotated[
        Path, Option("--output", "-o", help="FILE.h5, FILE.nii.gz, or a folder for DICOM.")
    ],
    volume: Annotated[int | None, Option(help="Its index in 'scndb info'.")] = None,
    batch: Annotated[bool, Option("--batch", help="Each child of PATH is a case.")] = False,
    file_format: Annotated[
        str | None, Option("--format", help="With --batch: h5 (default), nifti or dicom.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier result.")] = False,
    as_json: Json = False,
    mask: Annotated[
        str | None, Option(help=f"{', '.join(MASK_KINDS)}. Default: the first.")
    ] = None,
    mask_file: Annotated[Path | None, Option(help="Your own mask: .npy, .h5 or text.")] = None,
    acceleration: Annotated[float | None, Option(help="2 to 12. Default: 4.")] = None,
    center_fraction: Annotated[float | None, Option(help="Default: 0.32/acceleration.")] = None,
    phase_axis: Annotated[
        str | None, Option(help="last or first. Default: what the file says, else last.")
    ] = None,
    simulation: Annotated[
        str | None, Option(help="For magnitude images: coils (default) or plain.")
    ] = None,
    undersampled: Annotated[
        bool, Option("--undersampled", help="The image was accelerated on the scanner.")
    ] = False,
    reference: Annotated[
        Path | None, Option(help="A full scan to score an undersampled one against.")
    ] = None,
    guide: Annotated[str, Option(help="auto, none, mask or raw.")] = "auto",
    steps: Annotated[int | None, Option(help="Bridge steps. Default: the model's.")] = None,
    samples: Annotated[int, Option(help="Average this many; needs 2 or more steps.")] = 1,
    seed: Annotated[int, Option(help="Sets the mask, the simulation and the noise.")] = 0,
    model: Annotated[Path | None, Option(help="A checkpoint. Default: the packaged one.")] = None,
    device: Annotated[str, Option(help="cuda, mps, cpu, or auto for the best.")] = "auto",
) -> None:
    """Undersample a scan, unless it already is, and restore it."""
    given = {"kind": mask, "acceleration": acceleration, "center_fraction": center_fraction}
    rule: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if rule and mask_file:
        raise InputError("--mask-file takes no --mask, --acceleration or --center-fraction")
    if undersampled and (rule or mask_file or simulation):
        raise InputError("--undersampled takes the image as it is: no mask and no simulation")
    if file_format and not batch:
        raise InputError("--format goes with --batch; otherwise the output's name picks it")
    check_seed(seed)
    chosen_mask = Mask(**rule) if rule else None

    from napari_scndb.io.mask_file import read_mask

    request = Request(
        model_file=model,
        volume_index=volume,
        undersampled=undersampled,
        mask=read_mask(mask_file) if mask_file else chosen_mask,
        mask_file=mask_file,
        simulation=simulation or "coils",
        seed=seed,
        phase_axis=phase_axis,
        guide=guide,
        steps=steps,
        samples=samples,
        device=device,
    )
    if batch:
        _reconstruct_batch(
            request, path, output, file_format or "h5", reference, overwrite, as_json
        )
    else:
        _reconstruct_one(request, _resolved(path), output, reference, overwrite, as_json)


def _reconstruct_one(
    request: Request,
    path: Path,
    output: Path,
    reference: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    notes: list[str] = []
    try:
        run = request.prepare(path, reference, notes.append)
    except SeveralVolumes as error:
        tell(_listing(error.volumes)[0])
        raise
    result = run.result
    check_destination(output, result.volume, result.input_files, overwrite)
    for note in notes:
        warn(note)
    with progress("slices", len(run.scan)) as advance:
        run.complete(lambda *_: advance())
    save(result, output, overwrite=overwrite)
    if as_json:
        print(json.dumps(result.summary()))
        return
    print(result.caption())
    if metrics := result.metrics:
        print(f"zero-filled: {metrics.zero_filled}")
        print(f"{run.result.method + ':':12} {metrics.reconstruction}")
    print(f"wrote {output} ({result.seconds:.1f} s on {result.settings.device})")


def _reconstruct_batch(
    request: Request,
    folder: Path,
    output: Path,
    file_format: str,
    references: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    from napari_scndb.pipeline.batch import Batch

    batch = Batch(folder, output, file_format, overwrite, warn)
    request.check_model_and_device()
    entries = []
    with progress("cases", len(batch.cases)) as advance:
        for outcome in batch.run(request, references):
            name, status, message = outcome.case.path.name, outcome.status, outcome.message
            entries.append({**(outcome.record or {}), "case": name, "status": status})
            tell(
                f"[{len(entries)}/{len(batch.cases)}] {name}: {status}"
                + f": {message}" * bool(message)
            )
            advance()
    counts = Counter(entry["status"] for entry in entries)
    totals = ", ".join(f"{counts[status]} {status}" for status in ("done", "skipped", "failed"))
    print(json.dumps({"cases": entries}) if as_json else f"{totals}; see {batch.table}")
    if counts["failed"]:
        raise Exit(1)


def main() -> None:
    run_app(app)
