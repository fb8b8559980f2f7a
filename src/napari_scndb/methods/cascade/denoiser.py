"""Estimates the noise and the faint ghosts in a magnitude image, as a scanner stores it.

It is told neither the noise's level nor the phase axis: parallel imaging, filters and
interpolation make the noise differ from place to place, so it reads both from the image.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.cascade.layers import ErrorBound, detail, next_context
from napari_scndb.methods.cascade.view import PATCH, NetworkView
from napari_scndb.methods.method import Step
from napari_scndb.methods.model import Model, ScaledBatch
from napari_scndb.methods.scndb.unet import EMBEDDING_WIDTH, UNet

# Noise is about this much smaller than the image.
_DETAIL_GAIN = 8.0


@dataclass(frozen=True)
class DenoiserArchitecture:
    n_stages: int = 3
    """U-Nets, each of which corrects the one before."""
    widths: tuple[int, ...] = (32, 48, 64)
    """Channels at each level of those U-Nets."""

    @property
    def usable_guides(self) -> tuple[str, ...]:
        return ("none",)


class Denoiser(nn.Module):
    """Its U-Nets have the shape of the magnitude cascade's, and start from their weights."""

    def __init__(self, architecture: DenoiserArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths, stages = architecture.widths, range(architecture.n_stages)
        self.heads = nn.ModuleList(
            nn.Conv2d(3, widths[0], 2 * PATCH, PATCH, padding=1, bias=False) for _ in stages
        )
        self.stages = nn.ModuleList(UNet(widths, PATCH) for _ in stages)
        self.embedding = nn.Parameter(torch.zeros(1, EMBEDDING_WIDTH))
        self.bound = ErrorBound(widths, 3)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The clean ``[batch, 1, row, column]`` image, and the logarithm of its error bound."""
        view = NetworkView(image, len(self.architecture.widths), ())
        estimate, context = image, None
        for head, stage in zip(self.heads, self.stages, strict=True):
            inputs = [estimate, _DETAIL_GAIN * (estimate - image), _DETAIL_GAIN * detail(estimate)]
            with view.fast_convolutions():
                correction, levels = stage(head(view.features(inputs)), context, self.embedding)
                context = next_context(levels, None)
            change = view.images(correction) / _DETAIL_GAIN
            estimate = estimate + change
        signs = torch.cat([estimate, estimate - image, change], dim=1)
        with view.fast_convolutions():
            return estimate, self.bound(levels, signs, self.embedding, view)


class DenoiserModel(Model[Denoiser]):
    kind = "denoiser"
    title = "Denoiser"

    @torch.inference_mode()
    def _sample(
        self,
        acquisitions: Sequence[Acquisition],
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        batch = ScaledBatch(acquisitions, device)
        image = batch.zero_filled()
        clean, log_bound = self._on(device)(image)
        estimate = self.checked(batch.unscaled(clean.clamp(min=0)))
        yield Step(1, batch.unscaled(image), estimate, batch.unscaled(log_bound.exp()))
