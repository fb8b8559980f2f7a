"""Hints for a magnitude image whose mask is unknown.

Between the stages of the cascade a guide compares the current estimate with the measurement and
returns ``N_HINTS`` images. The network decides how far to follow them: none is a constraint.
Images are ``[batch, 1, row, column]``, with phase encoding along the rows' length.
"""

import torch
from torch import Tensor
from torch.fft import fft, ifft

from napari_scndb.physics.coils.power import power_of

N_HINTS = 4
# Inputs are scaled to about one, so an absolute floor is safe here.
FLOOR = 1e-8


class ImageGuide:
    """Guesses the sampled columns from the peaks in the zero-filled image's own spectrum."""

    def __init__(self, zero_filled: Tensor) -> None:
        self.spectrum = fft(zero_filled)
        # Differences between rows weigh edges, whose spectrum shows the sampled lines best.
        edges = torch.diff(self.spectrum.detach(), dim=-2, append=self.spectrum.detach()[:, :, :1])
        power = power_of(edges).mean(dim=-2, keepdim=True)
        nearby = torch.stack([power.roll(shift, -1) for shift in range(-6, 7)])
        self.peaks = power / (nearby.amax(dim=0) + FLOOR)
        self.strong = power / (power + 0.03 * power.amax(dim=-1, keepdim=True) + FLOOR)

    def __call__(self, estimate: Tensor) -> Tensor:
        residual = self.spectrum - fft(estimate)
        filters = torch.cat([self.strong, self.peaks, self.peaks**4], dim=1)
        ghosts = self.spectrum * (self.peaks - 0.5) * (1 - self.strong)
        return ifft(torch.cat([residual * filters, ghosts], dim=1)).real
