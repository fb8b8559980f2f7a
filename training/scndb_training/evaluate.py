"""Scores by volume, through the pipeline that users run."""

from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from napari_scndb.acquisition.masks import Mask
from napari_scndb.errors import InputError
from napari_scndb.model.restorer import BridgeModel
from napari_scndb.pipeline import reconstruct
from napari_scndb.terminal import progress, warn
from scndb_training.corpus import SPLITS, Entry, read_corpus, thinned
from scndb_training.simulated_raw import with_simulated_kspace
from scndb_training.spread import spread_correlations


@dataclass(frozen=True)
class Condition:
    mask: Mask
    guide: str
    simulation: str
    steps: int
    samples: int


def _listed(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(","))


def conditions_from(
    masks: str, accelerations: str, guides: str, simulations: str, steps: str, samples: int
) -> list[Condition]:
    """Every combination of these comma-separated lists."""
    try:
        rates, counts = [*map(float, _listed(accelerations))], [*map(int, _listed(steps))]
    except ValueError as error:
        raise InputError(f"--acceleration and --steps take numbers ({error})") from error
    settings = product(_listed(masks), rates, _listed(guides), _listed(simulations), counts)
    return [
        Condition(Mask(kind, rate), guide, simulation, count, samples)
        for kind, rate, guide, simulation, count in settings
    ]


def select_entries(data: Path, splits: str, sources: str, most_slices: int | None) -> list[Entry]:
    entries = read_corpus(data, SPLITS if splits == "all" else _listed(splits), warn)
    entries = [entry for entry in entries if entry.volume.source in _listed(sources)]
    if not entries:
        raise InputError(f"{data} has no {sources} volume in the split '{splits}'; try --split all")
    if most_slices:
        return [replace(entry, volume=thinned(entry.volume, most_slices)) for entry in entries]
    return entries


def evaluate(
    model: BridgeModel, entries: list[Entry], conditions: list[Condition], repeats: int, device: str
) -> list[dict[str, Any]]:
    """A row for each condition, volume and repeat. Every volume and repeat has its own seed."""
    rows = []
    cases = list(enumerate(entry for entry in entries for _ in range(repeats)))
    with progress("volumes", len(conditions) * len(cases)) as advance:
        for condition, (seed, entry) in product(conditions, cases):
            if row := _score(model, entry, condition, seed, device):
                rows.append(row)
            advance()
    if not rows:
        raise InputError("nothing could be scored: every reference is empty")
    return rows


def _score(
    model: BridgeModel, entry: Entry, condition: Condition, seed: int, device: str
) -> dict[str, Any] | None:
    volume, is_real = entry.volume, entry.volume.raw is not None
    if condition.guide == "raw" and not is_real:
        if condition.simulation != "coils":
            raise InputError("the guide raw needs the coils simulation")
        volume = with_simulated_kspace(volume, seed)
    result = reconstruct(
        volume,
        condition.mask,
        model=model,
        simulation=condition.simulation,
        guide=condition.guide,
        steps=condition.steps,
        samples=condition.samples,
        seed=seed,
        device=device,
    )
    metrics, settings = result.metrics, result.settings
    if metrics is None or None in (metrics.zero_filled.psnr, metrics.reconstruction.psnr):
        warn(f"skipped {volume.label}: its PSNR is undefined")
        return None
    return {
        "file": volume.files[0].name,
        "subject": Path(entry.subject).name,
        "split": entry.split,
        "anatomy": entry.anatomy,
        "data": "real k-space" if is_real else condition.simulation,
        "mask": settings.mask,
        "acceleration": settings.acceleration,
        "true_acceleration": result.true_acceleration,
        "guide": settings.guide,
        "steps": settings.steps,
        "samples": settings.samples,
        "seed": seed,
        "slices": volume.shape[0],
        **asdict(metrics.reconstruction),
        **{f"zero_filled_{name}": value for name, value in asdict(metrics.zero_filled).items()},
        **spread_correlations(result),
        "seconds": result.seconds,
        "device": settings.device,
        "model_sha256": settings.model_sha256,
    }
