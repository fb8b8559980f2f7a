"""The guides of the kind ``bridge``, and the coil maps that it shares with the kind ``kspace``."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.fft import fft, fftfreq, ifft

from napari_scndb.methods.cascade.image_guide import FLOOR, ImageGuide
from napari_scndb.methods.cascade.mask_guide import MaskGuide, calibration_mask, uncentred_mask
from napari_scndb.physics.coils.power import coil_power, power_of
from napari_scndb.physics.fourier import keep_lines, mismatch
from napari_scndb.physics.smoothing import Smoother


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
    center = uncentred_mask(calibration_mask(mask))
    width = mask.shape[-1]
    half_width = (center.sum(dim=-1, keepdim=True) + 1) / 2
    frequency = fftfreq(width, 1 / width, device=mask.device).abs()
    taper = center * torch.cos(torch.pi / 2 * (frequency / (half_width + 1)).clamp(max=1))
    smooth = Smoother(coil_images, 64)
    return _unit(smooth.along_columns(ifft(fft(coil_images) * taper)))


def refined_maps(maps: Tensor, image: Tensor, lacking: Tensor, smooth: Smoother) -> Tensor:
    """Maps that explain all measured lines a little better; calibration lines alone blur them."""
    slope = smooth.to_knots(lacking * image.conj())
    curvature = smooth.to_knots(power_of(image)) + 0.002
    return _unit(maps + 2 * smooth.from_knots(slope / curvature))


def reacquire(image: Tensor, evidence: Evidence) -> Tensor:
    """The zero-filled magnitude that ``image`` would give with this mask and these coils."""
    assert evidence.mask is not None and evidence.coil_images is not None
    maps = coil_maps(evidence.coil_images, evidence.mask)
    return rss(keep_lines(maps * image, evidence.mask))


def rss(coil_images: Tensor) -> Tensor:
    return torch.sqrt(coil_power(coil_images) + FLOOR)


def _unit(coil_images: Tensor) -> Tensor:
    return coil_images * torch.rsqrt(coil_power(coil_images) + FLOOR**2)
