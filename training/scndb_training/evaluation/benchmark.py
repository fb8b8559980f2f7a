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

from napari_scndb.cli.terminal import progress, warn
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
from scndb_training.evaluation.bart import Bart
from scndb_training.evaluation.summary import markdown_table

_BART_WEIGHT = 0.003
_TITLES = ["run", "slices", "seconds", "a slice", "× default", "working memory, MB", "PSNR, dB"]


@dataclass(frozen=True)
class Trial:
    title: str
    n_slices: int
    model: str = "checkpoint"
    guide: str = "auto"
    steps: int | None = None
    batch_size: int | None = None
    variant: str = ""
    device: str = ""
    """The benchmark's own if empty."""


def plan_trials(n_slices: int, device: str, with_variants: bool) -> list[Trial]:
    # On a CPU the slow runs get one slice; their time is linear too.
    few = 1 if device == "cpu" else n_slices
    some = max(n_slices // 3, 1)
    trials = [
        Trial("default", n_slices),
        Trial("default", some),
        Trial("default, guide raw", max(n_slices // 9, few), guide="raw"),
        Trial("default, 20 steps", few, steps=20),
        Trial("paper preset, 20 steps", few, "paper"),
    ]
    if shutil.which("bart"):
        trials.append(Trial("BART", min(n_slices, 2), "bart", "raw", device="cpu"))
    else:
        warn("bart is not installed, so it is not measured")
    if device != "cpu":
        trials.append(Trial("default on the CPU", n_slices, device="cpu"))
    if with_variants:
        size = 4 if device == "cpu" else 1
        trials.append(Trial(f"default, batches of {size}", max(some, few), batch_size=size))
        for variant in ("channels first", "half precision", "compiled"):
            trials.append(Trial(f"default, {variant}", max(some, few), variant=variant))
    return trials


def benchmark(trials: list[Trial], side: int, model_file: Path | None, device: str) -> str:
    lines, pace = [], 0.0
    spawn = multiprocessing.get_context("spawn")
    with progress("runs", len(trials)) as advance:
        for trial in trials:
            with ProcessPoolExecutor(1, spawn) as pool:
                run = pool.submit(measure, trial, side, model_file, trial.device or device)
            advance()
            if trial.variant and (error := run.exception()):
                warn(f"{trial.title} does not run here: {describe(error)[:200]}")
                continue
            seconds, memory, psnr = run.result()
            each = seconds / trial.n_slices
            pace = pace or each
            figures = [f"{seconds:.2f}", f"{each:.3f}", f"{each / pace:.2f}", f"{memory / 1e6:.0f}"]
            score = "untrained" if trial.model == "paper" else f"{psnr:.2f}"
            lines.append([trial.title, str(trial.n_slices), *figures, score])
    return markdown_table(_TITLES, lines)


def measure(
    trial: Trial, side: int, model_file: Path | None, device: str
) -> tuple[float, float, float | None]:
    """Seconds with simulation and metrics, peak bytes beyond the result's own arrays, and PSNR."""
    model = _model(trial, model_file, device)
    middle = resize(open_sample().image[12], (side, side), order=3, preserve_range=True).clip(0)

    def run(volume: Volume, steps: int | None) -> Any:
        if trial.guide == "raw":
            volume = with_simulated_kspace(volume, 0)
        options: dict[str, Any] = {"guide": trial.guide, "batch_size": trial.batch_size}
        return reconstruct(volume, model=model, steps=steps, device=device, **options)

    volume = Volume.from_array(np.stack([middle] * trial.n_slices))
    _ = volume.image
    with _peak_memory(device) as peak:
        if trial.model != "bart":
            # A first run builds filter banks and kernels. A GPU needs that for the batch's shape.
            run(Volume.from_array(middle) if device == "cpu" else volume, 1)
        started = time.perf_counter()
        result = run(volume, trial.steps)
        seconds = time.perf_counter() - started
    held = 0 if device.startswith("cuda") else result.image.nbytes + result.zero_filled.nbytes
    return seconds, peak() - held, result.metrics.reconstruction.psnr


def _model(trial: Trial, model_file: Path | None, device: str) -> Model:
    if trial.model == "bart":
        return Bart(_BART_WEIGHT)
    model = load_model(model_file)
    if trial.model == "paper":
        networks = _paper_networks(_count(model.networks.theta1))
        return BridgeModel(networks, replace(model.card, guides=["none"]), spares_intact=False)
    stages = model.networks.to(device).theta1.stages
    kind = torch.device(device).type
    if trial.variant == "channels first":
        model.networks.to(memory_format=torch.contiguous_format)
        for layer in model.networks.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    for stage in stages:
        # The U-Nets alone: the guides' complex arithmetic has neither form.
        if trial.variant == "half precision":
            stage.forward = torch.autocast(kind)(stage.forward)
        elif trial.variant == "compiled":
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
