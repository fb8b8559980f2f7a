"""Smooth fields over an image, kept on a coarse grid of knots."""

import math

import torch
from torch import Tensor
from torch.nn import functional


class Smoother:
    """Gaussian averages on a coarse square grid of knots, and interpolation back from it."""

    def __init__(self, like: Tensor, knots_per_width: int) -> None:
        height, width = like.shape[-2:]
        spacing = max(width / knots_per_width, 2.0)
        self.rows, self.columns = (self._weights(n, spacing, like.device) for n in (height, width))

    @staticmethod
    def _weights(size: int, spacing: float, device: torch.device) -> tuple[Tensor, Tensor]:
        knots = torch.linspace(0, size - 1, round(size / spacing) + 1, device=device)
        distance = (torch.arange(size, device=device) - knots[:, None]) / spacing
        # Far tails become exact zeros: denormal numbers make matrix products crawl.
        weights = torch.exp(-(distance**2)) * (distance.abs() < 3)
        return weights / weights.sum(dim=1, keepdim=True), (weights / weights.sum(dim=0)).T

    def to_knots(self, images: Tensor, rows: slice = slice(None)) -> Tensor:
        """``images`` may hold only some ``rows``."""
        return mix_rows(self.rows[0][:, rows], images) @ self.columns[0].T.to(images.dtype)

    def from_knots(self, knots: Tensor) -> Tensor:
        return mix_rows(self.rows[1], knots @ self.columns[1].T.to(knots.dtype))

    def along_columns(self, images: Tensor) -> Tensor:
        down, up = self.rows
        return mix_rows(up, mix_rows(down, images))


def patch_rms(differences: Tensor) -> Tensor:
    """The size of ``[..., row, column]`` around each pixel, with less of single pixels' noise."""
    return blurred(blurred(differences, 0.8).square(), 2.0).sqrt()


def blurred(images: Tensor, sigma: float) -> Tensor:
    """By a Gaussian of ``sigma`` pixels. Near the edges it averages the pixels that there are."""
    reach = math.ceil(4 * sigma) - 1
    offsets = torch.arange(-reach, reach + 1, dtype=images.dtype, device=images.device)
    taps = torch.exp(-((offsets / sigma) ** 2) / 2)
    planes = images.reshape(1, -1, *images.shape[-2:])
    planes = torch.cat([planes, torch.ones_like(planes[:, :1])], dim=1)
    planes, count = planes.contiguous(memory_format=torch.channels_last), planes.shape[1]
    for kernel in (taps[:, None], taps[None]):
        weights = kernel.expand(count, 1, -1, -1)
        planes = functional.conv2d(planes, weights, padding="same", groups=count)
    return (planes[:, :-1] / planes[:, -1:]).reshape(images.shape)


def mix_rows(weights: Tensor, images: Tensor) -> Tensor:
    """``weights @ images`` for a real matrix. A complex product would do twice the work."""
    parts = torch.view_as_real(images.resolve_conj()).flatten(-2) if images.is_complex() else images
    # Without the batch axes on both sides, torch would transpose the images.
    mixed = weights.to(parts.dtype).expand(*parts.shape[:-2], -1, -1) @ parts
    return torch.view_as_complex(mixed.unflatten(-1, (-1, 2))) if images.is_complex() else mixed
