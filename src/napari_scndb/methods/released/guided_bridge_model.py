"""A trained SC-NDB model, or one of the baselines that share its networks."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.method import Step
from napari_scndb.methods.model import Model, ScaledBatch
from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.methods.released.guides import Evidence
from napari_scndb.methods.scndb.baselines import PROCESSES


class GuidedBridgeModel(Model[GuidedBridge]):
    kind = "bridge"

    @property
    def title(self) -> str:
        architecture = self.networks.architecture
        if architecture.process != "bridge":
            return architecture.process.upper()
        if architecture.cdem or architecture.guides:
            return "SC-NDB"
        return "BBDM" if architecture.n_times > 1 else "U-Net"

    @property
    def max_steps(self) -> int:
        return self.networks.architecture.n_times

    def default_steps(self, guide: str) -> int:
        return self.networks.architecture.default_steps

    @torch.inference_mode()
    def restore(
        self,
        acquisitions: Sequence[Acquisition],
        *,
        guide: str,
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        networks, batch = self._on(device), ScaledBatch(acquisitions, device)
        architecture = networks.architecture
        end = batch.zero_filled()
        evidence = Evidence(
            guide,
            batch.masks() if guide != "none" else None,
            batch.coil_images() if guide == "raw" else None,
        )

        def predict(state: Tensor, m: Tensor) -> Tensor:
            return networks.restore(state, m, end, evidence)

        def draw_noise() -> Tensor:
            return architecture.noise_scale * batch.noise(rngs)

        sample = PROCESSES[architecture.process].sample
        for t, state, estimate in sample(predict, end, steps, architecture.n_times, draw_noise):
            image = self._checked(batch.unscaled(estimate.clamp(min=0)))
            yield Step(t, batch.unscaled(state), image)
