"""A slice's noise: the denoiser's estimate of it, and fresh samples of its kind."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError

DEFAULT_DENOISE = 0.85
"""For an image that is restored as acquired. Any other result keeps its noise."""


@dataclass(frozen=True)
class NoiseEstimate:
    """``noisy`` is what the method made, and ``clean`` what the denoiser made of that."""

    noisy: NDArray[np.float32]
    clean: NDArray[np.float32]
    clean_bound: NDArray[np.float32]
    method_bound: NDArray[np.float32] | None
    denoiser_sha256: str

    def image(self, strength: float) -> NDArray[np.float32]:
        return self.noisy + np.float32(strength) * (self.clean - self.noisy)

    def error_bound(self, strength: float) -> NDArray[np.float32] | None:
        """The method's own or, where it has none, the denoiser's with the noise that is left."""
        if self.method_bound is not None or not strength:
            return self.method_bound
        return np.hypot(self.clean_bound, np.float32(1 - strength) * (self.clean - self.noisy))


@dataclass(frozen=True)
class NoiseSample:
    """What one draw of a scan's noise adds to a slice of a result, and to the scan's own image."""

    in_result: NDArray[np.float32]
    in_reference: NDArray[np.float32]


def check_denoise(strength: float) -> None:
    if not 0 <= strength <= 1:
        raise InputError(f"denoise must be from 0 to 1, not {strength:g}")
