"""Hints for a magnitude image with a known mask, ``[batch, column]`` over centred k-space."""

import torch
from torch import Tensor
from torch.fft import fft, ifft, ifftshift

from napari_scndb.methods.cascade.image_guide import FLOOR
from napari_scndb.physics.coils.power import power_of, weighted_sum
from napari_scndb.physics.smoothing import Smoother

N_SEGMENTS = 8


class MaskGuide:
    r"""Explains the zero-filled image by the known mask and unknown phase and coils.

    The mask's point spread function is cut into segments by distance, and :math:`g_j` is the
    estimate convolved with segment :math:`j`. Phase and coils scale each ghost by a smooth complex
    coherence :math:`K_j` with :math:`|K_j| \le 1`:

    .. math:: \hat y^2 = |g_0 + \sum_j K_j g_j|^2 + \sum_j (1 - |K_j|^2) |g_j|^2

    Every call fits :math:`K` a little better, then back-projects :math:`y - \hat y`. Assuming
    :math:`K = 1`, as masking the FFT of a magnitude image does, would be wrong on real scans.
    """

    N_KNOTS = 10

    def __init__(
        self, zero_filled: Tensor, mask: Tensor, fit_stride: int = 1, n_segments: int = N_SEGMENTS
    ) -> None:
        """Each fit takes one row in ``fit_stride``, and the next fit the rows after those."""
        self.zero_filled, self.fit_stride, self.n_fits = zero_filled, fit_stride, 0
        self.mask = uncentred_mask(mask)
        width = mask.shape[-1]
        lag = torch.arange(width, device=mask.device) / width
        centers = torch.arange(n_segments, device=mask.device)[:, None] / n_segments
        distance = ((lag - centers + 0.5) % 1 - 0.5).abs() * n_segments
        windows = torch.cos(torch.pi / 2 * distance.clamp(max=1)) ** 2
        # The calibration lines blur rather than alias, so they all stay in segment 0.
        center = uncentred_mask(calibration_mask(mask))
        segments = fft(ifft(self.mask - center) * windows[:, None])
        self.segments = torch.cat([segments[:, :1] + center, segments[:, 1:]], dim=1)
        self.smooth = Smoother(zero_filled, self.N_KNOTS)
        self.knots: Tensor | None = None
        self.coherence = torch.zeros_like(self.segments[:, 1:]).expand(
            -1, -1, zero_filled.shape[-2], -1
        )
        self.incoherence = torch.ones_like(self.coherence.real)

    def __call__(self, estimate: Tensor) -> Tensor:
        parts = ifft(fft(estimate) * self.segments)
        direct, ghosts = parts[:, :1], parts[:, 1:]
        with torch.no_grad():
            ghost_power = power_of(ghosts)
            self._fit_coherence(direct, ghosts, ghost_power)
            incoherent = weighted_sum(self.incoherence, ghost_power)
        coherent = direct + weighted_sum(self.coherence, ghosts)
        predicted = torch.sqrt(power_of(coherent) + incoherent + FLOOR)
        residual = self.zero_filled - predicted
        along = coherent.detach() * (residual / predicted.detach())
        # The adjoint's conjugate has the same real part, and conjugates only this one image.
        along = along.conj_physical()
        spread = weighted_sum(self.segments[:, 1:], ifft(along * self.coherence))
        step = fft(spread + ifft(along) * self.segments[:, :1]).real

        # The segments add up to the mask.
        without_phase = parts.sum(dim=1, keepdim=True)
        magnitude = torch.sqrt(power_of(without_phase) + FLOOR)
        lacking = without_phase.detach() * ((self.zero_filled - magnitude) / magnitude.detach())
        plain_step = ifft(fft(lacking) * self.mask).real
        return torch.cat([step, residual, plain_step, self.zero_filled - direct.real], dim=1)

    def _fit_coherence(self, direct: Tensor, ghosts: Tensor, ghost_power: Tensor) -> None:
        """One Gauss-Newton step on the knots of each :math:`K_j`, ignoring their coupling."""
        rows = slice(self.n_fits % self.fit_stride, None, self.fit_stride)
        self.n_fits += 1
        direct, ghosts, ghost_power, coherence, incoherence, zero_filled = (
            images[..., rows, :]
            for images in (
                direct,
                ghosts,
                ghost_power,
                self.coherence,
                self.incoherence,
                self.zero_filled,
            )
        )
        coherent = direct + weighted_sum(coherence, ghosts)
        coherent_power = power_of(coherent)
        power = coherent_power + weighted_sum(incoherence, ghost_power) + FLOOR
        relative = zero_filled * power.rsqrt() - 1
        slope = self.smooth.to_knots(ghosts * (coherent * relative).conj_physical(), rows).conj()
        curvature = self.smooth.to_knots(ghost_power * (coherent_power / power), rows) / 2
        damping = 0.02 * curvature.mean(dim=(1, 3), keepdim=True) + FLOOR
        knots = slope / (curvature + damping)
        if self.knots is not None:
            knots = knots + self.knots
        self.take_knots(knots / knots.abs().clamp(min=1))

    def take_knots(self, knots: Tensor) -> None:
        self.knots = knots
        self.coherence = self.smooth.from_knots(knots)
        # Round-off can lift a coherence of one above it.
        self.incoherence = (1 - power_of(self.coherence)).clamp_(min=0)


def calibration_mask(mask: Tensor) -> Tensor:
    run = torch.cumsum(~mask, dim=-1)
    return mask & (run == run[:, mask.shape[-1] // 2, None])


def uncentred_mask(mask: Tensor) -> Tensor:
    return ifftshift(mask.float(), dim=-1)[:, None, None, :]
