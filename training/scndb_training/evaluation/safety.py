"""Two checks for harm: do lesions survive, and is a clean image left alone?"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import count

import numpy as np

from napari_scndb.cli.terminal import markdown_table, progress
from napari_scndb.data.geometry import Geometry
from napari_scndb.data.lesion_scores import score_lesions
from napari_scndb.data.lesions import (
    DEFAULT_CONTRASTS,
    insert_lesions,
    lesion_unit,
    scatter_lesions,
)
from napari_scndb.data.options import Options
from napari_scndb.data.result import Result
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.methods.method import CannotCalibrate
from napari_scndb.physics.lesion import Lesion
from napari_scndb.pipeline.rows import Row
from napari_scndb.pipeline.run import Run
from scndb_training.data.corpus import Entry
from scndb_training.evaluation.evaluate import case_row, warn_unscored
from scndb_training.evaluation.selection import Contest
from scndb_training.evaluation.summary import by_columns, mean

_GROUP = ("data", "model", "guide", "sampling", "phase_axis")
_CASE = ("file", "subject", "anatomy", *_GROUP, "true_acceleration", "seed")


def with_field_of_view(entry: Entry, millimetres: float | None) -> Entry:
    """A scan without a spacing gets square pixels, with this width along its longer side."""
    if entry.volume.geometry.spacing or not millimetres:
        return entry
    step = millimetres / max(entry.volume.shape[1:])
    return replace(entry, volume=replace(entry.volume, geometry=Geometry((step,) * 3)))


def lesion_sets(
    volume: Volume, sizes: Sequence[float], phase_axis: str | None, seed: int
) -> Iterator[list[Lesion]]:
    """Sets for one slice, which together have a bright and a dark lesion of each size that fits."""
    pending = sorted(sizes)
    for turn in count(1000 * seed):
        if not pending:
            return
        lesions = scatter_lesions(volume, pending, count=0, phase_axis=phase_axis, seed=turn)
        placed = [lesion.diameter for lesion in lesions]
        whole = [size for size in pending if placed.count(size) == len(DEFAULT_CONTRASTS)]
        settled = whole or pending[-1:]
        pending = [size for size in pending if size not in settled]
        if own := [lesion for lesion in lesions if lesion.diameter in settled]:
            yield own


def lesion_rows(
    contest: Contest, entries: list[Entry], sizes: Sequence[float], repeats: int
) -> list[Row]:
    """A row for each lesion under each method and condition. Each volume has one slice."""
    rows: list[Row] = []
    cases = [entry for entry in entries for _ in range(repeats)]
    with progress("volumes", len(cases)) as advance:
        for seed, entry in enumerate(cases):
            sick: dict[tuple[Volume, str | None], list[Volume]] = {}
            for name, volume, options in contest.runs(entry.volume, seed):
                if (key := (volume, options.phase_axis)) not in sick:
                    sets = lesion_sets(entry.volume, sizes, options.phase_axis, seed)
                    sick[key] = [insert_lesions(volume, lesions) for lesions in sets]
                try:
                    clean = Run(volume, options).complete()
                    results = [Run(other, options).complete() for other in sick[key]]
                except CannotCalibrate as error:
                    warn_unscored(name, entry, options, error)
                    continue
                row = case_row(contest, name, entry, clean)
                case = {column: row[column] for column in _CASE} | {"unit": lesion_unit(volume)}
                rows += [case | own for result in results for own in _each_lesion(result, clean)]
            advance()
    if not rows:
        raise InputError("no slice has room for a lesion")
    return rows


def lesion_tables(rows: list[Row]) -> Iterator[str]:
    """By diameter. Scans without a spacing have tables of their own, in pixels."""
    for (unit,), scans in by_columns(rows, ["unit"]).items():
        sizes = sorted({row["diameter"] for row in scans})
        titles = [*_GROUP, "lesions", *(f"{size:g} {unit}" for size in sizes)]
        for heading, cell in _TABLES.items():
            lines = []
            for key, own in by_columns(scans, _GROUP).items():
                by_size = ([row for row in own if row["diameter"] == size] for size in sizes)
                lines.append(
                    [*key, str(len(own)), *(cell(some) if some else "–" for some in by_size)]
                )
            yield f"{heading}\n\n{markdown_table(titles, lines)}"


def intact_psnr(options: Options, volumes: list[Volume]) -> list[float]:
    """The PSNR of fully sampled volumes that are wrongly marked as undersampled."""
    results = (
        Run(v.as_undersampled(), replace(options, denoise=0.0), v).complete() for v in volumes
    )
    return [result.metrics.reconstruction.psnr or np.inf for result in results if result.metrics]


def _each_lesion(result: Result, clean: Result) -> Iterator[Row]:
    counts = result.difference_counts()
    for score in score_lesions(result, clean, 0):
        figures = {name: value for name, value in asdict(score).items() if value is not None}
        yield figures.pop("lesion") | figures | counts


def _kept(rows: list[Row]) -> str:
    least = min(row["kept"] for row in rows)
    return f"{mean(rows, 'zero_filled_kept'):.0%} → {mean(rows, 'kept'):.0%} ({least:.0%})"


def _strays(rows: list[Row]) -> str:
    return f"{max(row['ghost'] for row in rows):.0%} / {mean(rows, 'invented_structures'):.1f}"


_TABLES = {
    "The mean contrast that is kept, zero-filled → result (the weakest lesion's)": _kept,
    "The strongest ghost / invented structures in a slice": _strays,
}
