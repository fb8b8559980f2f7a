"""Scores by volume, through the pipeline that users run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from napari_scndb.cli.terminal import progress, warn
from napari_scndb.data.result import Result
from napari_scndb.data.volume import spread_indices
from napari_scndb.errors import InputError
from napari_scndb.methods.model import Model
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.run import reconstruct
from scndb_training.data.corpus import SPLITS, Entry, read_corpus, thinned
from scndb_training.data.simulated_raw import with_simulated_kspace
from scndb_training.evaluation.bart import CannotCalibrate
from scndb_training.evaluation.spread import spread_correlations
from scndb_training.evaluation.summary import score_columns
from scndb_training.options import listed, numbers

Row = dict[str, Any]


@dataclass(frozen=True)
class Condition:
    mask: Mask
    guide: str
    simulation: str
    steps: int | None
    """None for each model's own."""
    samples: int
    noise: float
    """Above 0, magnitude volumes become noisy raw data under every guide."""


def conditions_from(
    masks: str, rates: str, guides: str, simulations: str, steps: str, samples: int, noise: float
) -> list[Condition]:
    """Every combination of these comma-separated lists."""
    counts: list[int | None] = [None]
    if steps:
        if not all(part.isdecimal() for part in listed(steps)):
            raise InputError(f"--steps takes whole numbers, not '{steps}'")
        counts = [int(part) for part in listed(steps)]
    settings = product(
        listed(masks), numbers(rates, "--acceleration"), listed(guides), listed(simulations), counts
    )
    return [
        Condition(Mask(kind, rate), guide, simulation, count, samples, noise)
        for kind, rate, guide, simulation, count in settings
    ]


def select_entries(
    data: Path,
    splits: str,
    sources: str,
    most_slices: int | None,
    anatomies: str = "",
    most_volumes: int | None = None,
) -> list[Entry]:
    """``most_volumes`` counts for each anatomy, and spreads evenly over the corpus's order."""
    entries = read_corpus(data, SPLITS if splits == "all" else tuple(listed(splits)), warn)
    entries = [entry for entry in entries if entry.volume.source in listed(sources)]
    if not entries:
        raise InputError(f"{data} has no {sources} volume in the split '{splits}'; try --split all")
    present = list(dict.fromkeys(entry.anatomy for entry in entries))
    wanted = listed(anatomies) if anatomies else present
    if unknown := [name for name in wanted if name not in present]:
        raise InputError(f"no volume has the anatomy '{unknown[0]}'; there is {', '.join(present)}")
    kept: set[int] = set()
    for anatomy in wanted:
        own = [place for place, entry in enumerate(entries) if entry.anatomy == anatomy]
        kept.update(own[index] for index in spread_indices(len(own), most_volumes or len(own)))
    entries = [entries[place] for place in sorted(kept)]
    if most_slices:
        return [replace(entry, volume=thinned(entry.volume, most_slices)) for entry in entries]
    return entries


def label_models(models: list[Model]) -> dict[str, Model]:
    """By name, with a number where two have the same."""
    names = [model.card.name for model in models]
    return {
        name if names.count(name) == 1 else f"{name} ({place + 1})": model
        for place, (name, model) in enumerate(zip(names, models, strict=True))
    }


def evaluate(
    models: dict[str, Model],
    entries: list[Entry],
    conditions: list[Condition],
    repeats: int,
    device: str,
    on_result: Callable[[Row, Result], object] = lambda *_: None,
) -> list[Row]:
    """A row for each model, condition, volume and repeat. A model skips guides that it lacks.

    Every volume and repeat has its own seed, which all models and conditions share.
    """
    runs = [
        (name, condition)
        for name, condition in product(models, conditions)
        if len(models) == 1 or condition.guide in ("auto", *models[name].card.guides)
    ]
    if idle := [name for name in models if name not in dict(runs)]:
        raise InputError(f"{idle[0]} needs the guide {' or '.join(models[idle[0]].card.guides)}")
    rows = []
    cases = list(enumerate(entry for entry in entries for _ in range(repeats)))
    with progress("volumes", len(runs) * len(cases)) as advance:
        for (name, condition), (seed, entry) in product(runs, cases):
            try:
                result = _reconstruct(models[name], entry, condition, seed, device)
            except CannotCalibrate as error:
                rate = condition.mask.acceleration
                warn(
                    f"{name} has no score for {entry.volume.label}, {rate:g}×, seed {seed}: {error}"
                )
            else:
                if row := _row(name, entry, condition, result):
                    rows.append(row)
                    on_result(row, result)
            advance()
    if not rows:
        raise InputError("nothing could be scored")
    return rows


def _reconstruct(
    model: Model, entry: Entry, condition: Condition, seed: int, device: str
) -> Result:
    volume = entry.volume
    if (condition.guide == "raw" or condition.noise) and not volume.raw:
        if condition.simulation != "coils":
            raise InputError("the guide raw and --noise need the coils simulation")
        volume = with_simulated_kspace(volume, seed, condition.noise)
    return reconstruct(
        volume,
        condition.mask,
        model=model,
        simulation=condition.simulation,
        guide=condition.guide,
        steps=condition.steps if model.max_steps > 1 else 1,
        samples=condition.samples if model.max_steps > 1 else 1,
        seed=seed,
        device=device,
    )


def _row(name: str, entry: Entry, condition: Condition, result: Result) -> Row | None:
    metrics, settings, volume = result.metrics, result.settings, entry.volume
    if metrics is None or None in (metrics.zero_filled.psnr, metrics.reconstruction.psnr):
        warn(f"skipped {volume.label}: its PSNR is undefined")
        return None
    simulated = condition.simulation + f" with noise {condition.noise:g}" * bool(condition.noise)
    return {
        "file": volume.files[0].name,
        "subject": Path(entry.subject).name,
        "split": entry.split,
        "anatomy": entry.anatomy,
        "data": "real k-space" if volume.raw else simulated,
        "mask": settings.mask,
        "acceleration": settings.acceleration,
        "true_acceleration": result.true_acceleration,
        "guide": settings.guide,
        "steps": settings.steps,
        "samples": settings.samples,
        "seed": settings.seed,
        "slices": volume.shape[0],
        **score_columns(metrics),
        **spread_correlations(result),
        "seconds": result.seconds,
        "device": settings.device,
        "model_sha256": settings.model_sha256,
        "model": name,
    }
