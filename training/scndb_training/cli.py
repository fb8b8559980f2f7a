"""The ``scndb-train`` command."""

from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Annotated

from typer import Argument, Option

from napari_scndb.io.atomic import check_output
from napari_scndb.tables import write_table
from napari_scndb.terminal import make_app, require_extra, run_app, tell

app = make_app("Train and evaluate SC-NDB checkpoints.")

Data = Annotated[Path, Argument(help="A folder of scans, or a manifest (CSV).")]
Device = Annotated[str, Option(help="cuda, mps, cpu, or auto for the best.")]


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The run's folder. Reuse it to resume.")],
    preset: Annotated[
        str | None, Option(help="default, paper, or finetune (the default with --init).")
    ] = None,
    recipe: Annotated[Path | None, Option(help="A TOML file that changes the preset.")] = None,
    init: Annotated[
        str | None, Option(help="Fine-tune this checkpoint; 'default' is the packaged one.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The run's length.")] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    name: Annotated[str, Option(help="The model's name, which results record.")] = "custom",
    device: Device = "auto",
    devices: Annotated[int, Option(min=1, help="GPUs or CPU processes per node.")] = 1,
    nodes: Annotated[int, Option(min=1)] = 1,
    workers: Annotated[int, Option(min=0, help="Processes that prepare batches.")] = 0,
) -> None:
    """Train a checkpoint on fully sampled scans."""
    require_extra("lightning", "train")
    from napari_scndb.model.checkpoint import load_model
    from scndb_training.fit import fit
    from scndb_training.recipe import load_recipe

    settings = load_recipe(preset or ("finetune" if init else "default"), recipe)
    settings = replace(
        settings, steps=steps or settings.steps, seed=settings.seed if seed is None else seed
    )
    start = None if init is None else load_model(None if init == "default" else init)
    path = fit(
        data,
        output,
        settings,
        start=start,
        name=name,
        device=device,
        n_devices=devices,
        n_nodes=nodes,
        n_workers=workers,
    )
    tell(f"checkpoint: {path}")


@app.command()
def evaluate(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="A CSV file, with a row per volume.")],
    model: Annotated[Path | None, Option(help="A checkpoint. Default: the packaged one.")] = None,
    split: Annotated[str, Option(help="Splits, with commas between; or all.")] = "test",
    source: Annotated[
        str, Option(help="magnitude, kspace, or both with a comma.")
    ] = "magnitude,kspace",
    mask: Annotated[str, Option(help="Mask kinds.")] = "equispaced_fraction",
    acceleration: Annotated[str, Option(help="Rates.")] = "4,8",
    guide: Annotated[str, Option(help="Guides; raw simulates k-space if none is there.")] = "mask",
    simulation: Annotated[str, Option(help="coils, plain, or both with a comma.")] = "coils",
    steps: Annotated[str, Option(help="Step counts.")] = "1",
    samples: Annotated[int, Option(min=1, help="Above 1, also score the spread map.")] = 1,
    slices: Annotated[
        int | None, Option(min=1, help="Use at most this many per volume, evenly spread.")
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Mask seeds per volume.")] = 1,
    device: Device = "auto",
    overwrite: Annotated[bool, Option("--overwrite")] = False,
) -> None:
    """Score a checkpoint on every combination of the listed settings, and print tables."""
    from napari_scndb.model.checkpoint import load_model
    from scndb_training.evaluate import conditions_from, evaluate, select_entries
    from scndb_training.summary import summary_table

    conditions = conditions_from(mask, acceleration, guide, simulation, steps, samples)
    entries = select_entries(data, split, source, slices)
    inputs = [data, *(file for entry in entries for file in entry.volume.files)]
    check_output(output, inputs, overwrite)
    rows = evaluate(load_model(model), entries, conditions, repeats, device)
    write_table(output, list(rows[0]), rows)
    print(summary_table(rows))


@app.command()
def safety(
    data: Data,
    model: Annotated[Path | None, Option(help="A checkpoint. Default: the packaged one.")] = None,
    split: Annotated[str, Option(help="Splits, with commas between; or all.")] = "test",
    device: Device = "auto",
) -> None:
    """On each magnitude volume's middle slice: lesion contrast, and harm to a clean image."""
    from napari_scndb.model.checkpoint import load_model
    from scndb_training.evaluate import select_entries
    from scndb_training.safety import intact_psnr, lesion_table

    loaded = load_model(model)
    volumes = [entry.volume for entry in select_entries(data, split, "magnitude", 1)]
    print(lesion_table(loaded, volumes, [4, 8], device))
    psnr = intact_psnr(loaded, volumes, device)
    print(
        f"\n{len(psnr)} fully sampled slices marked as undersampled: "
        f"median {median(psnr):.1f} dB, least {min(psnr):.1f} dB"
    )


def main() -> None:
    run_app(app)
