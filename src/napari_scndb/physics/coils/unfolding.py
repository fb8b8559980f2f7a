"""A few steps of SENSE under a 2-D mask, cheap enough for every stage of a network.

Spectra are ``[batch, coil, row, column]`` in the order of ``torch.fft.fft2``.
"""

import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from napari_scndb.physics.coils.power import coil_power, weighted_sum

# Of the diagonal under a full mask. Samples far from any measured one must not be blown up.
_LEAST_DIAGONAL = 0.05


class Unfolding:
    """Conjugate gradients on the misfit of one image for each set of ``maps``.

    The maps' length says how freely each pixel may change. The preconditioner is the normal
    operator's diagonal in k-space (Koolstra et al., 2019), which evens out the mask's density.
    """

    def __init__(self, maps: list[Tensor], fixed: Tensor) -> None:
        """``fixed`` is one on the samples that are known."""
        self.maps, self.conjugates, self.fixed = maps, [own.conj_physical() for own in maps], fixed
        reach = torch.cat([coil_power(fft2(own, norm="forward")) for own in maps], dim=1)
        power = torch.cat([coil_power(own) for own in maps], dim=1)
        level = power.mean(dim=(2, 3), keepdim=True)
        diagonal = ifft2(fft2(fixed) * fft2(reach).conj()).real.clamp(min=0)
        # A set that covers few pixels acts there more strongly than its mean says.
        crowding = power.square().mean(dim=(2, 3), keepdim=True) / (level + 1e-6) ** 2
        self.diagonal = (diagonal + _LEAST_DIAGONAL * level) * crowding

    def solve(self, mismatch: Tensor, regularisation: float, n_steps: int) -> Tensor:
        """The spectrum of the coil images that best explain the measured ones, ``mismatch``."""
        inverse = (self.diagonal + regularisation).reciprocal_().to(mismatch.dtype)
        residual = self._combined(mismatch)
        direction = ifft2(fft2(residual) * inverse)
        size, spectrum = _inner(residual, direction), None
        for step in range(1, n_steps + 1):
            spread = fft2(self._expanded(direction))
            seen = spread * self.fixed
            curvature = _inner(seen, seen) / self.fixed.numel()
            curvature += regularisation * _inner(direction, direction)
            length = (size / (curvature + 1e-30)).to(spread.dtype)
            spectrum = length * spread if spectrum is None else spectrum.addcmul_(length, spread)
            if step < n_steps:
                normal = self._combined(ifft2(seen)) + regularisation * direction
                residual = residual - length * normal
                slope = ifft2(fft2(residual) * inverse)
                before, size = size, _inner(residual, slope)
                direction = slope + size / (before + 1e-30) * direction
        assert spectrum is not None
        return spectrum

    def _combined(self, coils: Tensor) -> Tensor:
        return torch.cat([weighted_sum(own, coils) for own in self.conjugates], dim=1)

    def _expanded(self, images: Tensor) -> Tensor:
        coils = self.maps[0] * images[:, :1]
        return coils.addcmul_(self.maps[1], images[:, 1:]) if len(self.maps) > 1 else coils


def _inner(one: Tensor, other: Tensor) -> Tensor:
    """The real part, ``[batch, 1, 1, 1]``, without a gradient."""
    pairs = zip(*(torch.view_as_real(x.detach()).flatten(1) for x in (one, other)), strict=True)
    return torch.stack([ours @ theirs for ours, theirs in pairs])[:, None, None, None]
