"""A mosaic as a figure, and what it shows as arrays."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from napari_scndb.data.record import RESEARCH_NOTICE
from napari_scndb.data.result import Result
from napari_scndb.display.mosaic import Tiling
from napari_scndb.display.subbands import overlay_colours

_INCHES = 12


def draw_mosaic(
    tiling: Tiling,
    pixels: NDArray,
    limits: tuple[float, float],
    aspect: float,
    caption: str,
    overlay: NDArray | None = None,
) -> Figure:
    """``overlay`` is a second picture of the same tiling, drawn over the first in colour."""
    height, width = pixels.shape
    figure = Figure(
        figsize=(_INCHES, _INCHES * aspect * height / width + 0.8), layout="constrained"
    )
    axes = figure.subplots()
    axes.set_axis_off()
    axes.imshow(pixels, cmap="gray", vmin=limits[0], vmax=limits[1], aspect=aspect)
    if overlay is not None:
        axes.imshow(overlay_colours(overlay), aspect=aspect)
    for row, column, text in tiling.caption_places:
        axes.text(column, row, text, color="white", fontsize=8, ha="center", va="bottom")
    text = textwrap.fill(f"{caption}. {RESEARCH_NOTICE}", 170)
    figure.supxlabel(text, fontsize=8, parse_math=False)
    return figure


def save_arrays(path: Path, result: Result, index: int, arrays: dict[str, NDArray]) -> None:
    """As a NumPy archive, with the run's record."""
    contents: dict[str, Any] = {"record": np.array(result.record_text(slice=index)), **arrays}
    with path.open("wb") as file:
        np.savez_compressed(file, **contents)
