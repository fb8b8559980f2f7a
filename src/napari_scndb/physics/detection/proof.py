"""Whether an image is zero-filled, and under the lines that fit it best: a learned judgement.

Parallel imaging leaves noise and faint ghosts at the very shifts where a zero-filled image has its
ghosts, so no single measure tells the two apart. A small network weighs several. It is fitted by
``python -m scndb_training.fitting.proof``.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.physics.detection.cuts import Spectrum
from napari_scndb.physics.detection.equispaced import EquispacedPattern, match_spacing
from napari_scndb.physics.detection.ghosts import (
    Ghosts,
    copied_fractions,
    detail_in_the_dark,
    ghost_gains,
)

WEIGHTS_FILE = Path(__file__).parents[2] / "assets" / "zero_filling.json"
NOT_ZERO_FILLED, THESE_LINES, OTHER_LINES = range(3)
# In standard deviations of the fitted examples. Beyond them the network would only guess.
FARTHEST_SIGN = 3.0
_BANDS = ((0.06, 0.15), (0.15, 0.3), (0.3, 0.5), (0.5, 0.75), (0.75, 1.0))


@dataclass(frozen=True)
class Signs:
    """The evenly spaced lines that best fit some slices, and the measures that speak for them."""

    pattern: EquispacedPattern
    measures: NDArray[np.float64]

    @classmethod
    def of(cls, slices: NDArray, along: Spectrum, across: Spectrum) -> "Signs":
        """Along the last axis of ``[slice, row, column]``."""
        ghosts, width = Ghosts.of(slices), slices.shape[2]
        pattern, ghost_fit, ripple_fit = match_spacing(ghosts, along.levels)
        shift = round(width / pattern.spacing)
        peaks = [ghosts.strength(), ghosts.strength(width // 8), ghosts.excess.max()]
        measures = [
            *np.log1p(np.maximum(peaks, 0)),
            ghost_fit,
            ripple_fit,
            *np.arcsinh(50 * np.array(copied_fractions(slices, shift))),
            *np.log(ghost_gains(slices, width / pattern.spacing) + 0.01),
            *(np.log(detail_in_the_dark(view) + 1e-3) for view in (slices, slices.swapaxes(1, 2))),
            *((along.mean(*band) - across.mean(*band)) / 5 for band in _BANDS),
            (across.mean(*_BANDS[0]) - across.mean(*_BANDS[3])) / 5,
            *np.log([along.jaggedness + 0.01, across.jaggedness + 0.01]),
            *np.log([pattern.spacing, pattern.n_center / width + 0.01, width, ghosts.n_patches]),
            pattern.has_usual_center,
            pattern.spacing == pattern.rate,
        ]
        return cls(pattern, np.array(measures, float))

    def log_odds(self, header: int) -> NDArray[np.float64]:
        """Of the three verdicts, against ``NOT_ZERO_FILLED``.

        ``header`` is 1 if the header names this phase axis, -1 if the other, and 0 if neither.
        """
        weights = _weights()
        signs = (np.append(self.measures, header) - weights["mean"]) / weights["deviation"]
        hidden = (
            weights["first"] @ signs.clip(-FARTHEST_SIGN, FARTHEST_SIGN) + weights["first_bias"]
        )
        logits = weights["second"] @ np.maximum(hidden, 0) + weights["second_bias"]
        return logits - logits[NOT_ZERO_FILLED]


@cache
def _weights() -> dict[str, NDArray]:
    return {name: np.array(part) for name, part in json.loads(WEIGHTS_FILE.read_bytes()).items()}
