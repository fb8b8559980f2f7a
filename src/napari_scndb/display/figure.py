"""One slice's panes as a figure for a paper or a report."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle
from numpy.typing import NDArray

from napari_scndb.data.captions import caption_of
from napari_scndb.data.record import RESEARCH_NOTICE
from napari_scndb.data.result import Region, Result
from napari_scndb.display.error_maps import ERROR_MAPS, PHASE_MAP, map_for
from napari_scndb.display.listing import input_title
from napari_scndb.display.measures import Measure
from napari_scndb.display.view import View, scale_bar_length, starting_window
from napari_scndb.errors import InputError

_PANE_INCHES = 2.6
_LETTER_PLACES = {
    "middle_left": (0.03, 0.5),
    "middle_right": (0.97, 0.5),
    "top_center": (0.5, 0.96),
}


def draw_figure(
    result: Result,
    index: int,
    window: tuple[float, float] | None = None,
    error_map: str = "absolute",
    region: Region | None = None,
    points: Sequence[tuple[int, int]] = (),
    measures: Sequence[Measure] = (),
) -> Figure:
    """The panes in a row, with the settings below. A region adds an enlarged second row."""
    if not result.finished[index]:
        raise InputError(f"slice {index + 1} is not reconstructed yet")
    view = View.of(result.volume.geometry)
    grey = ("gray", window or starting_window(result.volume, result.reference))
    metrics = result.slice_metrics(index)
    panes: list[tuple[str, NDArray, str | Colormap, tuple[float, float]]] = []
    if result.reference:
        panes.append((result.reference.reference_title, result.reference.image[index], *grey))
    for name, images, scores in (
        (input_title(result.volume), result.zero_filled, metrics and metrics.zero_filled),
        (result.method, result.image, metrics and metrics.reconstruction),
    ):
        suffix = f"\n{scores.in_brief()}" if scores else ""
        panes.append((name + suffix, images[index], *grey))
    error, n_grey = ERROR_MAPS[map_for(result, error_map)], len(panes)
    maps = [error] if result.phase is None else [error, PHASE_MAP]
    panes += [(kind.title, kind.compute(result, index), kind.colours, kind.limits) for kind in maps]

    _, dy, dx = view.spacing
    height, width = view(result.image[index]).shape
    n_rows = 2 if region else 1
    tall = float(np.clip(height * dy / (width * dx), 0.4, 2))
    size = (_PANE_INCHES * len(panes) + 0.5 * len(maps), _PANE_INCHES * tall * n_rows + 0.9)
    figure = Figure(figsize=size, layout="compressed")
    grid = figure.subplots(n_rows, len(panes), squeeze=False)
    for place, (title, image, colours, (low, high)) in enumerate(panes):
        grid[0, place].set_title(title, fontsize=9)
        for axes in grid[:, place]:
            axes.set_axis_off()
            drawn = axes.imshow(view(image), cmap=colours, vmin=low, vmax=high, aspect=dy / dx)
        if place >= n_grey:
            figure.colorbar(drawn, ax=grid[0, place], fraction=0.05).ax.tick_params(labelsize=7)
            if not maps[place - n_grey].is_anatomy:
                continue
        _annotate(grid[:, place], view, result.image.shape[1:], region, points)
        for measure in (measure for measure in measures if measure.slice == index):
            _add_measure(grid[0, place], view, result.image.shape[1:], measure)
    _add_scale_and_letters(grid[0, 0], view, width, dx)
    caption = f"Slice {index + 1}. {caption_of(result)}. {RESEARCH_NOTICE}"
    figure.supxlabel(textwrap.fill(caption, 42 * len(panes)), fontsize=7, parse_math=False)
    return figure


def _annotate(
    column: NDArray,
    view: View,
    shape: tuple[int, ...],
    region: Region | None,
    points: Sequence[tuple[int, int]],
) -> None:
    for y, x in view.to_screen(np.reshape(points, (-1, 2)), shape):
        for axes in column:
            axes.plot(x, y, "o", markersize=11, markerfacecolor="none", markeredgecolor="cyan")
    if region:
        (top, left), (bottom, right) = view.outline(region, shape)
        column[0].add_patch(
            Rectangle((left, top), right - left, bottom - top, fill=False, color="yellow")
        )
        column[1].set(xlim=(left, right), ylim=(bottom, top))


def _add_measure(axes: Axes, view: View, shape: tuple[int, ...], measure: Measure) -> None:
    outline, colour = view.to_screen(measure.outline(), shape), measure.colour
    axes.add_patch(Polygon(outline[:, ::-1], fill=False, color=colour, linewidth=0.8))
    text = str(measure.number)
    if not measure.is_roi:
        text += f": {measure.length_text(view.geometry.spacing)}"
    place = outline[:, 1].mean(), outline[:, 0].min()
    axes.text(*place, text, color=colour, fontsize=7, ha="center", va="bottom", clip_on=True)


def _add_scale_and_letters(axes: Axes, view: View, width: int, dx: float) -> None:
    style = {"color": "white", "fontsize": 8, "ha": "center", "transform": axes.transAxes}
    for edge, letters in view.letters().items():
        axes.text(*_LETTER_PLACES[edge], letters, dict(style), va="center")
    if view.geometry.spacing:
        millimetres = scale_bar_length(width * dx)
        fraction = millimetres / (width * dx)
        axes.plot([0.96 - fraction, 0.96], [0.03, 0.03], color="white", transform=axes.transAxes)
        axes.text(0.96 - fraction / 2, 0.05, f"{millimetres:g} mm", dict(style))
