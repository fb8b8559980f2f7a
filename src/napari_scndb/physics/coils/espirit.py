"""Coil maps by ESPIRiT (Uecker et al., 2014), from the fully sampled centre of any mask."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from napari_scndb.physics.encoding import Encoding
from napari_scndb.physics.fourier import to_image, to_kspace

_MOST_SAMPLES, _WIDEST_KERNEL = 32, 6
# Of the largest singular value, and of an eigenvalue that is 1 wherever there is signal.
_LEAST_SINGULAR_VALUE, _LEAST_EIGENVALUE = 0.02, 0.8
_POWER_ITERATIONS = 12


def espirit_maps(coil_images: NDArray, encoding: Encoding) -> NDArray[np.complex64]:
    """One set, ``[coil, row, column]``, of unit length where there is signal and else zero."""
    kspace = to_kspace(coil_images)
    block = _calibration_block(encoding, kspace.shape[1:])
    by_lag = _projection(kspace[:, *block])
    row_waves, column_waves = map(_waves, kspace.shape[1:], by_lag.shape[:2])
    blurred = np.zeros_like(kspace)
    blurred[:, *block] = kspace[:, *block]
    maps = np.moveaxis(to_image(blurred), 0, -1).copy()
    for row, waves in enumerate(row_waves):  # all pixels' matrices at once would take gigabytes
        operators = np.tensordot(column_waves, np.tensordot(waves, by_lag, 1), 1)
        vectors = maps[row, :, :, None]
        for _ in range(_POWER_ITERATIONS):
            vectors = operators @ vectors
            eigenvalues = np.linalg.norm(vectors, axis=1, keepdims=True)
            vectors /= eigenvalues + 1e-30
        maps[row] = (vectors * (eigenvalues > _LEAST_EIGENVALUE))[..., 0]
    return np.ascontiguousarray(np.moveaxis(maps, -1, 0))


def _calibration_block(encoding: Encoding, shape: tuple[int, ...]) -> list[slice]:
    """Whole lines leave the rows free."""
    spans = (slice(0, shape[0]), *encoding.calibration_spans)[-2:]
    reach = _MOST_SAMPLES // 2
    return [
        slice(max(span.start, size // 2 - reach), min(span.stop, size // 2 + reach))
        for span, size in zip(spans, shape, strict=True)
    ]


def _projection(block: NDArray) -> NDArray[np.complex64]:
    """Onto the subspace of the block's patches, as a convolution: ``[lag, lag, coil, coil]``."""
    n_coils = len(block)
    rows, columns = (min(-(-side // 3) + 1, _WIDEST_KERNEL, side) for side in block.shape[1:])
    patches = np.moveaxis(sliding_window_view(block, (rows, columns), axis=(1, 2)), 0, -1)
    patches = patches.reshape(-1, rows * columns * n_coils)
    _, strengths, directions = np.linalg.svd(patches, full_matrices=False)
    kernels = directions[strengths >= _LEAST_SINGULAR_VALUE * strengths[0]]
    pairs = (kernels.T @ kernels.conj()).reshape((rows, columns, n_coils) * 2)
    by_lag = np.zeros((2 * rows - 1, 2 * columns - 1, n_coils, n_coils), np.complex64)
    for row, column in np.ndindex(rows, columns):
        own = pairs[:, :, :, rows - 1 - row, columns - 1 - column]
        by_lag[row : row + rows, column : column + columns] += own
    return by_lag / (rows * columns)


def _waves(size: int, n_lags: int) -> NDArray[np.complex64]:
    """``[pixel, lag]`` of the centred inverse Fourier transform."""
    turns = np.outer(np.arange(size) - size // 2, np.arange(n_lags) - n_lags // 2) / size
    return np.exp(2j * np.pi * turns).astype(np.complex64)
