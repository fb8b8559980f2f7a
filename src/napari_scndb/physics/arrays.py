"""What users hand over as an array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_numpy(values: Any) -> NDArray:
    """Also of a torch tensor, on any device and with any gradient. It need not be a copy."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    if values.is_complex():  # NumPy lacks torch's shortest floats
        values = values.cfloat()
    elif values.is_floating_point():
        values = values.float()
    return values.numpy(force=True)
