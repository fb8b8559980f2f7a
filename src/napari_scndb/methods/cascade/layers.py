"""Parts that both cascades use."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.fft import irfft, rfft
from torch.nn import functional

from napari_scndb.methods.cascade.view import PATCH, NetworkView
from napari_scndb.methods.scndb.unet import EMBEDDING_WIDTH
from napari_scndb.physics.masks import Lines, calibration_lines
from napari_scndb.physics.tensors import on_device

_BOUND_WIDTH = 16


class ErrorBound(nn.Module):
    """The logarithm of the error's 90th percentile at each pixel, from the last stage's features.

    It only reads them: its loss does not change the image.
    """

    def __init__(self, widths: tuple[int, ...], n_signs: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(nn.Conv2d(width, _BOUND_WIDTH, 1) for width in widths)
        self.signs = nn.Conv2d(n_signs, _BOUND_WIDTH, PATCH, PATCH)
        self.embed = nn.Linear(EMBEDDING_WIDTH, _BOUND_WIDTH)
        self.hidden = nn.Conv2d(_BOUND_WIDTH, _BOUND_WIDTH, 3, padding=1)
        self.output = nn.Conv2d(_BOUND_WIDTH, PATCH**2, 3, padding=1)
        nn.init.zeros_(self.output.weight)

    def forward(
        self, levels: list[Tensor], signs: Tensor, embedding: Tensor, view: NetworkView
    ) -> Tensor:
        """``signs`` are images whose size hints at the error, such as the last correction."""
        hidden = self.signs(view.features([(signs.detach().abs() + 1e-3).log() / 2 + 2]))
        hidden = hidden + self.embed(embedding.detach())[:, :, None, None]
        for level, (features, layer) in enumerate(zip(levels, self.levels, strict=True)):
            read = layer(features.detach().abs().log1p())
            hidden = hidden + (
                functional.interpolate(read, scale_factor=2**level) if level else read
            )
        hidden = hidden + self.hidden(functional.relu(hidden))
        return (
            view.images(functional.pixel_shuffle(self.output(functional.relu(hidden)), PATCH)) - 3
        )


def stages_of_step(n_stages: int, is_later: bool) -> list[int]:
    """The first step mainly prepares the second, so it leaves out a stage."""
    return [index for index in range(n_stages) if is_later or index != 1 or n_stages == 2]


def next_context(levels: list[Tensor], subbands: list[Tensor] | None) -> list[Tensor]:
    """What the next stage's levels receive: this stage's features and CDEM's."""
    if subbands is None:
        return [0.5 * level for level in levels]
    return [band.add(level, alpha=0.5) for level, band in zip(levels, subbands, strict=True)]


def detail(images: Tensor) -> Tensor:
    """Each pixel less the mean of its four neighbours. bfloat16 would round it off the image."""
    rows = torch.cat([images[..., :1, :], images, images[..., -1:, :]], dim=-2)
    around = rows[..., 2:, :] + rows[..., :-2, :] + images.roll(1, -1) + images.roll(-1, -1)
    return images.add(around, alpha=-0.25)


class GhostLevel:
    """How much of the rest of its row the mask throws onto each pixel."""

    def __init__(self, lines: Lines, device: torch.device) -> None:
        spread = np.abs(np.fft.ifft(lines & ~calibration_lines(lines))) ** 2
        distance = np.abs(np.fft.fftfreq(len(lines)))
        spread *= distance > 1 / 24
        transfer = np.fft.rfft(spread / max(spread.sum(), 1e-9)).real
        self.transfer = on_device(transfer.astype(np.float32), device)

    def __call__(self, power: Tensor) -> Tensor:
        return irfft(rfft(power.detach()) * self.transfer, power.shape[-1]).clamp(min=0).sqrt()
