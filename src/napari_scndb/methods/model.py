"""What the learned methods share: a card, weights on a device, and scaled batches."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain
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
from napari_scndb.physics.arrays import as_numpy, device_of, placed
from napari_scndb.physics.mirroring import MIRRORS, mirror_axes, mirrored
from napari_scndb.physics.tensors import on_device

Networks = TypeVar("Networks", bound=nn.Module)


@dataclass(eq=False)
class Model(Method, Generic[Networks]):
    """Networks with their card. :func:`napari_scndb.load_model` makes one."""

    kind: ClassVar[str]
    is_learned = True
    runs_side_by_side = True
    takes_tensors = True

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


@dataclass
class ScaledStep:
    """A :class:`Step` whose images are still scaled ``[batch, 1, row, column]`` on the device."""

    t: int
    state: Tensor
    estimate: Tensor
    error_bound: Tensor | None = None
    coil_images: NDArray[np.complex64] | None = None

    def fetched(self, fetch: Callable[[Tensor], NDArray]) -> Step:
        bound = None if self.error_bound is None else fetch(self.error_bound)
        return Step(self.t, fetch(self.state), fetch(self.estimate), bound, self.coil_images)


class ScaledBatch:
    """Acquisitions as tensors on a device, each divided by its own zero-filled slice's scale."""

    def __init__(self, acquisitions: Sequence[Acquisition], device: str) -> None:
        self.acquisitions, self.device = acquisitions, device
        scales = np.array([item.scale for item in acquisitions], np.float32)[:, None, None, None]
        # An empty slice goes in as it is, and its scale of zero keeps it empty on the way out.
        self._scales, self._divisors = map(self.tensor, (scales, np.where(scales > 0, scales, 1)))

    def tensor(self, array: NDArray) -> Tensor:
        return on_device(array, self.device)

    def scaled(self, images: NDArray) -> Tensor:
        """``[batch, channel, row, column]`` in the input's units."""
        return self.tensor(images) / self._divisors

    def zero_filled(self) -> Tensor:
        return self.scaled(self._stacked("zero_filled")[:, None])

    def masks(self) -> Tensor:
        return self.tensor(self._stacked("mask"))

    def coil_images(self) -> Tensor:
        given: list[Any] = [item.coil_images for item in self.acquisitions]
        coils = torch.stack([own if device_of(own) else placed(own, self.device) for own in given])
        # A complex division would square the divisor, which can overflow or vanish.
        torch.view_as_real(coils).div_(self._divisors[..., None])
        return coils

    def noise(self, rngs: Sequence[np.random.Generator]) -> Tensor:
        """NumPy's generators give a slice the same noise on every device and in every batch."""
        shape = (1, *self.acquisitions[0].zero_filled.shape)
        return self.tensor(np.stack([rng.standard_normal(shape, np.float32) for rng in rngs]))

    def unscaled(self, images: Tensor) -> NDArray[np.float32]:
        """``[batch, 1, row, column]`` back in the input's units, without its channel."""
        return as_numpy((images * self._scales)[:, 0])

    def fetched(self, steps: Iterable[ScaledStep]) -> Iterator[Step]:
        """In the input's units. A GPU works on the next step while the caller takes this one."""
        if not self.device.startswith("cuda"):
            yield from (step.fetched(self.unscaled) for step in steps)
            return
        under_way: deque[tuple[Step, torch.Event]] = deque()
        for step in chain(steps, [None]):
            if step:
                made = step.fetched(self._begin_to_fetch)
                under_way.append((made, torch.cuda.current_stream(self.device).record_event()))
            if under_way and (len(under_way) > 1 or not step):
                made, arrival = under_way.popleft()
                arrival.synchronize()
                yield made

    def _begin_to_fetch(self, images: Tensor) -> NDArray[np.float32]:
        return (images * self._scales)[:, 0].to("cpu", non_blocking=True).numpy()

    def wanted_coil_images(self, coils: Tensor) -> NDArray[np.complex64] | None:
        """Back in the input's units and library, if the acquisitions want them."""
        first = self.acquisitions[0]
        if not first.wants_coil_images:
            return None
        unscaled: Any = coils * self._scales
        return unscaled if device_of(first.coil_images) else as_numpy(unscaled)

    def _stacked(self, name: str) -> NDArray:
        return np.ascontiguousarray([getattr(item, name) for item in self.acquisitions])
