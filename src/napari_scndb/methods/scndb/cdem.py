"""CDEM: the contourlet embedding that the U-Net's levels receive."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_scndb.physics.subbands import N_DIRECTIONS, contourlet


class ContourletEmbedding(nn.Module):
    """Each level's directional subbands, stacked as channels and passed through three convolutions.

    Subbands are brought to the feature size by folding patches into channels. Averaging them
    instead would erase a band-pass image.
    """

    def __init__(self, widths: tuple[int, ...], patch: int, bias: bool = False) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(N_DIRECTIONS, width, patch, stride=patch, bias=bias),
                nn.ReLU(),
                nn.Conv2d(width, width, 3, padding=1, bias=bias),
                nn.ReLU(),
                nn.Conv2d(width, width, 1, bias=bias),
            )
            for width in widths
        )

    def forward(self, state: Tensor, padded: tuple[int, int]) -> list[Tensor]:
        """Features per level for ``state`` ``[batch, 1, row, column]``."""
        bands = contourlet(state[:, 0], len(self.levels)).bands
        features = []
        for level, (band, embed) in enumerate(zip(bands, self.levels, strict=True)):
            shape = (padded[0] >> level, padded[1] >> level)
            # Subbands are about a tenth of the image's amplitude.
            features.append(embed(pad_to(10 * band, shape)))
        return features


def padded_shape(images: Tensor, patch: int, n_levels: int) -> tuple[int, int]:
    """The next size that each level of a U-Net can halve."""
    multiple, (height, width) = patch << (n_levels - 1), images.shape[-2:]
    return height + -height % multiple, width + -width % multiple


def pad_to(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """Extend the bottom and right edges to ``shape``, in the layout convolutions like best."""
    extra = (0, shape[1] - images.shape[-1], 0, shape[0] - images.shape[-2])
    if any(extra):
        images = functional.pad(images, extra, mode="replicate")
    return images.contiguous(memory_format=torch.channels_last)
