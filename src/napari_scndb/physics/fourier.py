"""The centred orthonormal Fourier transform, over the last two axes."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import fft

_PLANE = (-2, -1)

Images = TypeVar("Images", bound=Any)
"""A NumPy array or a torch tensor."""


def to_kspace(image: NDArray) -> NDArray:
    """``fftshift(fft2(ifftshift(image)))``, orthonormal, with DC at ``size // 2``."""
    return fft.fftshift(fft.fft2(fft.ifftshift(image, _PLANE), norm="ortho"), _PLANE)


def to_image(kspace: NDArray) -> NDArray:
    """The inverse of :func:`to_kspace`."""
    return fft.fftshift(fft.ifft2(fft.ifftshift(kspace, _PLANE), norm="ortho"), _PLANE)


def keep_lines(images: Images, lines: Any) -> Images:
    """``to_image(lines * to_kspace(images))``, for one entry per column.

    ``lines`` is ``[column]``, or ``[batch, column]`` for ``[batch, coil, row, column]`` images.
    This is a circular convolution along each row, so it needs one axis and no image shifts.
    """
    library = _library(images)
    uncentred = library.ifftshift(lines, -1)
    if lines.ndim == 2:
        uncentred = uncentred[:, None, None]
    return library.ifft(library.fft(images) * uncentred)


def keep_samples(images: Images, mask: Any) -> Images:
    """The same for a 2-D mask, ``[row, column]``."""
    library = _library(images)
    return library.ifft2(library.fft2(images) * library.ifftshift(mask))


def _library(images: Any) -> Any:
    if isinstance(images, np.ndarray):
        return fft
    import torch

    return torch.fft


def mismatch(measured: Images, estimate: Images, lines: Any) -> Images:
    """What the measured coil images hold and the estimate's ``lines`` lack."""
    return measured - keep_lines(estimate, lines)


def with_measured_lines(estimate: Images, measured: Images, lines: Any) -> Images:
    """Data consistency: the estimate, with ``lines`` as they were measured."""
    return estimate + measured - keep_lines(estimate, lines)


def root_sum_of_squares(coil_images: NDArray) -> NDArray[np.float32]:
    """Combine ``[..., coil, row, column]`` into a magnitude image."""
    # Squares of float32 overflow or vanish long before the values do.
    power = np.square(np.abs(coil_images), dtype=np.float64).sum(axis=-3)
    return np.sqrt(power).astype(np.float32)


def center_crop(images: NDArray, shape: tuple[int, int]) -> NDArray:
    """fastMRI's crop of the last two axes, which starts at ``(size - crop) // 2``."""
    top, left = (images.shape[-2] - shape[0]) // 2, (images.shape[-1] - shape[1]) // 2
    return images[..., top : top + shape[0], left : left + shape[1]]
