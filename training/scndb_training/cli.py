"""The ``scndb-train`` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_scndb.cli.terminal import make_app, require_extra, run_app, tell, warn
from napari_scndb.errors import InputError
from napari_scndb.io.tables import write_table
from napari_scndb.pipeline.grid import numbers
from scndb_training.evaluation import cli as evaluation
from scndb_training.federated import cli as federation
from scndb_training.options import Checkpoint, Data, Device, Folder, Name, Split

app = make_app("Train and evaluate SC-NDB checkpoints, at one site or across several.")


@app.command()
def fit(
    data: Data,
    output: Folder,
    preset: Annotated[
        str | None,
        Option(help="default, finetune (with --init), paper, denoiser or a packaged recipe."),
    ] = None,
    recipe: Annotated[Path | None, Option(help="A TOML file that changes the preset.")] = None,
    init: Annotated[
        str | None, Option(help="Fine-tune this checkpoint; 'default' and 'paper' are packaged.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The run's length.")] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    name: Name = "custom",
    device: Device = "auto",
    devices: Annotated[int, Option(min=1, help="GPUs or CPU processes per node.")] = 1,
    nodes: Annotated[int, Option(min=1)] = 1,
    workers: Annotated[int, Option(min=0, help="Processes that prepare batches.")] = 0,
) -> None:
    """Train a checkpoint on fully sampled scans."""
    require_extra("lightning", "train")
    from scndb_training.fitting.fit import fit
    from scndb_training.fitting.request import FitRequest
    from scndb_training.fitting.trainer import Hardware

    request = FitRequest.read(preset, recipe, init, steps=steps, seed=seed)
    path = fit(data, output, request, name, Hardware(device, devices, nodes, workers))
    tell(f"checkpoint: {path}")


@app.command()
def split(
    data: Annotated[Path, Argument(help="A folder of scans, one in each file.")],
    subjects: Annotated[str, Option(help="How many for train, val and test, such as 360,8,20.")],
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Write a manifest.csv into a folder of scans, with its subjects split at random."""
    from scndb_training.data.manifest import manifest_rows

    counts = [int(count) for part in subjects.split(",") for count in numbers(part, "--subjects")]
    path = data / "manifest.csv"
    if path.exists():
        raise InputError(f"{path} exists; move it away to split the folder anew")
    write_table(path, ["file", "split", "subject"], manifest_rows(data, counts, seed, warn))
    tell(f"manifest: {path}")


@app.command()
def table(
    name: Annotated[str, Argument(help="ablation (the paper's Table 4) or baselines.")],
    data: Data,
    output: Folder,
    preset: Annotated[str, Option(help="paper-small, paper-knee or paper-ixi.")] = "paper-small",
    recipe: Annotated[Path | None, Option(help="A TOML file that changes the preset.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Each run's length.")] = None,
    seeds: Annotated[int, Option(min=1, help="Runs for each row.")] = 2,
    split: Split = "test",
    source: evaluation.Source = "magnitude,kspace",
    slices: Annotated[int | None, Option(min=1, help="Score at most this many per volume.")] = None,
    device: Device = "auto",
    workers: Annotated[int, Option(min=0, help="Processes that prepare batches.")] = 0,
) -> None:
    """Train and score each row of one of the paper's tables, at equal steps."""
    require_extra("lightning", "train")
    from scndb_training.evaluation.paper_tables import PaperTable
    from scndb_training.evaluation.selection import select_entries
    from scndb_training.fitting.request import FitRequest
    from scndb_training.fitting.trainer import Hardware

    request = FitRequest.read(preset, recipe, None, steps=steps)
    wanted = PaperTable(name, request, seeds, Hardware(device, n_workers=workers))
    rows = wanted.scores(data, output, select_entries(data, split, source, slices))
    evaluation.write_scores(output / f"{name}-scores.csv", rows, overwrite=True)
    print(wanted.markdown(rows))


@app.command()
def combine(
    image: Annotated[Path, Argument(help="The checkpoint whose network for images is taken.")],
    raw: Annotated[Path, Argument(help="The checkpoint whose network for raw data is taken.")],
    output: Annotated[Path, Option("--output", "-o", help="The new checkpoint's file.")],
    name: Name = "custom",
    default_steps: Annotated[
        int | None, Option(min=1, help="On magnitude images. Default: IMAGE's.")
    ] = None,
    default_raw_steps: Annotated[
        int | None, Option(min=1, help="On raw data. Default: RAW's.")
    ] = None,
    half: Annotated[bool, Option("--half", help="Store float16, for half the size.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Make one checkpoint from two that were trained apart, for images and for raw data."""
    import torch

    from napari_scndb.io.atomic import check_output
    from napari_scndb.methods.checkpoints import save_model
    from scndb_training.fitting.combine import combined

    check_output(output, [image, raw], overwrite)
    networks, card = combined(image, raw, name, default_steps, default_raw_steps)
    save_model(networks, card, output, torch.float16 if half else torch.float32)
    tell(f"checkpoint: {output}")


@app.command()
def benchmark(
    model: Checkpoint = None,
    slices: Annotated[int, Option(min=1, max=1000)] = 36,
    size: Annotated[int, Option(min=64, max=1024, help="Pixels a side.")] = 320,
    variants: Annotated[
        bool, Option("--variants", help="Also 20 steps, the model paper, batches and compiling.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Print time and memory, beside GRAPPA and BART."""
    require_extra("psutil", "train")
    from napari_scndb.methods.devices import pick_device
    from scndb_training.evaluation.benchmark.report import paragraphs
    from scndb_training.evaluation.benchmark.setup import Setup

    for paragraph in paragraphs(Setup(size, model, pick_device(device)), slices, variants):
        print(paragraph, end="\n\n", flush=True)


app.command()(evaluation.evaluate)
app.command()(evaluation.safety)
app.command()(federation.adapt)
app.command()(federation.federate)
app.add_typer(federation.app, name="federation")


def main() -> None:
    run_app(app)
