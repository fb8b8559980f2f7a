"""The centred orthonormal Fourier transform, over the last two axes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_scndb.physics.arrays import Images, converted, library_of

_PLANE = (-2, -1)


def to_kspace(image: NDArray) -> NDArray:
    """``fftshift(fft2(ifftshift(image)))``, orthonormal, with DC at ``size // 2``."""
    return fft.fftshift(fft.fft2(fft.ifftshift(image, _PLANE), norm="ortho"), _PLANE)


def to_image(kspace: Images) -> Images:
    """The inverse of :func:`to_kspace`."""
    library = _fft_of(kspace)
    return library.fftshift(library.ifft2(library.ifftshift(kspace, _PLANE), norm="ortho"), _PLANE)


def keep_lines(images: Images, lines: Any) -> Images:
    """``to_image(lines * to_kspace(images))``, for one entry per column.

    ``lines`` is ``[column]``, or ``[batch, column]`` for ``[batch, coil, row, column]`` images.
    This is a circular convolution along each row, so it needs one axis and no image shifts.
    """
    library = _fft_of(images)
    uncentred = library.ifftshift(lines, -1)
    if lines.ndim == 2:
        uncentred = uncentred[:, None, None]
    return library.ifft(library.fft(images) * uncentred)


def keep_samples(images: Images, mask: Any) -> Images:
    """The same for a 2-D mask, ``[row, column]``."""
    library = _fft_of(images)
    return library.ifft2(library.fft2(images) * library.ifftshift(mask))


def _fft_of(images: Any) -> Any:
    return fft if isinstance(images, np.ndarray) else library_of(images).fft


def mismatch(measured: Images, estimate: Images, lines: Any) -> Images:
    """What the measured coil images hold and the estimate's ``lines`` lack."""
    return measured - keep_lines(estimate, lines)


def with_measured_lines(estimate: Images, measured: Images, lines: Any) -> Images:
    """Data consistency: the estimate, with ``lines`` as they were measured."""
    return estimate + measured - keep_lines(estimate, lines)


def root_sum_of_squares(coil_images: Any) -> Any:
    """Combine ``[..., coil, row, column]`` into a float32 magnitude image."""
    # Squares of float32 overflow or vanish long before the values do.
    sizes = converted(abs(coil_images), "float64")
    sizes *= sizes
    return converted(library_of(sizes).sqrt(sizes.sum(-3)), "float32")


def center_crop(images: Images, shape: tuple[int, int]) -> Images:
    """fastMRI's crop of the last two axes, which starts at ``(size - crop) // 2``."""
    top, left = (images.shape[-2] - shape[0]) // 2, (images.shape[-1] - shape[1]) // 2
    return images[..., top : top + shape[0], left : left + shape[1]]
