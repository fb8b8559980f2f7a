"""Scores by volume, through the pipeline that users run."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from napari_scndb.cli.terminal import progress, warn
from napari_scndb.data.options import Options
from napari_scndb.data.result import Result
from napari_scndb.data.volume import spread_indices
from napari_scndb.errors import InputError
from napari_scndb.methods import method_class
from napari_scndb.methods.method import CannotCalibrate, Method
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.run import Run, preloaded
from scndb_training.data.corpus import SPLITS, Entry, read_corpus, thinned
from scndb_training.data.simulated_raw import with_simulated_kspace
from scndb_training.evaluation.spread import spread_correlations
from scndb_training.evaluation.summary import score_columns
from scndb_training.options import listed, numbers

Row = dict[str, Any]


def conditions_from(
    masks: str, rates: str, guides: str, simulations: str, steps: str, **common: Any
) -> list[Options]:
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
        Options.of(
            kind, acceleration=rate, guide=guide, simulation=simulation, steps=count, **common
        )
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


def label_methods(choices: list[Options]) -> dict[str, Options]:
    """Loaded and by name, with a number where two have the same."""
    choices = [preloaded(choice) for choice in choices]
    names = [_name(_method(choice)) for choice in choices]
    return {
        name if names.count(name) == 1 else f"{name} ({place + 1})": choice
        for place, (name, choice) in enumerate(zip(names, choices, strict=True))
    }


def evaluate(
    methods: dict[str, Options],
    entries: list[Entry],
    conditions: list[Options],
    repeats: int,
    noise: float,
    on_result: Callable[[Row, Result], object] = lambda *_: None,
) -> list[Row]:
    """A row for each method, condition, volume and repeat. A method skips guides that it lacks.

    Every volume and repeat has its own seed, which all methods and conditions share. With
    ``noise`` above 0, magnitude volumes become noisy raw data under every guide.
    """
    runs = []
    for name, choice in methods.items():
        method = _method(choice)
        own = [c for c in conditions if len(methods) == 1 or c.guide in ("auto", *method.guides)]
        if not own:
            raise InputError(f"{name} needs the guide {' or '.join(method.guides)}")
        chosen = {key: getattr(choice, key) for key in ("method", "parameters", "model", "device")}
        chosen |= {"steps": 1, "samples": 1} if method.max_steps == 1 else {}
        runs += [(name, replace(condition, **chosen)) for condition in own]
    rows = []
    cases = list(enumerate(entry for entry in entries for _ in range(repeats)))
    with progress("volumes", len(runs) * len(cases)) as advance:
        for (name, options), (seed, entry) in product(runs, cases):
            try:
                result = _reconstruct(entry, replace(options, seed=seed), noise)
            except CannotCalibrate as error:
                assert isinstance(options.mask, Mask)
                case = f"{entry.volume.label}, {options.mask.acceleration:g}×, seed {seed}"
                warn(f"{name} has no score for {case}: {error}")
            else:
                if row := _row(name, entry, noise, result):
                    rows.append(row)
                    on_result(row, result)
            advance()
    if not rows:
        raise InputError("nothing could be scored")
    return rows


def _method(options: Options) -> Method:
    return method_class(options.method).load(options)


def _name(method: Method) -> str:
    if method.checkpoint:
        return method.checkpoint.name
    weights = [f"{value:g}" for value in method.parameters.values() if isinstance(value, float)]
    return " ".join([method.title, *weights])


def _reconstruct(entry: Entry, options: Options, noise: float) -> Result:
    volume = entry.volume
    if (options.guide == "raw" or noise) and not volume.raw:
        if options.simulation == "coils":
            volume = with_simulated_kspace(volume, options.seed, noise)
        elif noise or options.simulation == "plain":
            raise InputError("the guide raw and --noise need the coils simulation")
    return Run(volume, options).complete()


def _row(name: str, entry: Entry, noise: float, result: Result) -> Row | None:
    metrics, settings, volume = result.metrics, result.settings, entry.volume
    if metrics is None or None in (
        metrics.zero_filled.tissue_psnr,
        metrics.reconstruction.tissue_psnr,
    ):
        warn(f"skipped {volume.label}: its PSNR is undefined")
        return None
    simulated = (settings.simulation or "coils") + f" with noise {noise:g}" * bool(noise)
    return {
        "file": volume.files[0].name,
        "subject": Path(entry.subject).name,
        "split": entry.split,
        "anatomy": entry.anatomy,
        "data": "real k-space" if volume.raw else simulated,
        "mask": settings.mask,
        "acceleration": settings.acceleration,
        "center_lines": settings.center_lines,
        "partial_fourier": settings.partial_fourier,
        "phase_resolution": settings.phase_resolution,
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
        "method": settings.method,
        "parameters": settings.parameter_text(),
        "model": name,
    }
