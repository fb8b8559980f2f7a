"""Between napari's layers and volumes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import Volume, check_size
from napari_scndb.display.view import View
from napari_scndb.errors import InputError

AXIS_LABELS = ("slice", "row", "column")
# Metadata of our layers. Each is a function, because napari copies metadata.
VOLUME_KEY, VOLUMES_KEY, RESULT_KEY = "scndb_volume", "scndb_volumes", "scndb_result"


def placing(matrix: NDArray) -> dict[str, Any]:
    """A layer's attributes for a 4 × 4 placement. Other plugins read scale and translate."""
    if np.count_nonzero(matrix[:3, :3] - np.diag(np.diag(matrix)[:3])):
        return {"scale": np.ones(3), "translate": np.zeros(3), "affine": matrix}
    return {"scale": np.diag(matrix)[:3].copy(), "translate": matrix[:3, 3], "affine": np.eye(4)}


def layer_settings(volume: Volume) -> dict[str, Any]:
    """What puts a volume, turned for the screen, at its true place."""
    units = {"units": ("mm",) * 3} if volume.geometry.spacing else {}
    placement = View.of(volume.geometry).placement(volume.shape)
    return {"axis_labels": AXIS_LABELS, **units, **placing(placement)}


def placement_of(layer: Any) -> tuple[NDArray, tuple[Any, ...]]:
    """The 4 × 4 matrix and the units of a layer's last three axes. A 2-D one is slice 0."""
    n_axes, matrix = min(layer.ndim, 3), np.eye(4)
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    steps = np.array([layer.data_to_world(unit) for unit in np.eye(layer.ndim)]) - origin
    matrix[3 - n_axes : 3, 3 - n_axes : 3] = steps.T[-n_axes:, -n_axes:]
    matrix[3 - n_axes : 3, 3] = origin[-n_axes:]
    return matrix, (layer.units[-1], *layer.units)[-3:]


def millimetres_per_unit(unit: Any) -> float | None:
    return float((1 * unit).to("mm").magnitude) if unit.is_compatible_with("mm") else None


def volume_reader(layer: Any, point: tuple[float, ...]) -> Callable[[], Volume]:
    """What reads an Image layer as a volume, without touching the layer again.

    Axes before the last three stay at the viewer's ``point``.
    """
    name, is_colour = layer.name, layer.rgb
    data = layer.data[0] if layer.multiscale else layer.data
    origin = layer.metadata.get(VOLUME_KEY)
    leading = np.rint(layer.world_to_data(point))[:-3].astype(int)
    at = tuple(np.clip(leading, 0, np.array(data.shape[: len(leading)], int) - 1).tolist())
    matrix, units = placement_of(layer)
    sizes = np.array([millimetres_per_unit(unit) for unit in units], float)
    dz, dy, dx = (np.linalg.norm(matrix[:3, :3], axis=0) * np.nan_to_num(sizes, nan=1)).tolist()

    def read() -> Volume:
        if is_colour:
            raise InputError(f"{name} is a colour image; only grey or complex ones can be restored")
        # An untouched layer from our reader still has its raw data and its header.
        if origin and isinstance(data, np.ndarray) and np.may_share_memory(data, origin().image):
            return origin()
        check_size(name, tuple(data.shape[-3:]))
        spacing = None if np.isnan(sizes[1:]).any() else (dz, dy, dx)
        return Volume.from_array(np.array(data[at] if at else data), spacing, name)

    return read
