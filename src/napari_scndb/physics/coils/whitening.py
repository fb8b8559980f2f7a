"""Mixes the coils so that their noise is equal and independent, and mixes them back."""

import numpy as np
from numpy.typing import NDArray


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
