"""Scores by volume, through the pipeline that users run."""

from collections.abc import Callable
from dataclasses import asdict

from napari_scndb.cli.terminal import progress, warn
from napari_scndb.data.options import Options
from napari_scndb.data.result import Result
from napari_scndb.display.row_names import mask_name
from napari_scndb.errors import InputError
from napari_scndb.methods.method import CannotCalibrate
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.pooling import grouped
from napari_scndb.pipeline.rows import Row, result_row
from napari_scndb.pipeline.run import Run
from scndb_training.data.corpus import Entry
from scndb_training.evaluation.selection import Contest, file_name
from scndb_training.evaluation.spread import bound_auc, error_correlations

_SAME_SCAN = ("seed", "data", "sampling", "center_lines", "phase_axis", "guide")


def evaluate(
    contest: Contest,
    entries: list[Entry],
    repeats: int,
    on_result: Callable[[Row, Result], object] = lambda *_: None,
) -> list[Row]:
    """A row for each method, condition, volume and repeat, in the order of the methods.

    Every volume and repeat has its own seed, which all methods and conditions share.
    """
    rows, cases = [], [entry for entry in entries for _ in range(repeats)]
    with progress("volumes", len(cases)) as advance:
        for seed, entry in enumerate(cases):
            for name, volume, options in contest.runs(entry.volume, seed):
                try:
                    result = Run(volume, options).complete()
                except CannotCalibrate as error:
                    warn_unscored(name, entry, options, error)
                    continue
                row = case_row(contest, name, entry, result)
                if None in (row.get("tissue_psnr"), row.get("zero_filled_tissue_psnr")):
                    warn(f"skipped {volume.label}: its PSNR is undefined")
                    continue
                rows.append(row | error_correlations(result) | {"bound_auc": bound_auc(result)})
                on_result(rows[-1], result)
            advance()
    if not rows:
        raise InputError("nothing could be scored")
    return sorted(rows, key=lambda row: contest.names.index(row["model"]))


def warn_unscored(name: str, entry: Entry, options: Options, error: InputError) -> None:
    assert isinstance(options.mask, Mask)
    mask = mask_name(asdict(options.mask) | {"mask": options.mask.kind})
    warn(f"{name} has no score for {entry.volume.label}, {mask}, seed {options.seed}: {error}")


def case_row(contest: Contest, name: str, entry: Entry, result: Result) -> Row:
    row, data = result_row(result), contest.data_name(entry.volume, result.settings.simulation)
    case = {
        "file": file_name(entry),
        "subject": entry.subject,
        "split": entry.split,
        "anatomy": entry.anatomy,
        "data": data,
        "sampling": mask_name(row),
    }
    origin = {"source": entry.volume.source, "simulation": None if entry.volume.raw else data}
    return case | row | origin | {"model": name}


def at_their_best(rows: list[Row]) -> list[Row]:
    """Of each method without weights, the parameters that scored best on each scan and mask."""
    settings = grouped(rows, lambda row: row["method"])
    counts = {method: len({row["model"] for row in own}) for method, own in settings.items()}

    def rivals(row: Row) -> object:
        return id(row) if row["model_sha256"] else (row["method"], *map(row.get, _SAME_SCAN))

    best = [max(own, key=lambda row: row["tissue_psnr"]) for own in grouped(rows, rivals).values()]
    return [
        row
        if row["model_sha256"] or counts[row["method"]] == 1
        else row | {"model": f"{row['title']}, best of {counts[row['method']]}"}
        for row in best
    ]
