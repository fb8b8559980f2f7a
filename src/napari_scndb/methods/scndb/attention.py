"""Attention along each row. A mask throws ghosts far beyond the reach of convolutions."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_N_HARMONICS = 8
_N_LAG_FEATURES = 2 * _N_HARMONICS + 4
_KEY_WIDTH, _HEAD_WIDTH = 8, 16


def describe_lags(images: Tensor) -> Tensor:
    """``[batch, lag, feature]``: how strongly each image echoes at each shift along its rows.

    Evenly skipped lines ripple the image's spectrum, so its cepstrum peaks at the ghosts' shifts.
    The other features say where the shift lies, as a fraction of the width.
    """
    rows, width, device = images.detach()[:, 0].float(), images.shape[-1], images.device
    edges = torch.diff(rows, dim=-2, prepend=torch.zeros_like(rows[:, :1]))
    level = (torch.fft.rfft(edges).abs().square().mean(dim=-2, keepdim=True) + 1e-10).log()
    ripple = level - functional.avg_pool1d(level, 13, 1, 6, count_include_pad=False)
    # The centre is fully sampled and the edge is mostly noise, so the lines between count most.
    frequency = torch.arange(ripple.shape[-1], device=device) / width
    weight = torch.sin(torch.pi * (2 * frequency).sqrt()).square()
    weight = weight / weight.sum().clamp(min=1e-6)
    echo = 6 * torch.fft.ifft(ripple * weight, n=width, norm="forward")[:, 0]

    lag = torch.fft.fftfreq(width, device=device)[:, None]
    angles = 2 * torch.pi * lag * torch.arange(1, _N_HARMONICS + 1, device=device)
    is_near = (-((width * lag / 8) ** 2)).exp()
    place = torch.cat([angles.sin(), angles.cos(), is_near], dim=1).expand(len(rows), -1, -1)
    return torch.cat([torch.stack([echo.abs(), echo.real, echo.imag], dim=-1), place], dim=-1)


class RowAttention(nn.Module):
    """Each head looks along the row, by content and by its own preference for some shifts."""

    def __init__(self, width: int, stride: int) -> None:
        """Neighbouring features lie ``stride`` pixels apart."""
        super().__init__()
        self.stride, self.n_heads = stride, math.gcd(width, max(width // _HEAD_WIDTH, 1))
        self.project = nn.Conv2d(width, 2 * self.n_heads * _KEY_WIDTH + width, 1, bias=False)
        self.prefer = nn.Sequential(
            nn.Linear(_N_LAG_FEATURES, 32), nn.SiLU(), nn.Linear(32, self.n_heads)
        )
        self.compare = nn.Conv2d(2 * width, width, 1, bias=False)
        self.merge = nn.Conv2d(width, width, 1, bias=False)
        nn.init.zeros_(self.merge.weight)

    def forward(self, features: Tensor, lags: Tensor) -> Tensor:
        # [batch, row, head, column, channel]
        heads = self.project(features).permute(0, 2, 3, 1).unflatten(-1, (self.n_heads, -1))
        query, key, value = heads.transpose(2, 3).tensor_split([_KEY_WIDTH, 2 * _KEY_WIDTH], -1)
        query, key = (functional.rms_norm(part, [_KEY_WIDTH], eps=1e-6) for part in (query, key))
        scores = (query / _KEY_WIDTH**0.5) @ key.mT + self._bias(lags, features.shape[-1])[:, None]
        far = (scores.softmax(dim=-1) @ value).transpose(2, 3).flatten(-2).permute(0, 3, 1, 2)
        return features + self.merge(functional.relu(self.compare(torch.cat([features, far], 1))))

    def _bias(self, lags: Tensor, n_columns: int) -> Tensor:
        """``[batch, head, column, column]``. Rows wrap around, as ghosts do."""
        width, reach = lags.shape[1], self.stride // 2
        preference = 4 * (self.prefer(lags) + lags[..., :1]).mT
        around = torch.arange(-reach, width + reach, device=lags.device) % width
        preference = functional.avg_pool1d(preference[..., around], 2 * reach + 1, 1)
        column = self.stride * torch.arange(n_columns, device=lags.device)
        return preference[..., (column[:, None] - column) % width]
