"""The federated method's network: small CNNs between steps of data consistency.

A column mask leaves rows independent, so k-space is held after the inverse FFT, as coil images.
The transform is orthonormal: an error has the same norm in both domains.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.method import Step
from napari_scndb.methods.model import Model, ScaledBatch
from napari_scndb.methods.released.architecture import UnrolledArchitecture
from napari_scndb.methods.released.guides import coil_maps, refined_maps, rss
from napari_scndb.methods.scndb.cdem import pad_to
from napari_scndb.physics.fourier import mismatch, with_measured_lines
from napari_scndb.physics.smoothing import Smoother

_DETAIL_GAIN = 4.0
_MAP_KNOTS = 16


class _Denoiser(nn.Module):
    """A two-level U-Net on 2 × 2 patches. With no biases it treats dim and bright alike."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def block() -> nn.Module:
            first, second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
            return nn.Sequential(first, nn.ReLU(inplace=True), second)

        self.head = nn.Conv2d(4, width, 4, stride=2, padding=1, bias=False)
        self.down = nn.Conv2d(width, width, 2, stride=2, bias=False)
        self.coarse, self.fine = block(), block()
        self.output = nn.Conv2d(width, 8, 3, padding=1, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, inputs: Tensor, carried: Tensor | None) -> tuple[Tensor, Tensor]:
        features = self.head(inputs) if carried is None else self.head(inputs) + 0.5 * carried
        coarse = self.coarse(self.down(functional.relu(features)))
        features = features + functional.interpolate(coarse, scale_factor=2)
        features = features + self.fine(features)
        return functional.pixel_shuffle(self.output(features), 2), features


class Unrolled(nn.Module):
    """No batch statistics, so every tensor can be averaged across sites."""

    def __init__(self, architecture: UnrolledArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.stages = nn.ModuleList(
            _Denoiser(architecture.width) for _ in range(architecture.n_stages)
        )
        # Growing steps reach what the coils barely tell apart.
        self.step_sizes = nn.Parameter(torch.tensor([[1.1, 2.6]] * architecture.n_stages))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, measured: Tensor, mask: Tensor) -> Tensor:
        """Complete ``measured`` ``[batch, coil, row, column]``; its lines come back unchanged."""
        height, width = measured.shape[-2:]
        padded = (height + -height % 4, width + -width % 4)
        maps, smooth = coil_maps(measured, mask), Smoother(measured, _MAP_KNOTS)
        image, carried = (maps.conj() * measured).sum(dim=1, keepdim=True), None
        before = torch.zeros_like(image)
        for stage, sizes in zip(self.stages, self.step_sizes, strict=True):
            start = image
            for size in sizes:
                lacking = mismatch(measured, maps * image, mask)
                image = image + size * (maps.conj() * lacking).sum(dim=1, keepdim=True)
            change = _DETAIL_GAIN * (image - start + before)
            inputs = torch.cat([image.real, image.imag, change.real, change.imag], dim=1)
            correction, carried = stage(pad_to(inputs, padded), carried)
            before = torch.complex(*correction[..., :height, :width].chunk(2, dim=1)) / _DETAIL_GAIN
            image = image + before
            if measured.shape[1] > 1:
                maps = refined_maps(maps, image, mismatch(measured, maps * image, mask), smooth)
        return with_measured_lines(maps * image, measured, mask)


class KspaceModel(Model[Unrolled]):
    """A site's model from federated training. It needs raw data and has no bridge."""

    kind = "kspace"

    @property
    def title(self) -> str:
        return "Federated"

    @torch.inference_mode()
    def _sample(
        self,
        acquisitions: Sequence[Acquisition],
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        batch = ScaledBatch(acquisitions, device)
        coils = self._on(device)(batch.coil_images(), batch.masks())
        image = self.checked(batch.unscaled(rss(coils)))
        inputs = np.stack([item.zero_filled for item in acquisitions])
        yield Step(1, inputs, image, coil_images=batch.wanted_coil_images(coils))
