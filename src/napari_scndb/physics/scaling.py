"""The scale that brings a slice to the range the networks were trained on."""

import numpy as np
from numpy.typing import NDArray


def intensity_scale(zero_filled: NDArray) -> float:
    """A bright value of the zero-filled slice; zero only if the slice is all zero."""
    # The floor keeps a small object in an empty field within range.
    return max(float(np.percentile(zero_filled, 99.5)), float(zero_filled.max()) / 4)
