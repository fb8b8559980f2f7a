"""One stage of the cascade: a small U-Net with a time embedding."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_scndb.methods.scndb.config import Architecture

EMBEDDING_WIDTH = 32


class ResidualBlock(nn.Module):
    """Two convolutions; the embedding scales the channels between them."""

    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, bias=bias)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=bias)
        self.gain = nn.Linear(EMBEDDING_WIDTH, width)
        nn.init.zeros_(self.gain.weight)
        nn.init.ones_(self.gain.bias)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        hidden = functional.relu(self.first(features), inplace=True)
        gain = self.gain(embedding)[:, :, None, None]
        if len(gain) > 1:
            return features + self.second(hidden * gain)
        # One embedding for the whole batch can scale the weights, which are far fewer.
        weight = self.second.weight * gain
        return functional.conv2d(hidden, weight, self.second.bias, padding=1).add_(features)


class UNet(nn.Module):
    """Turns first-level features into a correction of the image."""

    def __init__(self, architecture: Architecture, n_outputs: int = 1) -> None:
        super().__init__()
        widths, bias, patch = architecture.widths, architecture.bias, architecture.patch
        pairs = list(pairwise(widths))
        self.encoder = nn.ModuleList(ResidualBlock(width, bias) for width in widths)
        self.decoder = nn.ModuleList(ResidualBlock(width, bias) for width in widths[:-1])
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=bias) for a, b in pairs)
        self.up = nn.ModuleList(nn.Conv2d(b, 4 * a, 1, bias=bias) for a, b in pairs)
        self.output = nn.Conv2d(widths[0], n_outputs * patch**2, 3, padding=1, bias=bias)
        self.patch = patch
        nn.init.zeros_(self.output.weight)

    def forward(
        self, features: Tensor, context: list[Tensor] | None, embedding: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the correction and each level's last features.

        ``context`` is merged into each level: CDEM's features, the previous stage's, or both.
        """
        levels = []
        for level, block in enumerate(self.encoder):
            if level:
                features = self.down[level - 1](features)
            if context is not None:
                features = features + context[level]
            features = block(features, embedding)
            levels.append(features)
        for level in reversed(range(len(self.decoder))):
            coarse = functional.pixel_shuffle(self.up[level](features), 2)
            features = levels[level] + coarse.contiguous(memory_format=torch.channels_last)
            features = levels[level] = self.decoder[level](features, embedding)
        return functional.pixel_shuffle(self.output(features), self.patch), levels
