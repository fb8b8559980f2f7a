"""A study report's plots, as SVG that a journal can take."""

import base64
import io
import textwrap

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_scndb.study.endpoints import Endpoint
from napari_scndb.study.statistics import Row, grouped

_WIDTH_INCHES = 7


def distribution_plot(endpoint: Endpoint, rows: list[Row]) -> str:
    """A stacked bar for each condition."""
    names = list(grouped(rows, "condition"))
    figure, axes = _bars(names, 1.1)
    start, colours = (
        np.zeros(len(names)),
        colormaps["RdBu"](np.linspace(0.15, 0.85, len(endpoint.words))),
    )
    for (value, word), colour in zip(endpoint.words.items(), colours, strict=True):
        widths = np.array([100 * row["proportion"] for row in rows if row["value"] == value])
        label = _literal(f"{value}: {word}" if endpoint.kind == "score" else word)
        bars = axes.barh(
            range(len(names)), widths, left=start, color=colour, ec="0.3", lw=0.4, label=label
        )
        axes.bar_label(
            bars, [f"{w:.0f}" if w >= 5 else "" for w in widths], label_type="center", fontsize=8
        )
        start += widths
    axes.set(xlim=(0, 100), xlabel="% of readings")
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    return _encoded(figure)


def forest_plot(names: list[str], rows: list[Row], label: str) -> str:
    """Differences with their intervals, and the margin if they have one."""
    figure, axes = _bars(names, 0.8)
    axes.axvline(0, color="0.6", linewidth=0.8)
    for place, row in enumerate(rows):
        axes.plot(row["mean"], place, "s", color="black")
        if row["ci_low"] is not None:
            axes.plot([row["ci_low"], row["ci_high"]], [place, place], color="black")
    if margin := rows[0].get("margin"):
        axes.axvline(-margin, color="firebrick", linestyle="--")
        label += "; the dashed line is the margin"
    axes.set_xlabel(label)
    return _encoded(figure)


def froc_plot(rows: list[Row]) -> str:
    figure = Figure((_WIDTH_INCHES, 3.2), layout="constrained")
    axes, by_condition = figure.subplots(), grouped(rows, "condition")
    curves = [
        axes.plot(
            [0, *(row["other_marks_per_image"] for row in own)],
            [0, *(row["sensitivity"] or 0 for row in own)],
            "o-",
            clip_on=False,
        )[0]
        for own in by_condition.values()
    ]
    axes.set(xlabel="Other marks per image", ylabel="Sensitivity", ylim=(0, 1), xlim=(0, None))
    figure.legend(curves, [*map(_literal, by_condition)], loc="outside right upper", frameon=False)
    return _encoded(figure)


def _bars(names: list[str], spare_inches: float) -> tuple[Figure, Axes]:
    labels = [_literal(name) for name in names]
    n_lines = max(label.count("\n") + 1 for label in labels)
    height = spare_inches + (0.2 + 0.16 * n_lines) * len(names)
    figure = Figure((_WIDTH_INCHES, height), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), labels, fontsize=9)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _literal(text: str) -> str:
    """Users' words are no formulas."""
    return textwrap.fill(text, 32, max_lines=3).replace("$", r"\$")


def _encoded(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
