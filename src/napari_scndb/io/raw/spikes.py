"""Single bright samples in k-space, as a spark in the scanner leaves them."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.io.raw.center import TOLERANCE
from napari_scndb.io.raw.lines import measured_lines

_REACH = np.arange(-5, 6)
# A spike has this many times the power of its row and of its column nearby.
_ABOVE_NEIGHBOURS = 50
# Of the centre's power. Fainter spikes mislead no check.
_FAINTEST = 1e-3


def without_spikes(power: NDArray) -> tuple[NDArray, float]:
    """``[row, column]`` power with spikes levelled, and the strongest one's over the centre's."""
    measured = np.ix_(measured_lines(power.sum(axis=1)), measured_lines(power.sum(axis=0)))
    values = power[measured]
    if min(values.shape) < len(_REACH):
        return power, 0
    # However bright, a few samples add little to a mean of logarithms. The centre is broad.
    level = np.log(np.maximum(values, values[values > 0].min())).astype(np.float32)
    smooth = ndimage.gaussian_filter(level, 2, mode="wrap", truncate=2.5)
    row, column = np.unravel_index(smooth.argmax(), values.shape)
    height, width = values.shape
    near = np.arange(-TOLERANCE, TOLERANCE + 1)
    center = np.ix_((row + near) % height, (column + near) % width)
    top = values[center].max()
    is_bright = values > _FAINTEST * top
    is_bright[center] = False
    rows, columns = np.nonzero(is_bright)
    usual = np.maximum(
        np.median(values[(rows[:, None] + _REACH) % height, columns[:, None]], axis=1),
        np.median(values[rows[:, None], (columns[:, None] + _REACH) % width], axis=1),
    )
    is_spike = values[rows, columns] > _ABOVE_NEIGHBOURS * usual
    if not (top and is_spike.any()):
        return power, 0
    spikes = rows[is_spike], columns[is_spike]
    strongest = float(values[spikes].max() / top)
    values[spikes] = usual[is_spike]
    levelled = power.copy()
    levelled[measured] = values
    return levelled, strongest
