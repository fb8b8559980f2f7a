"""Guides: corrections computed from what is known about an acquisition (departure 4).

Between the stages of the cascade a guide compares the current estimate with the measurement and
returns ``N_HINTS`` images. The network decides how far to follow them: none is a constraint.

Images are ``[batch, 1, row, column]`` with phase encoding along the rows' length, masks are
``[batch, column]`` over centred k-space, and coil images are ``[batch, coil, row, column]``.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.fft import fft, fftfreq, ifft, ifftshift

from napari_scndb.physics.fourier import keep_lines, mismatch
from napari_scndb.physics.smoothing import Smoother

N_HINTS = 4
# Inputs are scaled to about one, so an absolute floor is safe here.
_FLOOR = 1e-8


@dataclass(frozen=True)
class Evidence:
    """What a batch of acquisitions tells the network beside the zero-filled image."""

    guide: str = "none"
    mask: Tensor | None = None
    coil_images: Tensor | None = None


class Guide(Protocol):
    def __call__(self, estimate: Tensor) -> Tensor:
        """Hints ``[batch, N_HINTS, row, column]``; the first is a step towards the data."""


def start_guide(evidence: Evidence, zero_filled: Tensor) -> Guide:
    """A guide for one pass through the cascade. It refines its own state at each call."""
    if evidence.guide == "none":
        return ImageGuide(zero_filled)
    assert evidence.mask is not None
    if evidence.guide == "mask":
        return MaskGuide(zero_filled, evidence.mask)
    assert evidence.coil_images is not None
    return RawGuide(evidence.coil_images, evidence.mask)


class ImageGuide:
    """Guesses the sampled columns from the peaks in the zero-filled image's own spectrum."""

    def __init__(self, zero_filled: Tensor) -> None:
        self.spectrum = fft(zero_filled)
        # Differences between rows weigh edges, whose spectrum shows the comb best.
        edges = torch.diff(self.spectrum.detach(), dim=-2, append=self.spectrum.detach()[:, :, :1])
        power = _power(edges).mean(dim=-2, keepdim=True)
        nearby = torch.stack([power.roll(shift, -1) for shift in range(-6, 7)])
        self.comb = power / (nearby.amax(dim=0) + _FLOOR)
        self.strong = power / (power + 0.03 * power.amax(dim=-1, keepdim=True) + _FLOOR)

    def __call__(self, estimate: Tensor) -> Tensor:
        residual = self.spectrum - fft(estimate)
        filters = torch.cat([self.strong, self.comb, self.comb**4], dim=1)
        ghosts = self.spectrum * (self.comb - 0.5) * (1 - self.strong)
        return ifft(torch.cat([residual * filters, ghosts], dim=1)).real


class MaskGuide:
    r"""Explains the zero-filled image by the known mask and unknown phase and coils.

    The mask's point spread function is cut into segments by distance, and :math:`g_j` is the
    estimate convolved with segment :math:`j`. Phase and coils scale each ghost by a smooth complex
    coherence :math:`K_j` with :math:`|K_j| \le 1`:

    .. math:: \hat y^2 = |g_0 + \sum_j K_j g_j|^2 + \sum_j (1 - |K_j|^2) |g_j|^2

    Every call fits :math:`K` a little better, then back-projects :math:`y - \hat y`. Assuming
    :math:`K = 1`, as masking the FFT of a magnitude image does, would be wrong on real scans.
    """

    N_SEGMENTS = 8
    N_KNOTS = 10

    def __init__(self, zero_filled: Tensor, mask: Tensor, fit_stride: int = 1) -> None:
        """Each fit takes one row in ``fit_stride``, and the next fit the rows after those."""
        self.zero_filled, self.fit_stride, self.n_fits = zero_filled, fit_stride, 0
        self.mask = _uncentred(mask)
        width = mask.shape[-1]
        lag = torch.arange(width, device=mask.device) / width
        centers = torch.arange(self.N_SEGMENTS, device=mask.device)[:, None] / self.N_SEGMENTS
        distance = ((lag - centers + 0.5) % 1 - 0.5).abs() * self.N_SEGMENTS
        windows = torch.cos(torch.pi / 2 * distance.clamp(max=1)) ** 2
        # The calibration lines blur rather than alias, so they all stay in segment 0.
        center = _uncentred(_calibration(mask))
        segments = fft(ifft(self.mask - center) * windows[:, None])
        self.segments = torch.cat([segments[:, :1] + center, segments[:, 1:]], dim=1)
        self.smooth = Smoother(zero_filled, self.N_KNOTS)
        self.knots: Tensor | None = None
        self.coherence = torch.zeros_like(self.segments[:, 1:]).expand(
            -1, -1, zero_filled.shape[-2], -1
        )
        self.incoherence = torch.ones_like(self.coherence.real)

    def __call__(self, estimate: Tensor) -> Tensor:
        spectrum = fft(estimate)
        parts = ifft(spectrum * self.segments)
        direct, ghosts = parts[:, :1], parts[:, 1:]
        with torch.no_grad():
            ghost_power = _power(ghosts)
            self._fit_coherence(direct, ghosts, ghost_power)
            incoherent = _weighted_sum(self.incoherence, ghost_power)
        coherent = direct + _weighted_sum(self.coherence, ghosts)
        predicted = torch.sqrt(_power(coherent) + incoherent + _FLOOR)
        residual = self.zero_filled - predicted
        along = residual * (coherent / predicted).detach()
        # The adjoint's conjugate has the same real part, and conjugates only this one image.
        along = along.conj_physical()
        spread = _weighted_sum(self.segments[:, 1:], ifft(along * self.coherence))
        step = fft(spread + ifft(along) * self.segments[:, :1]).real

        without_phase = ifft(spectrum * self.mask)
        magnitude = torch.sqrt(_power(without_phase) + _FLOOR)
        lacking = (self.zero_filled - magnitude) * (without_phase / magnitude).detach()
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
        coherent = direct + _weighted_sum(coherence, ghosts)
        coherent_power = _power(coherent)
        power = coherent_power + _weighted_sum(incoherence, ghost_power) + _FLOOR
        relative = zero_filled * power.rsqrt() - 1
        slope = self.smooth.to_knots(ghosts * (coherent * relative).conj_physical(), rows).conj()
        curvature = self.smooth.to_knots(ghost_power * (coherent_power / power), rows) / 2
        damping = 0.02 * curvature.mean(dim=(1, 3), keepdim=True) + _FLOOR
        knots = slope / (curvature + damping)
        if self.knots is not None:
            knots = knots + self.knots
        self.take_knots(knots / knots.abs().clamp(min=1))

    def take_knots(self, knots: Tensor) -> None:
        self.knots = knots
        self.coherence = self.smooth.from_knots(knots)
        # Round-off can lift a coherence of one above it.
        self.incoherence = (1 - _power(self.coherence)).clamp_(min=0)


class RawGuide:
    """Data consistency with the measured coils.

    The estimate is only a magnitude, so the guide keeps the rest of the picture: coil maps, first
    from the calibration lines, and each pixel's phase. Every call refines both.
    """

    N_KNOTS = 16
    # Growing steps, after Chebyshev, reach what the coils barely tell apart in three iterations.
    STEP_SIZES = (1.06, 1.85, 4.5)

    def __init__(self, coil_images: Tensor, mask: Tensor) -> None:
        self.measured, self.mask = coil_images, mask
        self.smooth = Smoother(coil_images, self.N_KNOTS)
        self.maps = coil_maps(coil_images, mask)
        self.phase = torch.ones_like(coil_images[:, :1])

    def __call__(self, estimate: Tensor) -> Tensor:
        maps = self.maps * self.phase
        coils = maps * estimate
        lacking = self._mismatch(coils)
        first_step = (maps.conj() * lacking).sum(dim=1, keepdim=True)
        image = estimate + self.STEP_SIZES[0] * first_step
        for size in self.STEP_SIZES[1:]:
            step = (maps.conj() * self._mismatch(maps * image)).sum(dim=1, keepdim=True)
            image = image + size * step
        with torch.no_grad():
            self._refine(image * self.phase)
        consistent = rss(coils + lacking)
        hints = [consistent - estimate, first_step.real, rss(image) - estimate, image.imag]
        return torch.cat(hints, dim=1)

    def _mismatch(self, coil_images: Tensor) -> Tensor:
        return mismatch(self.measured, coil_images, self.mask)

    def _refine(self, image: Tensor) -> None:
        self.maps = refined_maps(self.maps, image, self._mismatch(self.maps * image), self.smooth)
        # Dark pixels keep most of their old phase, because their new one is mostly noise.
        self.phase = _unit(image + 0.08 * self.phase)


def coil_maps(coil_images: Tensor, mask: Tensor) -> Tensor:
    """Smooth maps whose squares sum to one. They include the object's low-resolution phase."""
    center = _uncentred(_calibration(mask))
    width = mask.shape[-1]
    half_width = (center.sum(dim=-1, keepdim=True) + 1) / 2
    frequency = fftfreq(width, 1 / width, device=mask.device).abs()
    taper = center * torch.cos(torch.pi / 2 * (frequency / (half_width + 1)).clamp(max=1))
    smooth = Smoother(coil_images, 64)
    return _unit(smooth.along_columns(ifft(fft(coil_images) * taper)))


def refined_maps(maps: Tensor, image: Tensor, lacking: Tensor, smooth: Smoother) -> Tensor:
    """Maps that explain all measured lines a little better; calibration lines alone blur them."""
    slope = smooth.to_knots(lacking * image.conj())
    curvature = smooth.to_knots(_power(image)) + 0.002
    return _unit(maps + 2 * smooth.from_knots(slope / curvature))


def reacquire(image: Tensor, evidence: Evidence) -> Tensor:
    """The zero-filled magnitude that ``image`` would give with this mask and these coils."""
    assert evidence.mask is not None and evidence.coil_images is not None
    maps = coil_maps(evidence.coil_images, evidence.mask)
    return rss(keep_lines(maps * image, evidence.mask))


def _calibration(mask: Tensor) -> Tensor:
    run = torch.cumsum(~mask, dim=-1)
    return mask & (run == run[:, mask.shape[-1] // 2, None])


def _uncentred(mask: Tensor) -> Tensor:
    return ifftshift(mask.float(), dim=-1)[:, None, None, :]


def _weighted_sum(weights: Tensor, images: Tensor) -> Tensor:
    """Over channels. Adding one at a time keeps the sum in the processor's cache."""
    pairs = zip(weights.split(1, dim=1), images.split(1, dim=1), strict=True)
    total = torch.mul(*next(pairs))
    for weight, image in pairs:
        total.addcmul_(weight, image)
    return total


def _power(values: Tensor) -> Tensor:
    return torch.addcmul(values.real.square(), values.imag, values.imag)


def rss(coil_images: Tensor) -> Tensor:
    return torch.sqrt(_power(coil_images).sum(dim=1, keepdim=True) + _FLOOR)


def _unit(coil_images: Tensor) -> Tensor:
    return coil_images * torch.rsqrt(_power(coil_images).sum(dim=1, keepdim=True) + _FLOOR**2)
