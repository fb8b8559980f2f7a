"""napari's reader, writer and sample. The panel adopts the layers that they make."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.utils.notifications import show_warning
from numpy.typing import NDArray

from napari_scndb.display.listing import list_entries
from napari_scndb.display.view import View, starting_window
from napari_scndb.errors import InputError
from napari_scndb.gui.common.layers import RESULT_KEY, VOLUME_KEY, VOLUMES_KEY, layer_settings
from napari_scndb.io import RAW_SAMPLE_PATH, SAMPLE_PATH, open_volumes, save
from napari_scndb.io.formats import UnclearArray, recognises

_MAX_LAYERS = 12

LayerData = tuple[NDArray, dict[str, Any], str]


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    paths = [path] if isinstance(path, str) else path
    return read_layers if any(recognises(Path(name)) for name in paths) else None


def read_layers(path: str | list[str]) -> list[LayerData]:
    """A layer for each of the first volumes. Each carries the whole list, for the panel."""
    try:
        volumes = open_volumes(path, show_warning)
    except UnclearArray as error:
        advice = "open it with 'Open file…' in the SC-NDB panel, which asks"
        raise InputError(f"{error.path}: it is unclear what the array holds; {advice}") from error
    if len(volumes) > _MAX_LAYERS:
        show_warning(f"Showing {_MAX_LAYERS} of {len(volumes)} volumes; the SC-NDB panel has all")
    layers: list[LayerData] = []
    failures, get_volumes = [], lambda: volumes
    names = list_entries(volumes, identify=False)
    for place, volume in enumerate(volumes[:_MAX_LAYERS]):
        try:
            image = volume.image
        except InputError as error:
            failures.append(error)
            continue
        for note in volume.notes:
            show_warning(f"{volume.name}: {note}")
        settings = {
            "name": names[place],
            "rgb": False,
            "visible": not layers,
            "contrast_limits": starting_window(volume),
            "metadata": {VOLUMES_KEY: get_volumes, VOLUME_KEY: partial(volumes.__getitem__, place)},
            **layer_settings(volume),
        }
        layers.append((View.of(volume.geometry)(image), settings, "image"))
    if not layers:
        raise failures[0]
    for failure in failures:
        show_warning(str(failure))
    return layers


def sample_layers() -> list[LayerData]:
    return read_layers(str(SAMPLE_PATH))


def raw_sample_layers() -> list[LayerData]:
    return read_layers(str(RAW_SAMPLE_PATH))


def write_result(path: str, data: NDArray, attributes: dict[str, Any]) -> list[str]:
    """Save the SC-NDB layer. ``NAME.dcm`` becomes the folder ``NAME``, with a file per slice."""
    try:
        return [str(_save_layer(path, data, attributes))]
    except InputError as error:
        raise OSError(str(error)) from error  # napari drops a ValueError's message


def _save_layer(path: str, data: NDArray, attributes: dict[str, Any]) -> Path:
    get_result = attributes.get("metadata", {}).get(RESULT_KEY)
    if get_result is None:
        raise InputError("select the SC-NDB layer after reconstructing; no other is saved this way")
    result = get_result()
    if not np.array_equal(data, View.of(result.volume.geometry)(result.image), equal_nan=True):
        raise InputError("this layer was changed after the reconstruction, so it is not saved")
    target = Path(path).with_suffix("") if path.lower().endswith(".dcm") else Path(path)
    if target.exists():
        # napari does not say whether the user agreed to replace it.
        raise InputError(f"{target} exists; pick a new name, or replace it with the panel's Save")
    return save(result, target)
