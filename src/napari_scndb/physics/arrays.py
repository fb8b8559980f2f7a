"""NumPy's arrays or torch's tensors, so that one piece of code runs on the host and on a GPU.

Nothing here loads torch until a tensor is asked for.
"""

from importlib import import_module
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Images = TypeVar("Images", bound=Any)
"""A NumPy array or a torch tensor."""


def library_of(values: Any) -> Any:
    """``numpy`` or ``torch``, for the functions that both have."""
    return np if isinstance(values, np.ndarray) else import_module("torch")


def device_of(values: Any) -> str | None:
    """None for a NumPy array."""
    return None if isinstance(values, np.ndarray) else str(values.device)


def placed(array: NDArray, device: str | None) -> Any:
    """As a tensor on ``device``, or as it is without one."""
    if device is None:
        return array
    from napari_scndb.physics.tensors import on_device

    return on_device(np.require(array, requirements=["C", "W"]), device)


def beside(array: NDArray, like: Images) -> Images:
    """Where ``like`` is."""
    return placed(array, device_of(like))


def stacked(parts: list[Any]) -> Any:
    return library_of(parts[0]).stack(parts)


def converted(values: Images, dtype: str) -> Images:
    library = library_of(values)
    return library.asarray(values, dtype=getattr(library, dtype))


def as_numpy(values: Any) -> NDArray:
    """Also of a torch tensor, on any device and with any gradient. It need not be a copy."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    if values.is_complex():  # NumPy lacks torch's shortest floats
        values = values.cfloat()
    elif values.is_floating_point():
        values = values.float()
    return values.numpy(force=True)
