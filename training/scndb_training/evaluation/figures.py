"""An evaluation's two pictures: the methods side by side, and quality against time."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from numpy.typing import NDArray

from napari_scndb.data.result import Result
from napari_scndb.data.volume import Volume
from napari_scndb.display.comparison import Comparison, cells_of
from napari_scndb.io.atomic import write_atomically
from napari_scndb.pipeline.rows import Row
from scndb_training.evaluation.summary import Rows, by_columns, mean, seconds_per_slice

_MAX_ANATOMIES = 4


class FirstCases:
    """Keeps the middle slice of each anatomy's first volume. Nothing is picked for its looks."""

    def __init__(self) -> None:
        self._cases: dict[str, tuple[int, Volume]] = {}
        self._pictures: dict[tuple, NDArray] = {}

    def add(self, row: Row, result: Result) -> None:
        assert result.reference
        if len(self._cases) < _MAX_ANATOMIES:
            self._cases.setdefault(row["anatomy"], (row["seed"], result.reference))
        if row["seed"] in (seed for seed, _ in self._cases.values()):
            self._pictures[_run_of(row)] = result.image[result.volume.shape[0] // 2].copy()

    def save(self, path: Path, rows: Rows, credits: list[str]) -> None:
        parts: list[Comparison] = []
        for anatomy, (seed, reference) in self._cases.items():
            own = [_named(row) | {"run": _run_of(row)} for row in rows if row["seed"] == seed]
            cells = cells_of(own, lambda row: self._pictures[row["run"]])
            note = ". ".join(
                [f"Anatomy: {anatomy}", *credits * (len(parts) == len(self._cases) - 1)]
            )
            parts.append(Comparison(reference, reference.shape[0] // 2, cells, note=note))
        widths, heights = zip(*(part.inches for part in parts), strict=True)
        figure = Figure(figsize=(max(widths), sum(heights)))
        for place, part in enumerate(parts):
            below = sum(heights[place + 1 :]) / sum(heights)
            part.draw(
                figure, (0, below, widths[place] / max(widths), heights[place] / sum(heights))
            )
        _save(figure, path)


def _named(row: Row) -> Row:
    """As the tables name it, which for a method without weights covers its parameters."""
    return row if row["model_sha256"] else row | {"title": row["model"], "parameters": ""}


def _run_of(row: Row) -> tuple:
    names = ("seed", "data", "sampling", "method", "parameters", "model_sha256", "guide", "steps")
    return tuple(row[name] for name in names)


def save_time_figure(rows: Rows, path: Path) -> None:
    """A line for each method and setting; each point is labelled with its step count."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for members in by_columns(rows, ("model", "guide", "data", "sampling")).values():
        by_steps = sorted(by_columns(members, ["steps"]).items())
        points = [
            (
                seconds_per_slice(own),
                mean(own, "tissue_psnr") - mean(own, "zero_filled_tissue_psnr"),
            )
            for _, own in by_steps
        ]
        label = "{model}, guide {guide}; {data}, {sampling}".format(**members[0])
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
