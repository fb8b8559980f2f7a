"""A checkpoint of the kind ``bridge`` as a method."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_scndb.data.sampling import Sampling
from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.method import Step
from napari_scndb.methods.model import ScaledBatch
from napari_scndb.methods.released.aliasing import why_not_aliased
from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.methods.released.guides import Evidence, RawGuide
from napari_scndb.methods.scndb.model import BridgeSampler
from napari_scndb.methods.scndb.nested import Network
from napari_scndb.physics.fourier import with_measured_lines

_PHASE_ROUNDS = 4


class GuidedBridgeModel(BridgeSampler[GuidedBridge]):
    kind = "bridge"

    @property
    def title(self) -> str:
        architecture = self.networks.architecture
        if architecture.process != "bridge":
            return architecture.process.upper()
        if architecture.cdem or architecture.guides:
            return "SC-NDB"
        return "BBDM" if architecture.n_times > 1 else "U-Net"

    def why_left_alone(
        self, sampling: Sampling | None, slices: Iterable[Acquisition]
    ) -> str | None:
        if reason := super().why_left_alone(sampling, slices):
            return reason
        # A stored review must find the same image again, and version 1 restored clean scans too.
        if self.format_version == 1:
            return None
        return why_not_aliased(item.zero_filled for item in slices if item.guide == "none")

    @torch.inference_mode()
    def _sample(
        self,
        acquisitions: Sequence[Acquisition],
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        batch = ScaledBatch(acquisitions, device)
        for step in super()._sample(acquisitions, steps, rngs, device):
            if acquisitions[0].wants_coil_images:
                coils = _coil_images(batch.scaled(step.estimate[:, None]), batch)
                step = replace(step, coil_images=batch.wanted_coil_images(coils))
            yield step

    def _theta1(self, batch: ScaledBatch) -> Network:
        guide = batch.acquisitions[0].guide
        evidence = Evidence(
            guide,
            batch.masks() if guide != "none" else None,
            batch.coil_images() if guide == "raw" else None,
        )
        return partial(self._on(batch.device).theta1, evidence=evidence)


def _coil_images(magnitude: Tensor, batch: ScaledBatch) -> Tensor:
    """These networks give a magnitude. Their guide finds the coil maps and the phase for it."""
    guide = RawGuide(batch.coil_images(), batch.masks())
    for _ in range(_PHASE_ROUNDS):
        guide(magnitude)
    return with_measured_lines(guide.maps * guide.phase * magnitude, guide.measured, guide.mask)
