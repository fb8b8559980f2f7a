"""The U-Net with a time embedding. The default cascade is built of small ones too."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING_WIDTH = 32


def embedding_layers(n_conditions: int) -> nn.Sequential:
    """From the time's sines and cosines, and any other conditions, to the blocks' embedding."""
    return nn.Sequential(
        nn.Linear(n_conditions, EMBEDDING_WIDTH),
        nn.SiLU(),
        nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH),
        nn.SiLU(),
    )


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


class SubPixelConv(nn.Conv2d):
    """A 1 × 1 convolution and ``pixel_shuffle``, as one transposed convolution. That is faster."""

    def __init__(self, n_inputs: int, n_outputs: int, bias: bool) -> None:
        super().__init__(n_inputs, 4 * n_outputs, 1, bias=bias)

    def forward(self, features: Tensor) -> Tensor:
        weight = self.weight.view(-1, 2, 2, self.in_channels).permute(3, 0, 1, 2)
        weight = weight.contiguous(memory_format=torch.channels_last)
        finer = functional.conv_transpose2d(features, weight, stride=2)
        if self.bias is not None:
            finer.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).add_(self.bias.view(-1, 1, 2, 1, 2))
        return finer


class UNet(nn.Module):
    """Turns first-level features into a correction of the image."""

    def __init__(
        self,
        widths: tuple[int, ...],
        patch: int,
        *,
        bias: bool = False,
        n_outputs: int = 1,
        make_block: Callable[[int], nn.Module] | None = None,
    ) -> None:
        """A feature covers ``patch`` pixels a side. ``make_block`` is given a level's number."""
        super().__init__()
        make_block = make_block or (lambda level: ResidualBlock(widths[level], bias))
        pairs = list(pairwise(widths))
        self.encoder = nn.ModuleList(map(make_block, range(len(widths))))
        self.decoder = nn.ModuleList(map(make_block, range(len(pairs))))
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=bias) for a, b in pairs)
        self.up = nn.ModuleList(SubPixelConv(b, a, bias) for a, b in pairs)
        self.output = nn.Conv2d(widths[0], n_outputs * patch**2, 3, padding=1, bias=bias)
        self.patch = patch
        nn.init.zeros_(self.output.weight)

    def forward(
        self, features: Tensor, context: list[Tensor] | None, *conditions: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the correction and each level's last features.

        ``context`` is merged into each level: CDEM's features, the previous stage's, or both.
        Each block receives ``conditions``, of which the first is the time's embedding.
        """
        levels = []
        for level, block in enumerate(self.encoder):
            if level:
                features = self.down[level - 1](features)
            if context is not None:
                features = features + context[level]
            features = block(features, *conditions)
            levels.append(features)
        for level in reversed(range(len(self.decoder))):
            features = levels[level] + self.up[level](features)
            features = levels[level] = self.decoder[level](features, *conditions)
        return functional.pixel_shuffle(self.output(features), self.patch), levels
