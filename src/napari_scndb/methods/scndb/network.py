"""θ1 and θ2: one U-Net each, with a time embedding and CDEM."""

import torch
from torch import Tensor, nn

from napari_scndb.methods.scndb.architecture import BridgeArchitecture
from napari_scndb.methods.scndb.attention import RowAttention, describe_lags
from napari_scndb.methods.scndb.cdem import ContourletEmbedding, pad_to, padded_shape
from napari_scndb.methods.scndb.unet import EMBEDDING_WIDTH, ResidualBlock, UNet, embedding_layers

# The change that a network must find is about this much smaller than the image.
_INPUT_GAIN, _OUTPUT_GAIN = 4.0, 1 / 8
# The bridge's noise is far above that change, so the state's weights start small and move slowly.
_STATE_GAIN, _FIRST_STATE_WEIGHT = 0.1, 0.2


class NestedBridge(nn.Module):
    """θ1 leads from the zero-filled image ``y0`` to the full one, ``x0``, and θ2 the other way."""

    def __init__(self, architecture: BridgeArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.theta1 = BridgeNetwork(architecture, architecture.widths, architecture.depths)
        self.theta2 = BridgeNetwork(
            architecture, architecture.return_widths, architecture.return_depths
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class BridgeNetwork(nn.Module):
    r"""Eq. 4 and 6: :math:`\hat x_0 = x_t - \epsilon_\theta(x_t, y_0, t)`.

    It sees the bridge's end :math:`y_0` beside the state, since Eq. 3 conditions on both, and the
    U-Net's output is a change of that end: :math:`\epsilon_\theta = x_t - y_0 - U(x_t, y_0, t)`.
    """

    def __init__(
        self, architecture: BridgeArchitecture, widths: tuple[int, ...], depths: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.patch = patch = architecture.patch
        self.is_bridge = architecture.process == "bridge"
        self.embed = embedding_layers(8)
        self.read_state, self.read_end = (
            nn.Conv2d(1, widths[0], patch + 4, patch, padding=2, bias=False) for _ in range(2)
        )
        self.cdem = ContourletEmbedding(widths, patch) if architecture.cdem else None
        # The time weighs the state's own channels, and then its subbands at each level.
        weighed = (widths[0], *widths) if self.cdem else widths[:1]
        self.state_weights = nn.ModuleList(map(_weighing, weighed))
        depths += depths[-1:] * len(widths)
        self.unet = UNet(
            widths, patch, make_block=lambda n: _Level(widths[n], depths[n], patch << n, n > 0)
        )

    def forward(self, state: Tensor, m: Tensor, end: Tensor) -> Tensor:
        """Images are ``[batch, 1, row, column]``, scaled to about one; ``m`` is ``[batch]``."""
        height, width = state.shape[-2:]
        padded = padded_shape(state, self.patch, len(self.unet.encoder))
        angles = m[:, None] * torch.pi * 2.0 ** torch.arange(-1, 3, device=m.device)
        embedding = self.embed(torch.cat([angles.sin(), angles.cos()], dim=1))
        seen = [self.read_state(pad_to(state, padded))]
        if self.cdem:
            seen += self.cdem(state, padded)
        gain = _STATE_GAIN if self.is_bridge else 1 / _FIRST_STATE_WEIGHT
        features, *subbands = (
            gain * weigh(embedding)[:, :, None, None] * part
            for weigh, part in zip(self.state_weights, seen, strict=True)
        )
        features = features + _INPUT_GAIN * self.read_end(pad_to(end, padded))
        output, _ = self.unet(features, subbands or None, embedding, describe_lags(end))
        change = output[..., :height, :width]
        # A baseline's network puts out what its own process asks for, which lies near the state.
        return end + _OUTPUT_GAIN * change if self.is_bridge else state + change


def _weighing(width: int) -> nn.Linear:
    layer = nn.Linear(EMBEDDING_WIDTH, width)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, _FIRST_STATE_WEIGHT)
    return layer


class _Level(nn.Module):
    """Residual blocks, each followed by attention where the rows are short enough for it."""

    def __init__(self, width: int, depth: int, stride: int, attends: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ResidualBlock(width, bias=False) for _ in range(depth))
        self.attention = nn.ModuleList(RowAttention(width, stride) for _ in self.blocks if attends)

    def forward(self, features: Tensor, embedding: Tensor, lags: Tensor) -> Tensor:
        for index, block in enumerate(self.blocks):
            features = block(features, embedding)
            if self.attention:
                features = self.attention[index](features, lags)
        return features
