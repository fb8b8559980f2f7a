"""Mixes the coils so that their noise is equal and independent, and mixes them back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.physics.arrays import Images, as_numpy, beside, library_of

# In variances of the typical coil. A dead coil has none, and must not be magnified without end.
_QUIETEST, _NOISIEST = 1e-3, 9
_SENSITIVITY_BLUR = 1 / 32


def noise_covariance(noise: NDArray) -> NDArray[np.complex128] | None:
    """``[coil, coil]`` from ``[coil, sample]``, with a mean variance of 1. None if it shows none.

    A noise scan often has another bandwidth than the scan, so its own level means nothing.
    """
    n_coils, n_samples = noise.shape
    if n_samples < 2:
        return None
    noise = noise.astype(np.complex128)
    noise -= noise.mean(axis=1, keepdims=True)
    covariance = noise @ noise.conj().T
    variances = covariance.diagonal().real
    if not variances.any():
        return None
    # Few samples show correlations that are only chance, and the inverse would magnify them.
    shrinkage = n_coils / (n_coils + n_samples)
    return ((1 - shrinkage) * covariance + shrinkage * np.diag(variances)) / variances.mean()


@dataclass(frozen=True, eq=False)
class Whitening:
    """The noise's principal directions ``[coil, direction]``, and its deviation along each.

    The typical deviation is 1, so whitened images keep about their brightness.
    """

    directions: NDArray[np.complex128]
    deviations: NDArray[np.float64]

    @classmethod
    def of(cls, covariance: NDArray) -> "Whitening":
        variances, directions = np.linalg.eigh(covariance)
        alive = variances[variances > _QUIETEST**2 * variances.max()]
        variances = variances / np.quantile(alive, 0.5, method="lower")
        return cls(directions, np.sqrt(np.maximum(variances, _QUIETEST)))

    def whitened(self, coil_images: Images) -> Images:
        """``[coil, row, column]``. Of all mixtures that whiten, this changes the coils least."""
        return _mixed(self.directions / self.deviations @ self.directions.conj().T, coil_images)

    def undone(self, coil_images: Images) -> Images:
        """Whitened coil images, without aliasing, in the coils that they came from.

        A faulty coil's noise would drown their root sum of squares again. So the noise along a
        direction that is over three times as noisy as the typical one is cut to that level. Its
        signal is kept: that is the other directions' image under a smooth sensitivity.
        """
        images = _mixed(self.directions.conj().T, coil_images)
        is_noisy = self.deviations**2 > _NOISIEST
        for index in np.flatnonzero(is_noisy):
            on_host = as_numpy(images)
            signal = beside(_predicted(on_host[index], on_host[~is_noisy]), images)
            kept = np.sqrt(_NOISIEST) / self.deviations[index]
            images[index] = signal + kept * (images[index] - signal)
        return _mixed(self.directions * self.deviations, images)


def _mixed(matrix: NDArray, coil_images: Images) -> Images:
    weights = beside(matrix.astype(np.complex64), coil_images)
    return library_of(coil_images).tensordot(weights, coil_images, 1)


def _predicted(image: NDArray, others: NDArray) -> NDArray:
    """What ``others`` say that ``image`` holds, if all show one body under smooth weights."""
    peak = float(np.abs(others).max()) or 1  # squares of float32 overflow or vanish
    image, others = image / peak, others / peak
    blur = np.multiply(image.shape, _SENSITIVITY_BLUR)
    products = ndimage.gaussian_filter(image * others.conj(), blur, axes=(1, 2))
    power = ndimage.gaussian_filter(np.square(np.abs(others)).sum(axis=0), blur)
    return peak * (products * others).sum(axis=0) / (power + 1e-12)
