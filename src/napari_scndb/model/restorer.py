"""A trained SC-NDB model: an acquisition in, a magnitude slice out."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.acquisition.acquire import Acquisition
from napari_scndb.acquisition.guides import Evidence
from napari_scndb.errors import InputError
from napari_scndb.model.bridge import sample
from napari_scndb.model.network import BridgeNetworks
from napari_scndb.model.scaling import intensity_scale


@dataclass(frozen=True)
class ModelCard:
    """What a checkpoint says about its training."""

    name: str
    masks: list[str]
    accelerations: list[float]
    guides: list[str]
    data: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """What the network received at time ``t`` and what it made of it, in the input's units."""

    t: int
    state: NDArray[np.float32]
    estimate: NDArray[np.float32]


@dataclass(eq=False)
class BridgeModel:
    """Networks with their card. :func:`napari_scndb.load_model` makes one."""

    networks: BridgeNetworks = field(repr=False)
    card: ModelCard
    sha256: str = ""
    path: Path | None = None
    _copies: dict[str, BridgeNetworks] = field(default_factory=dict, repr=False)

    @torch.inference_mode()
    def restore(
        self,
        acquisition: Acquisition,
        *,
        guide: str,
        steps: int,
        rng: np.random.Generator,
        device: str,
    ) -> Iterator[Step]:
        """Yield each step of one sample. The last estimate is the sample."""
        scale = intensity_scale(acquisition.zero_filled)
        if scale == 0:
            yield Step(self.networks.architecture.n_times, *[acquisition.zero_filled] * 2)
            return
        networks = self._on(device)
        architecture = networks.architecture

        def batched(array: NDArray) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device)[None]

        end = batched(acquisition.zero_filled[None] / scale)
        mask, coil_images = acquisition.mask, acquisition.coil_images
        evidence = Evidence(
            guide,
            batched(mask) if guide != "none" and mask is not None else None,
            batched(coil_images / scale) if guide == "raw" and coil_images is not None else None,
        )

        def predict(state: Tensor, m: Tensor) -> Tensor:
            return networks.restore(state, m, end, evidence)

        def draw_noise() -> Tensor:
            # NumPy's generator gives the same noise on every device.
            noise = rng.standard_normal(end.shape[1:], np.float32)
            return architecture.noise_scale * batched(noise)

        for t, state, estimate in sample(predict, end, steps, architecture.n_times, draw_noise):
            image = estimate[0, 0].clamp(min=0).cpu().numpy() * scale
            if not np.isfinite(image).all():
                raise InputError(f"the model '{self.card.name}' gave NaN or infinite pixels")
            yield Step(t, state[0, 0].cpu().numpy() * scale, image)

    def _on(self, device: str) -> BridgeNetworks:
        if next(self.networks.parameters()).device == torch.device(device):
            return self.networks
        if device not in self._copies:
            with torch.inference_mode(False):
                self._copies[device] = deepcopy(self.networks).to(device)
        return self._copies[device]
