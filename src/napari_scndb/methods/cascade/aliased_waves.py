"""An image times slow waves along its rows, as a mask of whole lines would alias each product."""

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft, ifft

from napari_scndb.methods.cascade.mask_guide import uncentred_mask
from napari_scndb.physics.coils.power import real_inner
from napari_scndb.physics.tensors import on_device

# In cycles across the field of view. Not whole ones, since a coil differs between its two sides.
_CARRIERS = (-10 / 3, 1 / 3)
# A wave is a carrier with whole cycles added. Those only shift a spectrum, and so need no FFT.
_N_SHIFTS = 4
N_WAVES = len(_CARRIERS) * _N_SHIFTS


class AliasedWaves:
    """From real images ``[batch, row, column]`` to ``[batch, row, wave, column]``, and back."""

    def __init__(self, mask: Tensor) -> None:
        self.width = width = mask.shape[-1]
        cycles = np.add.outer(_CARRIERS, np.arange(_N_SHIFTS)[::-1])[..., None]
        waves = np.exp(2j * np.pi * cycles / width * np.arange(width))
        # The faster waves are weaker, so that a fit prefers the slow ones.
        power = (1 + (cycles / 2) ** 2) ** -1.5
        sizes = np.sqrt(power / power.sum())
        self.values = on_device((sizes * waves).reshape(-1, width).astype("F"), mask.device)
        """``[wave, column]``"""
        self.carriers = on_device(waves[:, -1].astype("F"), mask.device)
        self.masks = on_device(sizes.astype("F"), mask.device) * uncentred_mask(mask)[:, None]

    def forward(self, images: Tensor) -> Tensor:
        spectra = fft(images[:, :, None] * self.carriers)
        before = torch.arange(1 - _N_SHIFTS, 0, device=spectra.device) % self.width
        shifted = torch.cat([spectra[..., before], spectra], dim=-1).unfold(-1, self.width, 1)
        # The first factor decides the product's layout.
        return ifft(self.masks * shifted).flatten(2, 3)

    def adjoint(self, aliased: Tensor) -> Tensor:
        *shifted, spectra = fft(aliased.unflatten(2, (-1, _N_SHIFTS))).mul_(self.masks).unbind(3)
        for shift, spectrum in enumerate(reversed(shifted), 1):
            spectra = spectrum.roll(-shift, -1).add_(spectra)
        return real_inner(ifft(spectra), self.carriers, dim=2).squeeze(2)
