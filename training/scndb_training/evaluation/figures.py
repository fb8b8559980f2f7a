"""An evaluation's two pictures: the methods side by side, and quality against time."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from numpy.typing import NDArray

from napari_scndb.data.result import Result
from napari_scndb.display.view import View, window_of
from napari_scndb.io.atomic import write_atomically
from scndb_training.evaluation.summary import Rows, grouped, mean, seconds_per_slice

_MAX_ANATOMIES, _MAX_COLUMNS = 4, 12
_ERROR_LIMIT = 0.2
_PANE_INCHES = 2.0


class Comparison:
    """Keeps the middle slice of each anatomy's first volume, under the first mask. Nothing is
    picked for its looks."""

    def __init__(self) -> None:
        self._cases: dict[str, tuple[dict[str, Any], dict[str, tuple[NDArray, str]]]] = {}

    def add(self, row: dict[str, Any], result: Result) -> None:
        index, view = result.volume.shape[0] // 2, View.of(result.volume.geometry)
        metrics = result.slice_metrics(index)
        assert result.reference and metrics

        def pane(images: NDArray, scores: Any) -> tuple[NDArray, str]:
            note = "tissue {} dB, SSIM {}".format(*scores.formatted()) if scores else row["anatomy"]
            return np.array(view(images[index])), note

        if row["anatomy"] not in self._cases:
            if len(self._cases) == _MAX_ANATOMIES:
                return
            inputs = {
                "Reference": pane(result.reference.image, None),
                "Zero-filled": pane(result.zero_filled, metrics.zero_filled),
            }
            self._cases[row["anatomy"]] = row, inputs
        first, panes = self._cases[row["anatomy"]]
        is_same_case = all(row[k] == first[k] for k in ("seed", "mask", "acceleration", "data"))
        if is_same_case and len(panes) < _MAX_COLUMNS:
            title = f"{row['model']}\nguide {row['guide']}, steps {row['steps']}"
            panes[title] = pane(result.image, metrics.reconstruction)

    def save(self, path: Path, credits: list[str]) -> None:
        cases = list(self._cases.values())
        titles = list(dict.fromkeys(title for _, panes in cases for title in panes))
        size = (_PANE_INCHES * len(titles), 2.15 * _PANE_INCHES * len(cases) + 0.9)
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(2 * len(cases), len(titles), squeeze=False)
        for axes in grid.flat:
            axes.set_axis_off()
        for place, (_, panes) in enumerate(cases):
            reference = panes["Reference"][0]
            low, high = window_of(reference[None])
            for title, (image, note) in panes.items():
                above, below = grid[2 * place : 2 * place + 2, titles.index(title)]
                above.imshow(image, cmap="gray", vmin=low, vmax=high)
                above.set_title(f"{title}\n{note}", fontsize=9, parse_math=False)
                if title != "Reference":
                    limit = _ERROR_LIMIT * reference.max()
                    below.imshow(np.abs(image - reference), cmap="inferno", vmin=0, vmax=limit)
        settings = dict.fromkeys(
            f"{row['data']}, {row['mask']}, true rate {row['true_acceleration']:.2f}×"
            for row, _ in cases
        )
        caption = [f"Below: the absolute error, up to {_ERROR_LIMIT:.0%} of the peak", *settings]
        text = textwrap.fill(". ".join([*caption, *credits]) + ".", 28 * len(titles))
        figure.supxlabel(text, fontsize=9, parse_math=False)
        _save(figure, path)


def save_time_figure(rows: Rows, path: Path) -> None:
    """A line for each method and setting; each point is labelled with its step count."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for members in grouped(rows, ("model", "guide", "data", "mask", "acceleration")).values():
        by_steps = sorted(grouped(members, ["steps"]).items())
        points = [
            (
                seconds_per_slice(own),
                mean(own, "tissue_psnr") - mean(own, "zero_filled_tissue_psnr"),
            )
            for _, own in by_steps
        ]
        label = "{model}, guide {guide}; {data}, {mask}, {acceleration:g}×".format(**members[0])
        axes.plot(*zip(*points, strict=True), "o-", label=label.replace("$", r"\$"))
        for ((steps,), _), point in zip(by_steps, points, strict=True):
            axes.annotate(str(steps), point, xytext=(4, 4), textcoords="offset points")
    axes.set(xscale="log", xlabel=f"seconds a slice on {rows[0]['device']}")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    axes.set(ylabel="mean tissue PSNR over zero-filled, dB")
    axes.legend(fontsize=8)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with write_atomically(path) as draft:
        figure.savefig(draft, dpi=110)
