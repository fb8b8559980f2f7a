"""What the learned methods share: a card, weights on a device, and scaled batches."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from napari_scndb.data.options import Options
from napari_scndb.data.scan import Acquisition, Scan
from napari_scndb.methods.cautions import outside_training, why_not_aliased
from napari_scndb.methods.method import Checkpoint, Method
from napari_scndb.physics.scaling import intensity_scale

Networks = TypeVar("Networks", bound=nn.Module)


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


@dataclass(eq=False)
class Model(Method, Generic[Networks]):
    """Networks with their card. :func:`napari_scndb.load_model` makes one."""

    kind: ClassVar[str]
    is_learned = True

    networks: Networks = field(repr=False)
    card: ModelCard
    sha256: str = ""
    path: Path | None = None
    spares_intact: bool = True
    """Whether the guide ``none`` leaves a scan without aliasing as it is."""
    _copies: dict[str, Networks] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, options: Options) -> "Model":
        from napari_scndb.methods.checkpoints import load_model

        cls.check_parameter_names(options)
        return options.model if isinstance(options.model, Model) else load_model(options.model)

    @property
    def label(self) -> str:
        return f"the model '{self.card.name}'"

    @property
    def guides(self) -> tuple[str, ...]:
        return tuple(self.card.guides)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.card.name, self.sha256, self.path)

    def cautions(self, scan: Scan) -> Iterator[str]:
        if scan.sampling and scan.true_acceleration != 1:
            yield from outside_training(scan.sampling, self.card)

    def why_left_alone(self, scan: Scan, guide: str) -> str | None:
        if scan.true_acceleration == 1:
            return "every line is measured, so the image is left as it is"
        checks = guide == "none" and self.spares_intact and not self.finds_sampling
        return why_not_aliased(scan) if checks else None

    def _on(self, device: str) -> Networks:
        if next(self.networks.parameters()).device == torch.device(device):
            return self.networks
        if device not in self._copies:
            with torch.inference_mode(False):
                self._copies[device] = deepcopy(self.networks).to(device)
        return self._copies[device]


class ScaledBatch:
    """Acquisitions as tensors on a device, each divided by its own zero-filled slice's scale."""

    def __init__(self, acquisitions: Sequence[Acquisition], device: str) -> None:
        self.acquisitions, self.device = acquisitions, device
        scales = [intensity_scale(item.zero_filled) for item in acquisitions]
        self.scales = np.array(scales, np.float32)[:, None, None]
        # An empty slice goes in as it is, and its scale of zero keeps it empty on the way out.
        self._divisors = np.where(self.scales > 0, self.scales, 1)[:, None]

    def tensor(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def zero_filled(self) -> Tensor:
        return self.tensor(self._stacked("zero_filled")[:, None] / self._divisors)

    def masks(self) -> Tensor:
        return self.tensor(self._stacked("mask"))

    def coil_images(self) -> Tensor:
        return self.tensor(self._stacked("coil_images") / self._divisors)

    def noise(self, rngs: Sequence[np.random.Generator]) -> Tensor:
        """NumPy's generators give a slice the same noise on every device and in every batch."""
        shape = (1, *self.acquisitions[0].zero_filled.shape)
        return self.tensor(np.stack([rng.standard_normal(shape, np.float32) for rng in rngs]))

    def unscaled(self, images: Tensor) -> NDArray[np.float32]:
        """``[batch, 1, row, column]`` back in the input's units, without its channel."""
        return images[:, 0].cpu().numpy() * self.scales

    def _stacked(self, name: str) -> NDArray:
        return np.ascontiguousarray([getattr(item, name) for item in self.acquisitions])
