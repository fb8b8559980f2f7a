"""What the learned methods share: a card, weights on a device, and scaled batches."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from napari_scndb.data.sampling import Sampling
from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.card import ModelCard
from napari_scndb.methods.cautions import outside_training
from napari_scndb.methods.method import Checkpoint, Method, Step
from napari_scndb.physics.mirroring import MIRRORS, mirror_axes, mirrored
from napari_scndb.physics.tensors import on_device

Networks = TypeVar("Networks", bound=nn.Module)


@dataclass(eq=False)
class Model(Method, Generic[Networks]):
    """Networks with their card. :func:`napari_scndb.load_model` makes one."""

    kind: ClassVar[str]
    is_learned = True
    runs_side_by_side = True

    networks: Networks = field(repr=False)
    card: ModelCard
    sha256: str = ""
    path: Path | None = None
    format_version: int | None = None
    """Of the file that it came from."""
    _copies: dict[str, Networks] = field(default_factory=dict, repr=False)

    @property
    def label(self) -> str:
        return f"the model '{self.card.name}'"

    @property
    def guides(self) -> tuple[str, ...]:
        return tuple(self.card.guides)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.card.name, self.sha256, self.path)

    @property
    def architecture(self) -> Any:
        return self.networks.architecture

    def cautions(self, sampling: Sampling) -> Iterator[str]:
        if sampling.true_acceleration != 1:
            yield from outside_training(sampling, self.card)

    def why_left_alone(
        self, sampling: Sampling | None, slices: Iterable[Acquisition]
    ) -> str | None:
        if sampling and sampling.true_acceleration == 1:
            return "every line is measured, so none is restored"
        return None

    def restore(
        self,
        acquisitions: Sequence[Acquisition],
        *,
        steps: int,
        sample: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        # Where mirrored samples disagree, the network is guessing.
        encoding = acquisitions[0].encoding
        axes = mirror_axes(sample, encoding.mirrors if encoding else MIRRORS)
        turned = [item.mirrored(axes) for item in acquisitions]
        for step in self._sample(turned, steps, rngs, device):
            yield step.mapped(lambda images: mirrored(images, axes))

    @abstractmethod
    def _sample(
        self,
        acquisitions: Sequence[Acquisition],
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]: ...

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
        self.scales = np.array([item.scale for item in acquisitions], np.float32)[:, None, None]
        # An empty slice goes in as it is, and its scale of zero keeps it empty on the way out.
        self._divisors = np.where(self.scales > 0, self.scales, 1)[:, None]

    def tensor(self, array: NDArray) -> Tensor:
        return on_device(array, self.device)

    def scaled(self, images: NDArray) -> Tensor:
        """``[batch, channel, row, column]`` in the input's units."""
        return self.tensor(images / self._divisors)

    def zero_filled(self) -> Tensor:
        return self.scaled(self._stacked("zero_filled")[:, None])

    def masks(self) -> Tensor:
        return self.tensor(self._stacked("mask"))

    def coil_images(self) -> Tensor:
        return self.scaled(self._stacked("coil_images"))

    def noise(self, rngs: Sequence[np.random.Generator]) -> Tensor:
        """NumPy's generators give a slice the same noise on every device and in every batch."""
        shape = (1, *self.acquisitions[0].zero_filled.shape)
        return self.tensor(np.stack([rng.standard_normal(shape, np.float32) for rng in rngs]))

    def unscaled(self, images: Tensor) -> NDArray[np.float32]:
        """``[batch, 1, row, column]`` back in the input's units, without its channel."""
        return images[:, 0].cpu().numpy() * self.scales

    def wanted_coil_images(self, coils: Tensor) -> NDArray[np.complex64] | None:
        """Back in the input's units, if the acquisitions want them."""
        if not self.acquisitions[0].wants_coil_images:
            return None
        return coils.cpu().numpy() * self.scales[:, None]

    def _stacked(self, name: str) -> NDArray:
        return np.ascontiguousarray([getattr(item, name) for item in self.acquisitions])
