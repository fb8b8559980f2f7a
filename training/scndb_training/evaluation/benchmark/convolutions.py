"""How much of a slice's time the convolutions take, and how well they use the processor."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional

from napari_scndb.cli.terminal import markdown_table
from scndb_training.evaluation.benchmark.one_slice import Contender
from scndb_training.evaluation.benchmark.setup import Setup, best_seconds

_TITLES = [
    "guide",
    "fraction of the time",
    "GFLOP",
    "GFLOP/s",
    "matrix product, GFLOP/s",
    "numbers",
]


class ConvolutionMeter:
    """Runs ``work`` once, and adds up its convolutions."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.seconds, self.operations, self.dtype = 0.0, 0, torch.float32
        names = ("conv2d", "conv_transpose2d")
        measured: dict[str, Any] = {
            name: partial(self._measured, getattr(functional, name)) for name in names
        }
        with patch.multiple(functional, **measured):
            started = time.perf_counter()
            work()
            self.all_seconds = time.perf_counter() - started

    def _measured(
        self, convolve: Any, images: Tensor, weight: Tensor, *more: Any, **named: Any
    ) -> Tensor:
        started = time.perf_counter()
        output = convolve(images, weight, *more, **named)
        self.seconds += time.perf_counter() - started
        coarse = images if convolve is torch.conv_transpose2d else output
        self.operations += 2 * coarse.numel() * weight.shape[1:].numel()
        if output.dtype != torch.float32:
            self.dtype = output.dtype
        return output


def convolution_table(setup: Setup) -> str:
    volume, rows = setup.raw(), []
    for guide in ("raw", "mask"):
        work = Contender(volume, model=setup.model_file, guide=guide, steps=1, device="cpu")
        meter = min((ConvolutionMeter(work) for _ in range(3)), key=lambda m: m.all_seconds)
        rates = meter.operations / meter.seconds, _peak_rate(meter.dtype, setup.side)
        rows.append(
            [
                f"`{guide}`",
                f"{meter.seconds / meter.all_seconds:.0%}",
                f"{meter.operations / 1e9:.1f}",
                *(f"{rate / 1e9:.0f}" for rate in rates),
                str(meter.dtype).removeprefix("torch."),
            ]
        )
    return markdown_table(_TITLES, rows)


@cache
def _peak_rate(dtype: torch.dtype, side: int) -> float:
    """Operations a second in the fastest of three products of square matrices."""
    matrices = [torch.rand(factor * side, factor * side).to(dtype) for factor in (2, 4, 6)]
    seconds = best_seconds([partial(torch.mm, matrix, matrix) for matrix in matrices])
    return max(2 * len(matrix) ** 3 / own for matrix, own in zip(matrices, seconds, strict=True))
