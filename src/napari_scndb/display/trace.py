"""The steps of one slice's first sample, with their scores."""

import math

import numpy as np
from numpy.typing import NDArray

from napari_scndb.methods.method import Step
from napari_scndb.pipeline.run import Run


class Trace:
    """It grows while the slice is sampled. Its steps are in the network's frame."""

    def __init__(self, run: Run, index: int) -> None:
        self.run, self.index = run, index
        self.steps: list[Step] = []
        self._scores: list[float] = []
        self._round_trip: NDArray | None = None

    @property
    def is_complete(self) -> bool:
        return len(self.steps) == self.run.result.settings.steps

    @property
    def scores(self) -> list[float]:
        """Each estimate's tissue PSNR, or NaN if it has none."""
        for step in self.steps[len(self._scores) :]:
            estimate = self.run.scan.to_volume_frame(step.estimate)
            psnr = self.run.result.tissue_psnr_of(self.index, estimate)
            self._scores.append(math.nan if psnr is None else psnr)
        return self._scores

    def round_trip(self) -> NDArray | None:
        """θ2's image of the last estimate, once there is one."""
        if self._round_trip is None and self.is_complete:
            self._round_trip = self.run.round_trip(self.index, self.steps[-1].estimate)
        return self._round_trip

    def arrays(self) -> dict[str, NDArray]:
        arrays = {
            "t": np.array([step.t for step in self.steps]),
            "states": np.array([step.state for step in self.steps]),
            "estimates": np.array([step.estimate for step in self.steps]),
            "tissue_psnr": np.array(self.scores),
        }
        if self.run.method.has_round_trip:
            arrays["round_trip"] = np.asarray(self.round_trip())
        return arrays
