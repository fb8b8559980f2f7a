"""The power of the lines of k-space, which falls smoothly from the centre."""

import numpy as np
from numpy.typing import NDArray

from napari_scndb.physics.masks import Lines


def line_power(kspace: NDArray) -> NDArray[np.float64]:
    """That of each column of ``[coil, row, column]``."""
    return np.square(np.abs(kspace), dtype=np.float64).sum(axis=(0, 1))


def interpolated_power(power: NDArray, lines: Lines) -> NDArray[np.float64]:
    """What every line should have, from that of the measured ``lines``."""
    measured = np.flatnonzero(lines & (power > 0))
    if not measured.size:
        return np.zeros(len(power))
    return np.exp(np.interp(np.arange(len(power)), measured, np.log(power[measured])))
