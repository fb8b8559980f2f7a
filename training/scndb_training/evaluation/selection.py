"""Which scans, methods and masks an evaluation covers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from napari_scndb.cli.terminal import warn
from napari_scndb.data.options import Options
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.methods import method_class
from napari_scndb.methods.method import Loader, Method
from napari_scndb.physics.encoding import PlaneEncoding
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.grid import crossed, listed, on_same_data, sampling_grid
from scndb_training.data.corpus import SPLITS, Entry, read_corpus, thinned
from scndb_training.data.simulated_raw import with_simulated_kspace
from scndb_training.evaluation.protocols import protocol_settings


def select_entries(
    data: Path,
    splits: str,
    sources: str,
    most_slices: int | None,
    anatomies: str = "",
    most_volumes: int | None = None,
    patterns: str = "",
) -> list[Entry]:
    """``most_volumes`` counts for each anatomy, and spreads evenly over the corpus's order."""
    entries = read_corpus(data, SPLITS if splits == "all" else tuple(listed(splits)), warn)
    entries = [entry for entry in entries if entry.volume.source in listed(sources)]
    if not entries:
        raise InputError(f"{data} has no {sources} volume in the split '{splits}'; try --split all")
    if patterns:
        entries = [e for e in entries if any(fnmatch(file_name(e), p) for p in listed(patterns))]
        if not entries:
            raise InputError(f"no file in the split '{splits}' is named like {patterns}")
    present = list(dict.fromkeys(entry.anatomy for entry in entries))
    wanted = listed(anatomies) or present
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


def file_name(entry: Entry) -> str:
    return entry.volume.files[0].name


def conditions_of(protocols: str, **lists: Any) -> list[Options]:
    """Every combination of the lists, under each protocol if any is named."""
    masks = [protocol_settings(name) for name in listed(protocols)] or [{}]
    if twice := next((key for mask in masks for key in mask if lists.get(key)), None):
        raise InputError(f"--protocol sets --{twice.replace('_', '-')}; give one of the two")
    return [condition for mask in masks for condition in sampling_grid(**lists | mask)]


class Contest:
    """Methods under conditions. Where there are several, each skips the guides and masks it lacks.

    With ``noise`` above 0, magnitude volumes become noisy raw data under every guide.
    """

    def __init__(self, choices: list[Options], conditions: list[Options], noise: float) -> None:
        self.conditions, self.noise = conditions, noise
        self._methods = [method_class(choice.method).load(choice) for choice in choices]
        names = [_name(method) for method in self._methods]
        self.names = [
            name if names.count(name) == 1 else f"{name} ({place + 1})"
            for place, name in enumerate(names)
        ]
        self._choices = choices
        for place, name in enumerate(self.names):
            if not any(place in self._taking_part(condition) for condition in conditions):
                if all(map(_is_plane, conditions)) and not _takes_planes(self._methods[place]):
                    raise InputError(f"{name} does not take 2-D masks")
                guides = " or ".join(self._methods[place].guides)
                raise InputError(f"{name} needs the guide {guides}")

    @property
    def checkpoints(self) -> list[Path]:
        return [m.checkpoint.path for m in self._methods if m.checkpoint and m.checkpoint.path]

    def runs(self, volume: Volume, seed: int) -> Iterator[tuple[str, Volume, Options]]:
        """Each method's name, data and options. All share the seed, and so the mask."""
        simulated = with_simulated_kspace(volume, seed, self.noise)
        for condition in self.conditions:
            data = simulated if self._simulates_kspace(volume, condition) else volume
            places = self._taking_part(condition)
            own = crossed([self._choices[p] for p in places], [replace(condition, seed=seed)])
            for place, options in zip(places, on_same_data(data, own), strict=True):
                if self._methods[place].max_steps > 1:
                    yield self.names[place], data, options
                elif condition.steps == self.conditions[0].steps:
                    yield self.names[place], data, replace(options, steps=1, samples=1)

    def data_name(self, volume: Volume, simulation: str | None) -> str:
        """What a run was given, for a corpus's volume and the run's own simulation."""
        noisy = f" with noise {self.noise:g}" if self.noise else ""
        return "real k-space" if volume.raw else (simulation or "coils") + noisy

    def _taking_part(self, condition: Options) -> Sequence[int]:
        return [
            place
            for place, method in enumerate(self._methods)
            if len(self._methods) == 1
            or (
                condition.guide in ("auto", *method.guides)
                and (_takes_planes(method) or not _is_plane(condition))
            )
        ]

    def _simulates_kspace(self, volume: Volume, condition: Options) -> bool:
        if volume.raw or not (condition.guide == "raw" or self.noise):
            return False
        if condition.simulation != "coils" and (self.noise or condition.simulation == "plain"):
            raise InputError("the guide raw and --noise need the coils simulation")
        return condition.simulation == "coils"


def _is_plane(condition: Options) -> bool:
    return isinstance(condition.mask, Mask) and condition.mask.is_plane


def _takes_planes(method: Method) -> bool:
    return PlaneEncoding.kind in method.encodings


def _name(method: Method) -> str:
    if method.checkpoint:
        return method.checkpoint.name
    defaults = method.defaults() if isinstance(method, Loader) else {}
    details = [
        f"{value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in method.parameters.items()
        if isinstance(value, float) or value != defaults.get(name)
    ]
    return " ".join([method.title, *details])
