"""Made-up phase and coils, which turn a magnitude image into something a scanner could record."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from napari_scndb.physics.arrays import Images, beside

NOISY_COILS = "coils+noise"
"""The simulation that also gives a method the coils' data, as a scanner's raw file would."""
SIMULATIONS = ("coils", NOISY_COILS, "plain")
N_COILS = 8
NOISE_FRACTION = 0.01
"""Of bright tissue."""


def unit_axis(size: int) -> NDArray[np.float32]:
    """Pixel centres across a field of view that runs from -1 to 1."""
    return ((2 * np.arange(size) + 1) / size - 1).astype(np.float32)


def with_noise(coil_images: Images, rms: float, rng: Generator) -> Images:
    """``[coil, row, column]`` plus white noise. ``rms`` is that of all coils' noise together."""
    drawn = rng.standard_normal((*coil_images.shape, 2), np.float32).view(np.complex64)[..., 0]
    return coil_images + rms / (2 * len(coil_images)) ** 0.5 * beside(drawn, coil_images)


def smooth_field(rows: NDArray, columns: NDArray, rng: Generator) -> NDArray[np.float32]:
    """A random field of unit variance with up to 1.5 cycles across the field of view."""
    order = np.arange(4)
    weight = 1 / (1 + order[:, None] + order[None, :])
    weight[0, 0] = 0
    weight *= 2 / np.linalg.norm(weight)
    row_waves, column_waves = (
        np.cos(np.pi / 2 * order * axis[:, None] + rng.uniform(0, 2 * np.pi, order.size))
        for axis in (rows, columns)
    )
    coefficients = weight * rng.normal(size=weight.shape)
    return (row_waves @ coefficients @ column_waves.T).astype(np.float32)


def sensitivities(
    rows: NDArray,
    columns: NDArray,
    rng: Generator,
    n_coils: int = N_COILS,
    phase_strength: float = 1.0,
) -> NDArray[np.complex64]:
    """Coil maps ``[coil, row, column]`` whose squares sum to one, times the object's phase.

    The coils are loops on a ring just outside the field of view, each with a dipole's fall-off
    and a phase that turns around it. The object's phase is a ramp of up to half a cycle across
    each axis plus a smooth field of one radian, both times ``phase_strength``.

    ``rows`` and ``columns`` are positions from :func:`unit_axis`.
    """
    y, x = rows[:, None], columns[None, :]
    ramp_y, ramp_x = rng.uniform(-np.pi / 2, np.pi / 2, 2).tolist()
    phase = phase_strength * (ramp_y * y + ramp_x * x + smooth_field(rows, columns, rng))

    def per_coil(low: float, high: float) -> NDArray[np.float32]:
        return rng.uniform(low, high, (n_coils, 1, 1)).astype(np.float32)

    place = np.arange(n_coils, dtype=np.float32)[:, None, None] + per_coil(-0.3, 0.3)
    angle = 2 * np.pi * (place / n_coils + rng.uniform())
    # Measured to the edge of the square, so that no coil lies inside it.
    reach = per_coil(1.05, 1.3) / np.maximum(abs(np.cos(angle)), abs(np.sin(angle)))
    offset = (x - reach * np.cos(angle)) + 1j * (y - reach * np.sin(angle))
    distance = np.abs(offset)
    gain = (per_coil(0.4, 0.9) ** 2 + distance**2) ** -1.5
    gain /= np.sqrt((gain**2).sum(axis=0))
    maps = offset * (gain / (distance + 1e-12)) * np.exp(1j * per_coil(0, 2 * np.pi))
    return (maps * np.exp(1j * phase)).astype(np.complex64)
