"""The paper's networks as a method, or those of a baseline."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.data.scan import Acquisition, Scan
from napari_scndb.methods.method import Step
from napari_scndb.methods.model import Model, Networks, ScaledBatch, ScaledStep
from napari_scndb.methods.scndb.baselines import PROCESSES
from napari_scndb.methods.scndb.nested import Network
from napari_scndb.methods.scndb.network import NestedBridge


class BridgeSampler(Model[Networks]):
    """Runs Eq. 3 with θ1, from the zero-filled image at t = T down to t = 0."""

    @property
    def max_steps(self) -> int:
        return self.architecture.n_times

    def default_steps(self, scan: Scan, guide: str) -> int:
        return self.architecture.default_steps

    @abstractmethod
    def _theta1(self, batch: ScaledBatch) -> Network: ...

    @torch.inference_mode()
    def _sample(
        self,
        acquisitions: Sequence[Acquisition],
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        batch, architecture = ScaledBatch(acquisitions, device), self.architecture
        theta1, end = self._theta1(batch), batch.zero_filled()

        def predict(state: Tensor, m: Tensor) -> Tensor:
            return theta1(state, m, end)

        def draw_noise() -> Tensor:
            return architecture.noise_scale * batch.noise(rngs)

        sample = PROCESSES[architecture.process].sample
        made = sample(predict, end, steps, architecture.n_times, draw_noise)
        for step in batch.fetched(ScaledStep(t, state, x.clamp(min=0)) for t, state, x in made):
            self.checked(step.estimate)
            yield step


class BridgeModel(BridgeSampler[NestedBridge]):
    kind = "nested"
    finds_sampling = True

    @property
    def title(self) -> str:
        if self.architecture.process != "bridge":
            return self.architecture.process.upper()
        return "SC-NDB (paper)" if self.architecture.cdem or self.has_round_trip else "BBDM"

    @property
    def has_round_trip(self) -> bool:
        return bool(self.card.training.get("recipe", {}).get("nested_share", 1))

    @torch.inference_mode()
    def round_trip(self, acquisition: Acquisition, image: NDArray, device: str) -> NDArray:
        """Eq. 9 at t = T, where the nested state is θ1's result itself."""
        batch = ScaledBatch([acquisition], device)
        end = batch.scaled(image[None, None])
        returned = self._on(device).theta2(end, torch.ones(1, device=device), end)
        return batch.unscaled(returned.clamp(min=0))[0]

    def _theta1(self, batch: ScaledBatch) -> Network:
        return self._on(batch.device).theta1
