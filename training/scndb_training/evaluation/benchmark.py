"""Time and memory of the packaged model, the paper's preset and BART, each in a fresh process."""

import multiprocessing
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from skimage.transform import resize

from napari_scndb.cli.terminal import markdown_table, progress, warn
from napari_scndb.data.volume import Volume
from napari_scndb.errors import describe
from napari_scndb.io import open_sample
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.model import Model
from napari_scndb.methods.scndb.config import PRESETS
from napari_scndb.methods.scndb.network import BridgeNetworks
from napari_scndb.methods.scndb.restorer import BridgeModel
from napari_scndb.pipeline.run import reconstruct
from scndb_training.data.simulated_raw import with_simulated_kspace

_TITLES = [
    "run",
    "slices",
    "seconds",
    "a slice",
    "× default",
    "working memory, MB",
    "tissue PSNR, dB",
]


@dataclass(frozen=True)
class TimedRun:
    title: str
    n_slices: int
    model: str = "checkpoint"
    guide: str = "auto"
    steps: int | None = None
    batch_size: int | None = None
    variant: str = ""
    device: str = ""
    """The benchmark's own if empty."""


def plan_runs(n_slices: int, device: str, with_variants: bool) -> list[TimedRun]:
    # On a CPU the slow runs get one slice; their time is linear too.
    few = 1 if device == "cpu" else n_slices
    some = max(n_slices // 3, 1)
    runs = [
        TimedRun("default", n_slices),
        TimedRun("default", some),
        TimedRun("default, guide raw", max(n_slices // 9, few), guide="raw"),
        TimedRun("default, 20 steps", few, steps=20),
        TimedRun("paper preset, 20 steps", few, "paper"),
    ]
    if shutil.which("bart"):
        runs.append(TimedRun("BART", min(n_slices, 2), "bart", "raw", device="cpu"))
    else:
        warn("bart is not installed, so it is not measured")
    if device != "cpu":
        runs.append(TimedRun("default on the CPU", n_slices, device="cpu"))
    if with_variants:
        size = 4 if device == "cpu" else 1
        runs.append(TimedRun(f"default, batches of {size}", max(some, few), batch_size=size))
        for variant in ("channels first", "half precision", "compiled"):
            runs.append(TimedRun(f"default, {variant}", max(some, few), variant=variant))
    return runs


def benchmark(runs: list[TimedRun], side: int, model_file: Path | None, device: str) -> str:
    lines, pace = [], 0.0
    spawn = multiprocessing.get_context("spawn")
    with progress("runs", len(runs)) as advance:
        for timed in runs:
            with ProcessPoolExecutor(1, spawn) as pool:
                run = pool.submit(measure, timed, side, model_file, timed.device or device)
            advance()
            if timed.variant and (error := run.exception()):
                warn(f"{timed.title} does not run here: {describe(error)[:200]}")
                continue
            seconds, memory, psnr = run.result()
            each = seconds / timed.n_slices
            pace = pace or each
            figures = [f"{seconds:.2f}", f"{each:.3f}", f"{each / pace:.2f}", f"{memory / 1e6:.0f}"]
            score = "untrained" if timed.model == "paper" else f"{psnr:.2f}"
            lines.append([timed.title, str(timed.n_slices), *figures, score])
    return markdown_table(_TITLES, lines)


def measure(
    timed: TimedRun, side: int, model_file: Path | None, device: str
) -> tuple[float, float, float | None]:
    """Seconds with simulation and metrics, peak bytes beyond the result's own arrays, and score."""
    is_bart = timed.model == "bart"
    chosen = {"method": "bart"} if is_bart else {"model": _model(timed, model_file, device)}
    middle = resize(open_sample().image[12], (side, side), order=3, preserve_range=True).clip(0)

    def run(volume: Volume, steps: int | None) -> Any:
        if timed.guide == "raw":
            volume = with_simulated_kspace(volume, 0)
        options: dict[str, Any] = {"guide": timed.guide, "batch_size": timed.batch_size}
        return reconstruct(volume, steps=steps, device=device, **options, **chosen)

    volume = Volume.from_array(np.stack([middle] * timed.n_slices))
    _ = volume.image
    with _peak_memory(device) as peak:
        if not is_bart:
            # A first run builds filter banks and kernels. A GPU needs that for the batch's shape.
            run(Volume.from_array(middle) if device == "cpu" else volume, 1)
        started = time.perf_counter()
        result = run(volume, timed.steps)
        seconds = time.perf_counter() - started
    held = 0 if device.startswith("cuda") else result.image.nbytes + result.zero_filled.nbytes
    return seconds, peak() - held, result.metrics.reconstruction.tissue_psnr


def _model(timed: TimedRun, model_file: Path | None, device: str) -> Model:
    model = load_model(model_file)
    if timed.model == "paper":
        networks = _paper_networks(_count(model.networks.theta1))
        return BridgeModel(networks, replace(model.card, guides=["none"]), spares_intact=False)
    stages = model.networks.to(device).theta1.stages
    kind = torch.device(device).type
    if timed.variant == "channels first":
        model.networks.to(memory_format=torch.contiguous_format)
        for layer in model.networks.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    for stage in stages:
        # The U-Nets alone: the guides' complex arithmetic has neither form.
        if timed.variant == "half precision":
            stage.forward = torch.autocast(kind)(stage.forward)
        elif timed.variant == "compiled":
            stage.compile()
    return model


def _paper_networks(n_parameters: int) -> BridgeNetworks:
    """The paper's preset, with the last level's width that comes closest to this many."""
    paper = PRESETS["paper"]
    candidates = [replace(paper, widths=(*paper.widths[:-1], w)) for w in range(16, 513, 4)]
    with torch.device("meta"):
        best = min(candidates, key=lambda c: abs(_count(BridgeNetworks(c).theta1) - n_parameters))
    return BridgeNetworks(best).eval()


def _count(network: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


@contextmanager
def _peak_memory(device: str) -> Iterator[Callable[[], float]]:
    """On CUDA the GPU's memory; otherwise the growth of this process and its children."""
    if device.startswith("cuda"):
        yield lambda: torch.cuda.max_memory_allocated(device)
        return
    own, done = psutil.Process(), threading.Event()
    samples = [own.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(psutil.Error):
                # A child that has not yet become BART still counts this process's pages.
                bart = [child for child in own.children() if child.name() == "bart"]
                samples.append(sum(process.memory_info().rss for process in [own, *bart]))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: max(samples) - samples[0]
    finally:
        done.set()
