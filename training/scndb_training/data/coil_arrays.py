"""Receive arrays and their noise, varied more widely than the ``coils`` simulation."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray


def loop_array(rows: NDArray, columns: NDArray, n_coils: int, rng: Generator) -> NDArray:
    """Sensitivities ``[coil, row, column]`` of loops around a body that spans -1 to 1.

    The loops lie on a ring or on arcs of it, in and out of the slice, which may have any angle to
    the main field. Each is a softened dipole whose phase lags with distance.
    """

    def per_coil(low: float, high: float) -> NDArray[np.float32]:
        return rng.uniform(low, high, (n_coils, 1, 1)).astype(np.float32)

    order = np.arange(n_coils, dtype=np.float32)[:, None, None]
    place = (order + per_coil(-0.35, 0.35)) / n_coils
    layout = rng.random()
    if layout < 0.12:
        place = place * rng.uniform(0.4, 0.8)
    elif layout < 0.27:
        place = (place * 2 % 1) * 0.3 + 0.5 * (place > 0.5).astype(np.float32)
    angle = 2 * np.pi * (place + rng.uniform())
    reach = rng.uniform(1.1, 1.7) * per_coil(0.95, 1.15)
    depth = rng.uniform(0, 0.9) * per_coil(-1, 1)
    place_of = np.stack([reach * np.cos(angle), reach * np.sin(angle), depth])
    axis = place_of / np.linalg.norm(place_of, axis=0) + 0.25 * rng.normal(size=place_of.shape)
    axis = axis.astype(np.float32)
    x, y, z = columns - place_of[0], rows[:, None] - place_of[1], -depth
    radius = rng.uniform(0.25, 0.8) * per_coil(0.8, 1.25)
    squared = (x * x + radius**2) + (y * y + z * z)
    along = (axis[0] * x + (axis[1] * y + axis[2] * z)) * (3 / squared)
    frame = np.eye(3) if rng.random() < 0.55 else np.linalg.qr(rng.normal(size=(3, 3)))[0]
    distance = np.sqrt(squared)
    fall = per_coil(0.6, 1.4) / (squared * distance)
    real, imaginary = (
        fall * (along * (u * x + (v * y + w * z)) - (u * axis[0] + v * axis[1] + w * axis[2]))
        for u, v, w in frame[:2].tolist()
    )
    lag = rng.uniform(-1.5, 1.5) * distance + per_coil(0, 2 * np.pi)
    return (real + 1j * imaginary) * phasor(lag)


def phasor(phase: NDArray) -> NDArray[np.complex64]:
    """``exp(i phase)``, several times faster."""
    phase = phase.astype(np.float32, copy=False)
    return np.stack([np.cos(phase), np.sin(phase)], axis=-1).view(np.complex64)[..., 0]


def coil_noise(coils: NDArray, rng: Generator) -> NDArray[np.complex64]:
    """Noise for these images, whose coils together have an RMS of one.

    Much of a real array's noise comes from the body, so coils that share signal share noise.
    """
    shape, n_coils = coils.shape, len(coils)
    noise = rng.standard_normal((*shape, 2), np.float32).view(np.complex64).reshape(n_coils, -1)
    mixing = np.eye(n_coils, dtype=np.complex64)
    if rng.random() < 0.6:
        coupling = rng.standard_normal((n_coils, n_coils, 2), np.float32).view(np.complex64)[..., 0]
        mixing += rng.uniform(0, 0.45) / (2 * n_coils) ** 0.5 * coupling
        mixing *= np.exp(rng.normal(0, 0.15, (n_coils, 1))).astype(np.float32)
    if rng.random() < 0.6:
        samples = coils[:, ::2, ::2].reshape(n_coils, -1)
        power, directions = np.linalg.eigh(samples @ samples.conj().T)
        weight = power / (power[-1] + 1e-20) + 10 ** rng.uniform(-2.5, -0.7)
        mixing = (directions * weight ** rng.uniform(0.15, 0.5)) @ directions.conj().T @ mixing
    return ((mixing / (2**0.5 * np.linalg.norm(mixing))) @ noise).reshape(shape)
