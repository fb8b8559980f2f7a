"""Points a cascade's error bound at the doubtful places, from how its steps disagree."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from napari_scndb.methods.cascade.batch import N_CONDITIONS, MeasuredBatch, Prediction
from napari_scndb.methods.cascade.image_cascade import ImageMemory
from napari_scndb.methods.cascade.layers import detail
from napari_scndb.methods.cascade.view import PATCH, NetworkView
from napari_scndb.methods.scndb.unet import UNet, embedding_layers
from napari_scndb.physics.smoothing import patch_rms

_WIDTHS = (16, 24, 32)
_N_INPUTS = 9


class ErrorLocator(nn.Module):
    """A small U-Net that only reads the images, and does not change them.

    Each step sees the slice mirrored in its own way, so the steps differ where they guess.
    """

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(_N_INPUTS, _WIDTHS[0], 2 * PATCH, PATCH, padding=1)
        self.unet = UNet(_WIDTHS, PATCH, bias=True)
        self.embed = embedding_layers(N_CONDITIONS + 1)
        nn.init.zeros_(self.unet.output.get_parameter("bias"))

    def forward(
        self,
        measurement: MeasuredBatch,
        m: float,
        images: Sequence[Tensor],
        estimate: Tensor,
        last: Prediction[Any],
    ) -> Tensor:
        """A better bound than ``last``'s for ``estimate``, the mean of the steps' ``images``."""
        log_bound, memory = last.log_bound, last.memory
        misfit = memory.misfit if isinstance(memory, ImageMemory) else torch.zeros_like(estimate)
        differences = [estimate - measurement.zero_filled, detail(estimate), misfit]
        sizes = patch_rms(torch.cat([*differences, *(image - estimate for image in images)], dim=1))
        spread = sizes[:, len(differences) :].square().mean(dim=1, keepdim=True).sqrt()
        logarithmic = [sizes[:, : len(differences)], spread, sizes[:, -1:]]
        inputs = [
            *((size + 3e-4).log() / 2 + 2.5 for size in logarithmic),
            log_bound.detach() / 2 + 1.5,
            estimate,
            measurement.zero_filled,
            8 * differences[1],
        ]
        number = estimate.new_full((1, 1), len(images) / 2 - 1)
        conditions = [measurement.conditions(m, len(images) > 1), number]
        view = NetworkView(estimate, len(_WIDTHS), ())
        embedding = self.embed(torch.cat(conditions, dim=1))
        with view.fast_convolutions():
            correction, _ = self.unet(self.head(view.features(inputs)), None, embedding)
        return log_bound + view.images(correction)
