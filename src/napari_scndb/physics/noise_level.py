"""How much noise a slice holds, judged from the slice itself."""

import numpy as np
from numpy.fft import fftfreq, fftshift
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.physics.fourier import to_image, to_kspace

_BLUR, _QUIETEST = 3.0, 0.25
# In cycles per pixel. A band with a hard edge would ring across the air.
_RAMP = 0.08


def measured_covariance(
    images: NDArray, measured: NDArray[np.bool_], where: NDArray[np.bool_], by_row: bool
) -> NDArray[np.complex128]:
    """``[coil, coil]``: the noise of one sample of k-space, or of one pixel of a full scan.

    The outer half of the ``measured`` samples holds the noise, and of the anatomy only its edges.
    So it is read in the pixels of ``where`` that have the least detail. The next quarter of the
    samples picks those. Its noise is independent, so that picking does not lower the estimate.
    ``by_row`` picks in each row alike, or those that a readout filter dims would be all it picks.
    """
    scale = float(np.abs(images).max())  # squares of float32 overflow or vanish
    if not (scale and where.any()):
        return np.zeros((len(images),) * 2, complex)
    kspace, measured = to_kspace(images / scale), np.broadcast_to(measured, where.shape)
    frequencies = np.meshgrid(*(fftshift(fftfreq(size)) for size in where.shape), indexing="ij")
    radius = np.hypot(*frequencies)
    inner, outer = np.quantile(radius[measured], (0.25, 0.5))
    finest = measured * _ramp(radius - outer) * _ramp(0.5 - np.maximum(*np.abs(frequencies)))
    fine = measured * _ramp(radius - inner) * _ramp(outer - radius)
    if not finest.any():  # a few samples at the very edge
        return np.zeros((len(images),) * 2, complex)
    detail = ndimage.gaussian_filter(np.square(np.abs(to_image(kspace * fine))).sum(axis=0), _BLUR)
    axis = 1 if by_row else None
    rank = np.where(where, detail, np.inf).argsort(axis).argsort(axis).reshape(where.shape)
    is_quiet = rank < _QUIETEST * where.sum(axis, keepdims=True)
    noise = scale * to_image(kspace * finest)[:, is_quiet].astype(complex)
    return noise @ noise.conj().T / (is_quiet.sum() * np.mean(finest**2))


def scaled_to(shape: NDArray, measured: NDArray) -> NDArray[np.complex128]:
    """The covariance ``shape``, at the level that most of its directions have in ``measured``."""
    variances, directions = np.linalg.eigh(shape)
    found = (directions.conj().T @ measured @ directions).diagonal().real
    is_alive = variances > 1e-6 * variances.max()
    return shape * np.median(found[is_alive] / variances[is_alive])


def _ramp(distance: NDArray) -> NDArray[np.float32]:
    return (np.sin(np.pi / 2 * (distance / _RAMP).clip(0, 1)) ** 2).astype(np.float32)
