"""Draws the method pages' diagrams, with the packaged weights' own images of the sample.

python docs/diagrams.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from numpy.typing import NDArray

from napari_scndb import Volume, open_sample
from napari_scndb.data.options import Options
from napari_scndb.pipeline.run import Run

Point = tuple[float, float]
_NETWORK, _PHYSICS, _IMAGE = "#fde3c0", "#d5e6f7", "#eeeeee"


class Sheet:
    """Its coordinates are inches from the top left."""

    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure(figsize=(width, height))
        self.axes: Axes = self.figure.add_axes((0, 0, 1, 1))
        self.axes.set(xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        self.axes.set_axis_off()

    def title(self, y: float, text: str) -> None:
        self.axes.text(0.15, y, text, weight="bold", size=12, va="center")

    def text(self, at: Point, text: str) -> None:
        self.axes.text(*at, text, ha="center", va="center", size=10, linespacing=1.4)

    def arrow(self, *points: Point) -> None:
        self.axes.plot(*zip(*points[:-1], strict=True), color="black", linewidth=1)
        style = {"arrowstyle": "-|>", "color": "black", "shrinkA": 0, "shrinkB": 0}
        self.axes.annotate("", points[-1], points[-2], arrowprops=style)

    def chain(self, y: float, boxes: list[tuple[str, str]], height: float = 0.85) -> list[float]:
        """Boxes across the sheet, with arrows between. It returns their centres."""
        pitch = self.axes.get_xlim()[1] / len(boxes)
        centres, width = [(place + 0.5) * pitch for place in range(len(boxes))], pitch - 0.4
        for x, (text, colour) in zip(centres, boxes, strict=True):
            corner = x - width / 2, y - height / 2
            self.axes.add_patch(FancyBboxPatch(corner, width, height, "round,pad=0.04", fc=colour))
            self.text((x, y), text)
            if x != centres[-1]:
                self.arrow((x + width / 2 + 0.04, y), (x + pitch - width / 2 - 0.04, y))
        return centres

    def picture(self, centre: Point, side: float, image: NDArray, peak: float) -> None:
        (x, y), half = centre, side / 2
        extent = (x - half, x + half, y + half, y - half)
        self.axes.imshow(image, "gray", vmin=0, vmax=peak, extent=extent, aspect="auto")


def bridge() -> Figure:
    sample = open_sample().image
    volume = Volume.from_array(sample[len(sample) // 2])
    steps = {step.t: step for step in Run(volume, Options.of(model="paper")).trace(0)}
    sheet, peak = Sheet(10, 8.2), float(np.percentile(volume.image, 99.5))
    sheet.title(0.2, "Restoring an image")
    times = (20, 15, 10, 5, 1)
    for place, t in enumerate(times):
        x = 1.75 + 1.83 * place
        sheet.text((x, 0.55), f"$t$ = {t}" + (": the input $y_0$" if place == 0 else ""))
        sheet.picture((x, 1.45), 1.45, steps[t].state, peak)
        sheet.picture((x, 3.45), 1.45, steps[t].estimate, peak)
        sheet.arrow((x, 2.2), (x, 2.7))
        sheet.text((x - 0.2, 2.45), "θ1")
        if t != times[-1]:
            sheet.arrow((x + 0.75, 3.0), (x + 1.08, 1.9))
    sheet.text((0.5, 1.45), "State\n$x_t$")
    sheet.text((0.5, 3.45), "Estimate\n$\\hat{x}_0$")
    sheet.text((x, 4.35), "The result")
    sheet.text((4.5, 4.35), "Each next state moves towards the estimate, with fresh noise")
    sheet.title(4.95, "Nested training")
    for y, (one, other), (first, second) in ((5.75, "xy", "12"), (7.3, "yx", "21")):
        start, estimate = f"${one}_0$", f"$\\bar{{{one}}}$"
        end, returned = f"${other}_0$", f"$\\bar{{\\bar{{{other}}}}}$"
        centres = sheet.chain(
            y,
            [
                (f"A noisy state\nbetween {start} and {end}", _IMAGE),
                (f"θ{first} estimates {start}\nas {estimate}", _NETWORK),
                (f"A noisy state\nbetween {end} and {estimate}", _IMAGE),
                (f"θ{second} estimates {end}\nas {returned}", _NETWORK),
            ],
            height=0.7,
        )
        sheet.text((centres[1], y + 0.6), f"loss: ‖{start} − {estimate}‖")
        sheet.text((centres[3], y + 0.6), f"loss: λ ‖{end} − {returned}‖")
    return sheet.figure


def cascade() -> Figure:
    sheet = Sheet(10, 6.3)
    stages = {
        "One stage for raw data": [
            ("Coil images\n$c$", _IMAGE),
            ("Combine the coils\n$x = S^H c$\n$o = c - S x$", _PHYSICS),
            ("U-Net\n$\\Delta$, $g$, $g'$", _NETWORK),
            ("Back to the coils\n$p = S(x + \\Delta) + g o$", _PHYSICS),
            ("Data consistency\n$c = p + r + g' K r$", _PHYSICS),
        ],
        "One stage for magnitude images": [
            ("Estimate\n$x$", _IMAGE),
            ("Alias it by the mask\n$b_k = F^{-1} M F(e_k x)$", _PHYSICS),
            ("Fit phase and coils\nto the input\n$y^2 \\approx b^H G b$", _PHYSICS),
            ("What is left\nunexplained", _IMAGE),
            ("U-Net\nchanges $x$", _NETWORK),
        ],
    }
    for y, (title, boxes) in zip((1.0, 3.2), stages.items(), strict=True):
        sheet.title(y - 0.75, title)
        first, *_, last = sheet.chain(y, boxes)
        sheet.arrow((last, y + 0.47), (last, y + 0.8), (first, y + 0.8), (first, y + 0.47))
        sheet.text((5, y + 0.95), "to the next stage")
    sheet.title(4.65, "Two to four steps, each through the stages")
    mirrors = ("as it is", "turned by 180°", "upside down", "left and right\nswapped")
    steps = [(f"Step {number}\n{mirror}", _NETWORK) for number, mirror in enumerate(mirrors, 1)]
    sheet.chain(5.4, [*steps, ("Their mean,\nand its error bound", _IMAGE)])
    return sheet.figure


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "images"
    for draw in (bridge, cascade):
        draw().savefig(folder / f"diagram-{draw.__name__}.png", dpi=100)
