"""The way from a step's images to the U-Nets' features, and back."""

from functools import cache

import torch
from torch import Tensor

from napari_scndb.methods.scndb.cdem import ContourletEmbedding, pad_to, padded_shape
from napari_scndb.physics.mirroring import Axes, conjugates

PATCH = 2


class NetworkView:
    """The U-Nets see a slice mirrored along ``axes`` and padded. The physics needs neither."""

    def __init__(self, like: Tensor, n_levels: int, axes: Axes) -> None:
        self.axes, self.device = axes, like.device
        self.height, self.width = like.shape[-2:]
        self.padded = padded_shape(like, PATCH, n_levels)

    def fast_convolutions(self) -> torch.autocast:
        """Convolutions in bfloat16, on a processor where that is faster."""
        kind = "cpu" if self.device.type == "meta" else self.device.type
        return torch.autocast(kind, torch.bfloat16, enabled=_has_bfloat16(self.device))

    def features(self, images: list[Tensor]) -> Tensor:
        """Real ``[batch, channel, row, column]`` images as one input."""
        dtype = torch.bfloat16 if _has_bfloat16(self.device) else torch.float32
        joined = torch.cat(images, dim=1).to(dtype).contiguous(memory_format=torch.channels_last)
        return pad_to(self._mirrored(joined), self.padded)

    def images(self, output: Tensor) -> Tensor:
        return self._mirrored(output[..., : self.height, : self.width].contiguous()).float()

    def subbands(self, cdem: ContourletEmbedding | None, state: Tensor) -> list[Tensor] | None:
        with self.fast_convolutions():
            return cdem(self._mirrored(state), self.padded) if cdem else None

    def imaginary(self, part: Tensor) -> Tensor:
        return -part if conjugates(self.axes) else part

    def _mirrored(self, images: Tensor) -> Tensor:
        return images.flip(self.axes) if self.axes else images


@cache
def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    has = torch.cpu.get_capabilities()
    # AVX-512's bfloat16 measures twice float32's rate on AMD's cores, and half of it on Intel's.
    is_faster = has.get("amx_bf16") or (has.get("avx512_bf16") and "AMD" in has["cpu_name"])
    return device.type == "cpu" and bool(is_faster)
