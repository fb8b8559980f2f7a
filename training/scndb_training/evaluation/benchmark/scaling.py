"""Time and memory of whole volumes, each run in a fresh process."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import psutil
import torch

from napari_scndb.cli.terminal import markdown_table, progress, warn
from napari_scndb.errors import describe
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.model import Model
from napari_scndb.methods.packaged import PACKAGED
from napari_scndb.methods.scndb.unet import UNet
from napari_scndb.pipeline.run import reconstruct
from scndb_training.evaluation.benchmark.setup import Setup

_TITLES = [
    "run",
    "slices",
    "seconds",
    "a slice",
    "× first row",
    "working memory, MB",
    "tissue PSNR, dB",
]
_PAPER = "the model paper"


@dataclass(frozen=True)
class TimedRun:
    title: str
    n_slices: int
    is_raw: bool = False
    steps: int | None = None
    batch_size: int | None = None
    variant: str = ""
    device: str = ""
    """The benchmark's own if empty."""
    n_threads: int | None = None
    """torch's own count if None."""


def plan_runs(n_slices: int, device: str, with_variants: bool) -> list[TimedRun]:
    third, ninth = (max(n_slices // part, 1) for part in (3, 9))
    runs = [TimedRun("image", count) for count in (n_slices, third)]
    raw_counts = (third, ninth) if device == "cpu" else (n_slices, third)
    runs += [TimedRun("raw data", count, is_raw=True) for count in raw_counts]
    if device != "cpu":
        runs.append(TimedRun("image, on the CPU", third, device="cpu"))
    else:
        count, cores = (2, "two cores") if torch.get_num_threads() == 1 else (1, "one core")
        runs += [
            TimedRun(f"image, on {cores}", n_slices, n_threads=count),
            TimedRun(f"raw data, on {cores}", third, is_raw=True, n_threads=count),
        ]
    if with_variants:
        few, size = (1, 4) if device == "cpu" else (n_slices, 1)
        runs += [
            TimedRun("image, 20 steps", few, steps=20),
            TimedRun(f"image, {_PAPER}, 20 steps", few, variant=_PAPER),
            TimedRun(f"image, batches of {size}", third, batch_size=size),
            *(TimedRun(f"image, {v}", third, variant=v) for v in ("channels first", "compiled")),
        ]
    return list(dict.fromkeys(runs))


def scaling_table(runs: list[TimedRun], setup: Setup) -> str:
    lines, pace = [], 0.0
    spawn = multiprocessing.get_context("spawn")
    with progress("runs", len(runs)) as advance:
        for timed in runs:
            with ProcessPoolExecutor(1, spawn, _keep_to_cores, (timed, setup)) as pool:
                run = pool.submit(measure, timed, setup)
            advance()
            if timed.variant and (error := run.exception()):
                warn(f"{timed.title} does not run here: {describe(error)[:200]}")
                continue
            seconds, memory, psnr = run.result()
            each = seconds / timed.n_slices
            pace = pace or each
            figures = [f"{seconds:.2f}", f"{each:.3f}", f"{each / pace:.2f}", f"{memory / 1e6:.0f}"]
            lines.append([timed.title, str(timed.n_slices), *figures, f"{psnr:.2f}"])
    return markdown_table(_TITLES, lines)


def _keep_to_cores(timed: TimedRun, setup: Setup) -> None:
    """Or the threads that read ahead would give a run on one core the use of a second."""
    if (timed.device or setup.device) == "cpu" and hasattr(os, "sched_setaffinity"):
        count = timed.n_threads or torch.get_num_threads()
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def measure(timed: TimedRun, setup: Setup) -> tuple[float, float, float | None]:
    """Seconds with simulation and metrics, peak bytes beyond the result's own arrays, and score."""
    device, make = timed.device or setup.device, setup.raw if timed.is_raw else setup.images
    if timed.n_threads:
        torch.set_num_threads(timed.n_threads)
    file = PACKAGED["paper"] if timed.variant == _PAPER else setup.model_file
    model = _varied(load_model(file), timed.variant, device)
    run = partial(reconstruct, model=model, device=device, batch_size=timed.batch_size)
    volume = make(timed.n_slices)
    first = make(torch.get_num_threads()) if device == "cpu" else volume
    _ = volume.image
    with _peak_memory(device) as peak:
        # A first run builds kernels and claims memory: for each core, or for a GPU's batch.
        run(first, steps=timed.steps)
        started = time.perf_counter()
        result = run(volume, steps=timed.steps)
        seconds = time.perf_counter() - started
    arrays = (result.image, result.zero_filled, result.error_bound)
    held = 0 if device.startswith("cuda") else sum(a.nbytes for a in arrays if a is not None)
    assert result.metrics
    return seconds, peak() - held, result.metrics.reconstruction.tissue_psnr


def _varied(model: Model, variant: str, device: str) -> Model:
    for layer in model.networks.to(device).modules():
        if variant == "channels first" and isinstance(layer, torch.nn.Conv2d):
            layer.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        elif variant == "compiled" and isinstance(layer, UNet):
            layer.compile()  # the complex arithmetic around the U-Nets does not compile
    return model


@contextmanager
def _peak_memory(device: str) -> Iterator[Callable[[], float]]:
    """On CUDA the GPU's memory; otherwise the growth of this process."""
    if device.startswith("cuda"):
        yield lambda: torch.cuda.max_memory_allocated(device)
        return
    own, done = psutil.Process(), threading.Event()
    samples = [own.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(own.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: max(samples) - samples[0]
    finally:
        done.set()
