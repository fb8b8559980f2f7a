"""Lists of settings, multiplied out into a list of options."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from napari_scndb.data.options import Options
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.mask_file import read_mask
from napari_scndb.methods import method_class
from napari_scndb.physics.simulate import NOISY_COILS
from napari_scndb.pipeline.run import preloaded

MAX_SETTINGS = 5000
METHOD_FIELDS = ("method", "parameters", "model", "device")
NETWORK_FIELDS = ("guide", "steps", "samples")

Values = Any
"""Text with commas between the values, a list of them, one value, or None for the default."""


def listed(values: Values) -> list[Any]:
    if isinstance(values, str):
        return list(dict.fromkeys(filter(None, map(str.strip, values.split(",")))))
    if isinstance(values, list | tuple | range):
        return list(values)
    return [] if values is None else [values]


def numbers(text: str, option: str) -> list[float]:
    try:
        return [float(part) for part in listed(text)]
    except ValueError as error:
        raise InputError(f"{option} takes numbers ({error})") from error


def combinations(**lists: Values) -> Iterator[dict[str, Any]]:
    columns = {name: listed(values) or [None] for name, values in lists.items()}
    _check_count(math.prod(map(len, columns.values())))
    return (dict(zip(columns, values, strict=True)) for values in product(*columns.values()))


def method_grid(
    method: Values = None,
    parameters: Mapping[str, Values] | None = None,
    model: Values = None,
    device: str | None = None,
) -> list[Options]:
    """Each method, loaded, with each of its own parameters' values or each checkpoint.

    The models ``default`` and ``paper`` are the packaged ones.
    """
    choices, parameters = [], parameters or {}
    classes = {name: method_class(name) for name in listed(method) or [Options.method]}
    known = list(dict.fromkeys(key for kind in classes.values() for key in kind.defaults()))
    if unknown := [key for key in parameters if key not in known]:
        hint = f"; they have {', '.join(known)}" if known else ""
        raise InputError(f"none of these methods has the setting '{unknown[0]}'{hint}")
    for name, kind in classes.items():
        own = {key: values for key, values in parameters.items() if key in kind.defaults()}
        for values in combinations(**own, model=listed(model) if kind.is_learned else None):
            choices.append(preloaded(Options.of(method=name, device=device, **values)))
    return choices


def sampling_grid(mask_file: Values = None, **lists: Values) -> list[Options]:
    """Every combination of what :meth:`Options.of` takes, but for the method."""
    if mask_file:
        if lists.pop("mask", None):
            raise InputError("a mask file takes no mask kind")
        masks = {Path(file): read_mask(Path(file)) for file in listed(mask_file)}
        every = combinations(mask_file=list(masks), **lists)
        return [Options.of(masks[values["mask_file"]], **values) for values in every]
    return [Options.of(**values) for values in combinations(**lists)]


def crossed(choices: Sequence[Options], conditions: Sequence[Options]) -> list[Options]:
    """Each of :func:`method_grid` under each of :func:`sampling_grid`."""
    _check_count(len(choices) * len(conditions))
    settings = []
    for choice, condition in product(choices, conditions):
        is_learned = method_class(choice.method).is_learned
        names = METHOD_FIELDS if is_learned else (*METHOD_FIELDS, *NETWORK_FIELDS)
        settings.append(replace(condition, **{name: getattr(choice, name) for name in names}))
    return settings


def on_same_data(volume: Volume, settings: Iterable[Options]) -> list[Options]:
    """If one method needs raw data simulated from an image, all get that data."""
    settings = list(settings)
    methods = (method_class(options.method).load(options) for options in settings)
    if volume.source != "magnitude" or all(method.guides != ("raw",) for method in methods):
        return settings
    return [replace(o, simulation=NOISY_COILS) if o.simulation == "coils" else o for o in settings]


def _check_count(count: int) -> None:
    if count > MAX_SETTINGS:
        raise InputError(f"{count:,} settings are more than the limit of {MAX_SETTINGS:,}")
