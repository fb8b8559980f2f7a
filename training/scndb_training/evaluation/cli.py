"""The commands ``evaluate`` and ``safety``."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output
from napari_scndb.io.tables import write_table
from scndb_training.options import Checkpoint, Data, Device, Split, listed, numbers

_PICTURES = (".png", ".pdf", ".svg")


def evaluate(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="A CSV file, with a row per volume.")],
    model: Annotated[
        list[Path] | None,
        Option(help="A checkpoint, or 'default'. Repeat it to compare the first with the others."),
    ] = None,
    bart: Annotated[str, Option(help="Also score BART, with these wavelet weights.")] = "",
    method: Annotated[str, Option(help="Also score these methods, at their defaults.")] = "",
    split: Split = "test",
    anatomy: Annotated[str, Option(help="Only these anatomies.")] = "",
    source: Annotated[
        str, Option(help="magnitude, kspace, or both with a comma.")
    ] = "magnitude,kspace",
    mask: Annotated[str, Option(help="Mask kinds.")] = "equispaced_fraction",
    acceleration: Annotated[str, Option(help="Rates.")] = "4,8",
    center_lines: Annotated[int | None, Option(help="The centre as a count.")] = None,
    partial_fourier: Annotated[str | None, Option(help="One share, such as 6/8.")] = None,
    phase_resolution: Annotated[str | None, Option(help="One share, such as 0.5.")] = None,
    guide: Annotated[str, Option(help="Guides; raw simulates k-space if none is there.")] = "mask",
    simulation: Annotated[str, Option(help="coils, plain, or both with a comma.")] = "coils",
    steps: Annotated[str, Option(help="Step counts. Default: each model's own.")] = "",
    noise: Annotated[
        float, Option(min=0, max=1, help="Simulate raw data with this much noise.")
    ] = 0.0,
    volumes: Annotated[
        int | None, Option(min=1, help="Use at most this many per anatomy, evenly spread.")
    ] = None,
    samples: Annotated[int, Option(min=1, help="Above 1, also score the spread map.")] = 1,
    slices: Annotated[
        int | None, Option(min=1, help="Use at most this many per volume, evenly spread.")
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Mask seeds per volume.")] = 1,
    figure: Annotated[Path | None, Option(help="Draw the methods side by side.")] = None,
    time_figure: Annotated[Path | None, Option(help="Draw quality against time.")] = None,
    device: Device = "auto",
    overwrite: Annotated[bool, Option("--overwrite")] = False,
) -> None:
    """Score models on every combination of the listed settings, and print tables."""
    from napari_scndb.data.options import Options
    from scndb_training.evaluation.evaluate import (
        conditions_from,
        evaluate,
        label_methods,
        select_entries,
    )
    from scndb_training.evaluation.figures import Comparison, save_time_figure
    from scndb_training.evaluation.summary import margin_table, summary_table

    conditions = conditions_from(
        mask,
        acceleration,
        guide,
        simulation,
        steps,
        samples=samples,
        center_lines=center_lines,
        partial_fourier=partial_fourier,
        phase_resolution=phase_resolution,
    )
    files = [None if str(file) == "default" else file for file in model or [Path("default")]]
    choices = [Options(model=file, device=device) for file in files]
    for weight in numbers(bart, "--bart") if bart else ():
        choices.append(Options.of(method="bart", wavelet_weight=weight))
    models = label_methods(choices + [Options(method=name) for name in listed(method) if name])
    entries = select_entries(data, split, source, slices, anatomy, volumes)
    inputs = [data, *filter(None, files), *(file for e in entries for file in e.volume.files)]
    pictures = [path for path in (figure, time_figure) if path]
    if any(path.suffix.lower() not in _PICTURES for path in pictures):
        raise InputError(f"a figure's name ends in {', '.join(_PICTURES)}")
    if len({path.resolve() for path in (output, *pictures)}) <= len(pictures):
        raise InputError("the table and each figure need files of their own")
    for path in (output, *pictures):
        check_output(path, inputs, overwrite)

    comparison = Comparison()
    rows = evaluate(models, entries, conditions, repeats, noise, comparison.add)
    write_table(output, list(dict.fromkeys(name for row in rows for name in row)), rows)
    if figure:
        comparison.save(figure, sorted({entry.credit for entry in entries} - {""}))
    if time_figure:
        save_time_figure(rows, time_figure)
    print(summary_table(rows))
    if len(models) > 1:
        print(f"\n{margin_table(rows)}")


def safety(
    data: Data,
    model: Checkpoint = None,
    split: Split = "test",
    device: Device = "auto",
) -> None:
    """On each magnitude volume's middle slice: lesion contrast, and harm to a clean image."""
    from napari_scndb.methods.checkpoints import load_model
    from scndb_training.evaluation.evaluate import select_entries
    from scndb_training.evaluation.safety import intact_psnr, lesion_table

    loaded = load_model(model)
    volumes = [entry.volume for entry in select_entries(data, split, "magnitude", 1)]
    print(lesion_table(loaded, volumes, [4, 8], device))
    psnr = intact_psnr(loaded, volumes, device)
    changed = [value for value in psnr if value < math.inf]
    least = f"; the least PSNR of the others is {min(changed):.1f} dB" if changed else ""
    print(
        f"\n{len(psnr) - len(changed)} of {len(psnr)} fully sampled slices marked as undersampled "
        f"came back unchanged{least}"
    )
