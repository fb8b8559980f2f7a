"""Lists of settings, multiplied out into a list of options."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from napari_scndb.data.options import Options
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.mask_file import read_mask
from napari_scndb.methods import load_method, method_class
from napari_scndb.methods.own import OwnLoader
from napari_scndb.physics.simulate import NOISY_COILS
from napari_scndb.pipeline.run import preloaded

MAX_SETTINGS = 5000
METHOD_FIELDS = ("method", "parameters", "model", "device")
NETWORK_FIELDS = ("guide", "steps", "samples", "denoise")

Values = Any
"""Text with commas between the values, a list of them, one value, or None for the default."""


def listed(values: Values) -> list[Any]:
    if isinstance(values, str):
        return list(dict.fromkeys(filter(None, map(str.strip, values.split(",")))))
    if isinstance(values, list | tuple | range):
        return list(values)
    return [] if values is None else [values]


def numbers(values: Values, option: str) -> list[float]:
    try:
        return [float(part) for part in listed(values)]
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} takes numbers ({error})") from error


def combinations(**lists: Values) -> Iterator[dict[str, Any]]:
    # An array is a list of values, except that a mask is one array.
    columns = {
        name: listed(
            values.tolist() if isinstance(values, np.ndarray) and name != "mask" else values
        )
        or [None]
        for name, values in lists.items()
    }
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
    classes = [(own, method_class(own)) for own in _told_apart(listed(method) or [Options.method])]
    known = list(dict.fromkeys(key for _, kind in classes for key in kind.defaults()))
    if unknown := [key for key in parameters if key not in known]:
        hint = f"; they have {', '.join(known)}" if known else ""
        raise InputError(f"none of these methods has the setting '{unknown[0]}'{hint}")
    for name, kind in classes:
        own = {key: values for key, values in parameters.items() if key in kind.defaults()}
        for values in combinations(**own, model=listed(model) if kind.is_learned else None):
            # Apart from the settings, whose names a user's function may use too.
            options = Options.of(method=name, device=device, model=values.pop("model"))
            given = {key: value for key, value in values.items() if value is not None}
            choices.append(preloaded(replace(options, parameters=given)))
    return choices


def _told_apart(methods: list[Any]) -> Iterator[Any]:
    """Rows know a user's method by its name and parameters, which two may have in common."""
    seen: Counter[str] = Counter()
    for method in methods:
        if isinstance(method, str):
            yield method
            continue
        loader = OwnLoader.of(method)
        loaded = loader.load(Options())
        seen[key := repr((loaded.title, loaded.parameters, loaded.checkpoint))] += 1
        if seen[key] > 1 and not loader.is_function:
            raise InputError(f"two methods have the title '{loaded.title}'; give each its own")
        yield loader if seen[key] == 1 else replace(loader, name=f"{loader.name} {seen[key]}")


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
    methods = (load_method(options) for options in settings)
    if volume.source != "magnitude" or all(method.guides != ("raw",) for method in methods):
        return settings
    return [replace(o, simulation=NOISY_COILS) if o.simulation == "coils" else o for o in settings]


def _check_count(count: int) -> None:
    if count > MAX_SETTINGS:
        raise InputError(f"{count:,} settings are more than the limit of {MAX_SETTINGS:,}")
