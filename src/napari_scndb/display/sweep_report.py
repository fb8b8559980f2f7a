"""A sweep's table, plots, figure and report. None names a file or a patient."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from napari_scndb import __version__
from napari_scndb.data.lesions import lesion_unit
from napari_scndb.data.record import RESEARCH_NOTICE
from napari_scndb.data.result import Region
from napari_scndb.display.answer import Threshold, answers, curves_of, finished
from napari_scndb.display.comparison import Comparison, cells_of
from napari_scndb.display.listing import one_line
from napari_scndb.display.row_names import RowNames, mask_name, rate_tick
from napari_scndb.display.row_table import table_of
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.pipeline.rows import Row
from napari_scndb.pipeline.sweep import Sweep
from napari_scndb.pipeline.sweep_folder import SweepFolder

_SETTINGS = (
    *("center_lines", "center_fraction", "phase_axis", "simulation", "seed", "parameters"),
    *(
        "guide",
        "steps",
        "samples",
        "model",
        "model_sha256",
        "device",
        "method_version",
        "reference",
    ),
)
_MARKERS = "osD^v"
_PAGE_DPI = 130


@dataclass
class SweepReport:
    sweep: Sweep
    folder: SweepFolder | Sweep
    """What has the rows' pictures."""
    rows: Sequence[Row]
    threshold: Threshold
    region: Region | None = None
    window: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        files = dict.fromkeys(filter(None, (row.get("mask_file") for row in self.rows)))
        names = {file: f"own mask {number}" for number, file in enumerate(files, 1)}
        self.rows = [row | {"mask_file": names.get(row.get("mask_file"))} for row in self.rows]
        self.done = finished(self.rows)
        if not self.done:
            raise InputError(self.rows[0]["message"] if self.rows else "no setting is finished yet")
        self.names = RowNames(self.done)

    @property
    def cautions(self) -> list[str]:
        """The reader's notes hold for every row, so they come once."""
        notes = self.sweep.volume.notes
        own = ((row["title"], text) for row in self.done for text in row["warnings"])
        texts = (f"{title}: {text}" for title, text in own if text not in notes)
        return list(dict.fromkeys([*notes, *texts]))

    def figure(self) -> Figure:
        cells = cells_of(self.done, lambda row: self.folder.picture(row["id"]))
        n_left_out, sweep = len(self.done) - len(cells), self.sweep
        note = f"{n_left_out} further settings are in the table alone" if n_left_out else ""
        shown = (sweep.reference, sweep.shown_slice, cells)
        return Comparison(*shown, self.region, self.window, note).figure()

    @cached_property
    def figure_png(self) -> bytes:
        return _png(self.figure())

    def plots(self) -> Figure:
        curves, lines = curves_of(self.done), self.names.curves(self.done)
        figure = Figure(figsize=(4 * len(curves), 3.4 + 0.1 * len(lines)), layout="constrained")
        limits = self.threshold.limits(self.done)
        for axes, (name, curve) in zip(
            figure.subplots(1, len(curves)), curves.items(), strict=True
        ):
            for place, rows in enumerate(lines.values()):
                points = [(row["true_acceleration"], curve.value(row)) for row in rows]
                axes.plot(*zip(*points, strict=True), marker=_MARKERS[place % len(_MARKERS)])
            if name in limits:
                axes.axhline(limits[name], color="grey", linestyle=":")
            if name == "contrast":
                axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.set(xlabel="true acceleration, and fraction of the scan time", ylabel=curve.title)
            axes.xaxis.set_major_formatter(lambda rate, _: rate_tick(rate))
            axes.locator_params(axis="x", nbins=6)
        labels = [name.replace("$", r"\$") for name in lines]
        handles = figure.axes[0].lines[: len(lines)]
        figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
        return figure

    def write_page(self, path: Path) -> None:
        page = self.page()
        with write_atomically(path) as draft:
            draft.write_text(page, "utf-8")

    def page(self) -> str:
        volume, done = self.sweep.volume, self.done
        pictures = {"figure": self.figure_png}
        if any(row["true_acceleration"] for row in done):
            pictures["plots"] = _png(self.plots())
        templates = Environment(loader=PackageLoader("napari_scndb.display", "."), autoescape=True)
        return templates.get_template("sweep_report.html").render(
            notice=RESEARCH_NOTICE,
            version=__version__,
            volume=volume,
            scan=one_line(volume),
            checksum=(volume.without_lesions or volume).checksum[:12],
            n_slices=len(self.sweep.slices),
            simulated=any(row["simulation"] for row in done),
            warnings=self.cautions,
            threshold=self.threshold.text(done),
            answers=answers(done, self.threshold),
            table=table_of(done, self.threshold),
            failures=failures(self.rows),
            lesions=self._lesion_table(),
            settings=self._settings_table(),
            pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        )

    def _lesion_table(self) -> list[list[str]]:
        """The mean contrast that is kept, by the lesions' size and contrast."""
        volume = self.sweep.volume
        kinds = sorted({(lesion.diameter, lesion.contrast) for lesion in volume.lesions})
        titles = [f"{size:g} {lesion_unit(volume)}, {contrast:+.0%}" for size, contrast in kinds]

        def kept(row: Row, kind: tuple[float, float]) -> str:
            fractions = [
                score["kept"]
                for score in row["each_lesion"]
                if (score["lesion"]["diameter"], score["lesion"]["contrast"]) == kind
            ]
            return f"{np.mean(fractions):.0%}"

        lines = [[*self._name(row), *(kept(row, kind) for kind in kinds)] for row in self.done]
        return [["Method", "Mask", *titles], *lines]

    def _settings_table(self) -> list[list[str]]:
        used = [name for name in _SETTINGS if any(r.get(name) not in (None, "") for r in self.done)]
        forms = {"model_sha256": "{:.8}", "center_fraction": "{:.3g}"}
        lines = [
            [
                *self._name(row),
                *("" if row.get(n) is None else forms.get(n, "{}").format(row[n]) for n in used),
            ]
            for row in self.done
        ]
        return [["Method", "Mask", *used], *lines]

    def _name(self, row: Row) -> list[str]:
        return [self.names.method(row), self.names.mask(row)]


def failures(rows: Sequence[Row]) -> list[str]:
    failed = [row for row in rows if row["status"] == "failed"]
    return [f"{row['title']}, {mask_name(row)}: {row['message']}" for row in failed]


def _png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=_PAGE_DPI, pil_kwargs={"compress_level": 1})
    return picture.getvalue()
