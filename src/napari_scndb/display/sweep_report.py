"""A sweep's table, plots, figure and report. None names a file or a patient."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from napari_scndb import __version__
from napari_scndb.data.lesions import insert_lesions, lesion_unit
from napari_scndb.data.record import RESEARCH_NOTICE
from napari_scndb.data.result import Region
from napari_scndb.display.answer import Answer, Threshold, curves_of
from napari_scndb.display.comparison import Comparison, cells_of
from napari_scndb.display.listing import one_line
from napari_scndb.display.row_names import mask_name, rate_tick
from napari_scndb.display.row_table import table_of
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.physics.lesion import Lesion
from napari_scndb.pipeline.pooling import grouped, scattered
from napari_scndb.pipeline.rows import Row, lesion_columns
from napari_scndb.pipeline.sweep import Sweep
from napari_scndb.pipeline.sweep_folder import SweepFolder

_SETTINGS = (
    *(
        "center_lines",
        "center_fraction",
        "phase_axis",
        "simulation",
        "seeds",
        "parameters",
        "guide",
    ),
    *("steps", "samples", "denoise", "model", "model_sha256", "device", "method_version"),
    "reference",
)
_PLOTTED = ("passing", "psnr", "ssim", "invented")
_MOST_NAMED = 3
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
    scan_time: float | None = None
    """The fraction of a full scan's time for which to recommend a protocol."""

    def __post_init__(self) -> None:
        files = dict.fromkeys(filter(None, (row.get("mask_file") for row in self.rows)))
        names = {file: f"own mask {number}" for number, file in enumerate(files, 1)}
        self.rows = [row | {"mask_file": names.get(row.get("mask_file"))} for row in self.rows]
        self.answer = Answer(self.rows, self.threshold)
        self.done, self.names = self.answer.protocols, self.answer.names
        if not self.done:
            raise InputError(self.rows[0]["message"] if self.rows else "no setting is finished yet")

    @property
    def cautions(self) -> list[str]:
        """The reader's notes hold for every row, so they come once."""
        notes = self.sweep.volume.notes
        own = ((row["title"], text) for row in self.done for text in row["warnings"])
        texts = (f"{title}: {text}" for title, text in own if text not in notes)
        return list(dict.fromkeys([*notes, *self.sweep.notes, *texts]))

    def figure(self) -> Figure:
        """One reference serves every cell, so all must show the same lesions."""
        sweep = self.sweep
        lesions, rows = max(grouped(self.done, self._shown).items(), key=lambda own: len(own[1]))
        cells = cells_of(rows, lambda row: self.folder.picture(row["id"]))
        n_left_out = len(self.done) - len(cells)
        note = f"{n_left_out} further settings are in the table alone" if n_left_out else ""
        reference = insert_lesions(sweep.volume, lesions).completed if lesions else sweep.reference
        shown = (reference, sweep.shown_slice, cells)
        return Comparison(*shown, self.region, self.window, note).figure()

    def _shown(self, row: Row) -> tuple[Lesion, ...]:
        """The scattered lesions in a row's picture, unless that has the user's own."""
        first = (0, row["seeds"][0])
        own = [score for score in scattered(row) if (score["placement"], score["seed"]) == first]
        return () if self.sweep.volume.lesions else tuple(Lesion(**s["lesion"]) for s in own)

    @cached_property
    def figure_png(self) -> bytes:
        return _png(self.figure())

    def plots(self) -> Figure:
        curves = {name: own for name, own in curves_of(self.done).items() if name in _PLOTTED}
        lines = self.names.curves(self.done)
        figure = Figure(figsize=(3.6 * len(curves), 3.4 + 0.1 * len(lines)), layout="constrained")
        (every,) = figure.subplots(1, len(curves), squeeze=False)
        for axes, (name, curve) in zip(every, curves.items(), strict=True):
            for place, rows in enumerate(lines.values()):
                points = [(row["true_acceleration"], curve.value(row)) for row in rows]
                (line,) = axes.plot(
                    *zip(*points, strict=True), marker=_MARKERS[place % len(_MARKERS)]
                )
                for row in rows:
                    if interval := curve.interval(row):
                        axes.vlines(row["true_acceleration"], *interval, color=line.get_color())
            if limit := self.threshold.limit(name):
                axes.axhline(limit, color="grey", linestyle=":")
            if name == "passing":
                axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.set(xlabel="true rate, and fraction of the scan time", ylabel=curve.title)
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
        if any(row["true_acceleration"] for row in done) and curves_of(done):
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
            answer=self.answer,
            recommendations=self.answer.recommendations(self.scan_time) if self.scan_time else [],
            table=table_of(self.answer),
            structures=self._structure_table(),
            failures=failures(self.rows),
            lesions=self._lesion_table(),
            settings=self._settings_table(),
            pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        )

    def _lesion_table(self) -> list[list[str]]:
        """By the lesions' size and contrast. Empty without any."""

        def kind(score: Row) -> tuple[float, float]:
            return score["lesion"]["diameter"], score["lesion"]["contrast"]

        def cell(scores: list[Row]) -> str:
            if not scores:
                return "–"
            figures, n_passed = lesion_columns(scores), sum(map(self.threshold.rule.passes, scores))
            text = f"{n_passed} of {len(scores)}; {figures['lesion_contrast']:.0%}"
            ours, full = figures["lesion_detectability"], figures["full_scan_detectability"]
            return text if None in (ours, full) else f"{text}; d' {ours:.1f} ({full:.1f})"

        by_kind = [grouped(row.get("each_lesion", []), kind) for row in self.done]
        kinds, unit = (
            sorted({key for own in by_kind for key in own}),
            lesion_unit(self.sweep.volume),
        )
        titles = [f"{size:g} {unit}, {contrast:+.0%}" for size, contrast in kinds]
        lines = [
            [*self._name(row), *(cell(own.get(key, [])) for key in kinds)]
            for row, own in zip(self.done, by_kind, strict=True)
        ]
        return [["Method", "Mask", *titles], *lines] if kinds else []

    def _structure_table(self) -> list[list[str]]:
        """Each protocol's strongest. Empty without any."""

        def cell(row: Row, kind: str) -> str:
            found = [own for own in row["differences"] if own["kind"] == kind][:_MOST_NAMED]
            form = "{contrast:+.0%}, {size} pixels, at ({slice}, {row}, {column})"
            return "; ".join(form.format(**own) for own in found) or "none"

        lines = [
            [*self._name(row), cell(row, "invented"), cell(row, "lost")]
            for row in self.done
            if row.get("differences")
        ]
        return [["Method", "Mask", "Invented", "Lost"], *lines] if lines else []

    def _settings_table(self) -> list[list[str]]:
        used = [name for name in _SETTINGS if any(row.get(name) for row in self.done)]
        forms = {"model_sha256": "{:.8}", "center_fraction": "{:.3g}"}

        def cell(row: Row, name: str) -> str:
            if name == "seeds":
                return ", ".join(map(str, row[name]))
            return "" if row.get(name) is None else forms.get(name, "{}").format(row[name])

        lines = [[*self._name(row), *(cell(row, name) for name in used)] for row in self.done]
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
