r"""One complex image from many coils, with the object's phase intact.

A coil's phase cannot be told from the object's, so the image takes the phase that one virtual
coil :math:`v` would see (Parker et al., 2014). The weights are :math:`w = C v`, where :math:`C` is
the coils' covariance around each pixel. They are the coil maps, as in Walsh et al. (2000), times
a phase that makes :math:`v^H w` real.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.physics.simulate import unit_axis

# Both are fractions of the field of view.
_MIDDLE, _NEIGHBOURHOOD = 1 / 8, 1 / 16


def virtual_coil(coil_images: NDArray) -> NDArray[np.complex64]:
    """The sum of ``[slice, coil, row, column]``'s coils that is strongest in the middle.

    There all coils contribute, so this sum is the least likely to vanish inside the body.
    """
    rows, columns = (unit_axis(size) / (2 * _MIDDLE) for size in coil_images.shape[-2:])
    weighted = coil_images * np.exp(-np.add.outer(rows**2, columns**2) / 4)
    samples = weighted.swapaxes(0, 1).reshape(coil_images.shape[1], -1).astype(np.complex128)
    weights = np.linalg.eigh(samples @ samples.conj().T).eigenvectors[:, -1]
    # An eigenvector's phase is arbitrary. The first strong coil fixes it, so that it repeats.
    first = weights[np.argmax(np.abs(weights) >= np.abs(weights).max() / 2)]
    return (weights * first.conj() / abs(first)).astype(np.complex64)


def combination_weights(coil_images: NDArray, virtual: NDArray) -> NDArray[np.complex64]:
    """``[coil, row, column]``, from coil images that may be blurred but not aliased."""
    coil_images = coil_images / (np.abs(coil_images).max() or 1)
    products = coil_images * np.tensordot(virtual, coil_images.conj(), 1)
    sizes = [2 * round(size * _NEIGHBOURHOOD / 2) + 1 for size in coil_images.shape[1:]]
    # Where those images are empty, the virtual coil itself takes over.
    return ndimage.uniform_filter(products, sizes, axes=(1, 2)) + 1e-6 * virtual[:, None, None]


def combined_phase(coil_images: NDArray, weights: NDArray) -> NDArray[np.float32]:
    """In radians, from −π to π."""
    return np.angle((weights.conj() * coil_images).sum(axis=0)).astype(np.float32)
