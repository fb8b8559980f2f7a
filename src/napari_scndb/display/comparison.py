"""One slice under several methods and masks, as a figure for a paper."""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from numpy.typing import NDArray

from napari_scndb.data.lesions import lesion_unit, pixel_spacing
from napari_scndb.data.record import RESEARCH_NOTICE
from napari_scndb.data.result import Region
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.display.answer import CURVES
from napari_scndb.display.error_maps import ERROR_MAPS
from napari_scndb.display.row_names import RowNames
from napari_scndb.display.view import View, window_of
from napari_scndb.physics.lesion import Lesion
from napari_scndb.pipeline.rows import Row

MAX_METHODS, MAX_MASKS = 12, 16
_CELL_INCHES = 2.0
# In cells' widths.
_GAP, _LEFT, _TITLE, _SCORES, _LINE = 0.03, 0.22, 0.26, 0.12, 0.075
_ERROR = ERROR_MAPS["absolute"]


@dataclass(frozen=True)
class Cell:
    """The image of one method under one mask, with the row that scores it."""

    method: str
    mask: str
    row: Row
    image: NDArray


def cells_of(rows: Sequence[Row], picture: Callable[[Row], NDArray]) -> list[Cell]:
    """Masks by rising rate. Beyond the limits, the first methods and evenly spread masks."""
    names = RowNames(rows)
    methods = list(dict.fromkeys(map(names.method, rows)))[:MAX_METHODS]
    by_rate = sorted(rows, key=lambda row: row["true_acceleration"] or 0)
    masks = list(dict.fromkeys(map(names.mask, by_rate)))
    masks = [masks[index] for index in spread_indices(len(masks), MAX_MASKS)]
    by_place = {(names.method(row), names.mask(row)): row for row in rows}
    places = [place for place in product(methods, masks) if place in by_place]
    return [Cell(*place, by_place[place], picture(by_place[place])) for place in places]


class Comparison:
    """Methods run down and masks across. Under each image lie a region of it and its error."""

    def __init__(
        self,
        reference: Volume,
        index: int,
        cells: Sequence[Cell],
        region: Region | None = None,
        window: tuple[float, float] | None = None,
        note: str = "",
    ) -> None:
        self.reference, self.index, self.cells = reference, index, cells
        self.region = region or _default_region(reference, index, cells)
        self._quoted = _central_lesion(reference, index, self.region)
        self.window = window or window_of(reference.image)
        self._view, self._peak = View.of(reference.geometry), float(reference.image.max())
        self.methods = list(dict.fromkeys(cell.method for cell in cells))
        rates = {cell.mask: cell.row["true_acceleration"] for cell in cells}
        self.masks = dict(sorted(rates.items(), key=lambda item: item[1] or 0))
        self._tall = self._height_over_width(reference.shape[1:])
        self._pitch = self._tall + 0.5 * max(self._tall, 1) + _SCORES + 2 * _GAP
        self._width = _GAP + _LEFT + (len(self.masks) + 1) * (1 + _GAP)
        self._caption = textwrap.wrap(self._describe(note), round(35 * self._width))
        self._height = _TITLE + len(self.methods) * self._pitch + _LINE * (len(self._caption) + 1)

    @property
    def inches(self) -> tuple[float, float]:
        return _CELL_INCHES * self._width, _CELL_INCHES * self._height

    def figure(self) -> Figure:
        figure = Figure(figsize=self.inches)
        self.draw(figure)
        return figure

    def draw(self, figure: Figure, place: tuple[float, float, float, float] = (0, 0, 1, 1)) -> None:
        # One set of axes holds every pane: Matplotlib's time goes by their number.
        axes = figure.add_axes(place)
        axes.set_axis_off()
        axes.set(xlim=(-_GAP, self._width - _GAP), ylim=(self._height - _TITLE, -_TITLE))
        truth = self.reference.image[self.index]
        self._draw_cell(axes, 0, 0, truth, None, self.reference.lesion_notice)
        _write(axes, 0.5, -_GAP, self.reference.reference_title, va="bottom")
        columns = {
            mask: _LEFT + (column + 1) * (1 + _GAP) for column, mask in enumerate(self.masks)
        }
        for mask, rate in self.masks.items():
            timing = f"\ntrue {rate:.2f}×, {1 / rate:.0%} of the time" if rate else ""
            _write(axes, columns[mask] + 0.5, -_GAP, textwrap.fill(mask, 34) + timing, va="bottom")
        for line, method in enumerate(self.methods):
            middle, name = (line + 0.45) * self._pitch, textwrap.fill(method, 44)
            _write(axes, 1 + _LEFT, middle, name, rotation=90, ha="right", va="center")
        for cell in self.cells:
            left, top = columns[cell.mask], self.methods.index(cell.method) * self._pitch
            self._draw_cell(
                axes, left, top, cell.image, np.abs(cell.image - truth), cell.row["notices"]
            )
            scores = _scores(cell.row, self._quoted)
            _write(axes, left + 0.5, top + self._pitch - _SCORES - _GAP, scores, va="top")
        bar = axes.inset_axes((0.58, self._tall + 0.26, 0.36, 0.04), transform=axes.transData)
        scale = ScalarMappable(Normalize(*_ERROR.limits), _ERROR.colours)
        figure.colorbar(scale, cax=bar, orientation="horizontal").ax.tick_params(labelsize=6)
        _write(
            axes, 0.76, self._tall + 0.23, _ERROR.title.replace(", ", ",\n"), va="bottom", size=7
        )
        bottom = len(self.methods) * self._pitch
        _write(axes, 0, bottom, "\n".join(self._caption), ha="left", va="top", size=7)

    def _draw_cell(
        self,
        axes: Axes,
        left: float,
        top: float,
        image: NDArray,
        error: NDArray | None,
        notices: str,
    ) -> None:
        grey, below = Normalize(*self.window), top + self._tall + _GAP / 2
        small = (0.5 - _GAP / 4, 0.5 * max(self._tall, 1))
        self._paint(axes, colormaps["gray"](grey(image), bytes=True), left, top, (1, self._tall))
        enlarged = colormaps["gray"](grey(image[self.region]), bytes=True)
        self._paint(axes, enlarged, left, below, small)
        if error is not None:
            fraction = Normalize(*_ERROR.limits)(100 * error / self._peak)
            colours = colormaps.get_cmap(_ERROR.colours)(fraction, bytes=True)
            self._paint(axes, colours, left + 0.5 + _GAP / 4, below, small)
        else:
            self._mark(axes)
        if notice := notices.replace(", ", "\n"):
            _write(
                axes, left + 0.02, top + 0.02, notice, ha="left", va="top", size=6, color="orange"
            )

    def _paint(
        self, axes: Axes, colours: NDArray, left: float, top: float, box: tuple[float, float]
    ) -> None:
        """As large as fits the box, in true proportions."""
        tall = self._height_over_width(colours.shape[:2])
        width = min(box[0], box[1] / tall)
        extent = (left, left + width, top + width * tall, top)
        shown = np.moveaxis(self._view(np.moveaxis(colours, 2, 0)), 0, 2)
        axes.imshow(shown, extent=extent, aspect="auto")

    def _mark(self, axes: Axes) -> None:
        """The region and the lesions, on the reference alone so that they hide no result."""
        shape = self.reference.shape[1:]
        scale = np.array([self._tall, 1]) / self._view(self.reference.image[self.index]).shape
        (top, left), (bottom, right) = (self._view.outline(self.region, shape) + 0.5) * scale
        style: dict[str, Any] = {"fill": False, "linewidth": 0.6}
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, color="yellow", **style))
        unit = scale[1] / pixel_spacing(self.reference)[0 if self._view.transposed else 1]
        for lesion in self.reference.lesions:
            if lesion.slice == self.index:
                center = np.array([(lesion.row, lesion.column)])
                y, x = (self._view.to_screen(center, shape)[0] + 0.5) * scale
                colour = "magenta" if lesion == self._quoted else "cyan"
                axes.add_patch(Circle((x, y), lesion.diameter * unit + 0.01, color=colour, **style))

    def _height_over_width(self, shape: tuple[int, ...]) -> float:
        height, width = np.multiply(shape, pixel_spacing(self.reference))
        return float(width / height if self._view.transposed else height / width)

    def _describe(self, note: str) -> str:
        rows, count = [cell.row for cell in self.cells], self.reference.shape[0]
        simulations = " and ".join(dict.fromkeys(filter(None, (r["simulation"] for r in rows))))
        n_scored = max(row["slices"] for row in rows)
        extent = f" over {n_scored} slices" if n_scored > 1 else ""
        lesion, quoted = self._quoted, ""
        if lesion and any(_kept(row, lesion) is not None for row in rows):
            size = f"{lesion.diameter:g} {lesion_unit(self.reference)}, {lesion.contrast:+.0%}"
            quoted = f"The lesion's is the contrast that the one in magenta ({size}) keeps"
        sentences = [
            self.reference.lesion_notice,
            f"SIMULATED ({simulations}) from a magnitude image" if simulations else "",
            f"Slice {self.index + 1} of {count}, with its marked region enlarged and its error",
            f"Figures are tissue PSNR and SSIM{extent}",
            quoted,
            note,
        ]
        return " ".join([*(f"{sentence}." for sentence in sentences if sentence), RESEARCH_NOTICE])


def _write(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    axes.text(x, y, text, parse_math=False, **{"ha": "center", "size": 8, **style})


def _scores(row: Row, lesion: Lesion | None) -> str:
    text, kept = f"{CURVES['psnr'].text(row)} dB, {CURVES['ssim'].text(row)}", _kept(row, lesion)
    return text if kept is None else f"{text}, lesion {kept:.0%}"


def _kept(row: Row, lesion: Lesion | None) -> float | None:
    own = (score for score in row.get("each_lesion", []) if Lesion(**score["lesion"]) == lesion)
    return next((score["kept"] for score in own), None)


def _central_lesion(volume: Volume, index: int, region: Region) -> Lesion | None:
    """Of those that the region shows."""
    rows, columns = (range(span.start, span.stop) for span in region)
    shown = [
        o for o in volume.lesions if o.slice == index and o.row in rows and o.column in columns
    ]
    middle = np.mean(rows), np.mean(columns)
    return min(shown, key=lambda own: math.dist((own.row, own.column), middle), default=None)


def _default_region(volume: Volume, index: int, cells: Sequence[Cell]) -> Region:
    """A quarter of the field of view, around the lesion that fades most, or the slice's centre."""
    shape, spacing = np.array(volume.shape[1:]), np.array(pixel_spacing(volume))

    def strength(lesion: Lesion) -> tuple[float, float]:
        return sum(_kept(cell.row, lesion) or 0 for cell in cells), lesion.diameter

    weakest = min((own for own in volume.lesions if own.slice == index), key=strength, default=None)
    center = np.array((weakest.row, weakest.column)) if weakest else shape // 2
    size = np.ceil((shape * spacing).min() / 4 / spacing).astype(int)
    top, left = np.clip(center - size // 2, 0, shape - size).tolist()
    return slice(top, top + int(size[0])), slice(left, left + int(size[1]))
