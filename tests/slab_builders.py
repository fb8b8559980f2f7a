"""A small 3-D scan, and the ways in which scanners sample it."""

from dataclasses import replace

import numpy as np
from raw_builders import Protocol, complex_noise, readouts_of

from napari_scndb.physics.simulate import sensitivities, unit_axis

SPACE = (0, 2, 3)
"""The axes of ``[partition, coil, row, column]`` that are transformed."""
SIZES = 24, 20, 32
PARTITIONS, LINES = np.indices(SIZES[::2])
CAIPIRINHA = (LINES % 2 == 0) & ((PARTITIONS + LINES // 2) % 2 == 0)
BLOCK = (abs(PARTITIONS - 11.5) < 6) & (abs(LINES - 15.5) < 6)
SHUTTER = np.hypot((PARTITIONS - 12) / 12.5, (LINES - 16) / 16.5) < 1
SCATTERED = np.random.default_rng(0).random(LINES.shape) < 0.25
KEPT = np.s_[2:22, ..., 5:15, :]
"""What remains without the oversampling of :func:`slab_protocol`."""


def centered(transform, values):
    shifted = np.fft.ifftshift(values, SPACE)
    return np.fft.fftshift(transform(shifted, axes=SPACE, norm="ortho"), SPACE)


def slab_kspace(tissues=(60, 40), sizes=SIZES, n_coils=8):
    """An off-centre ellipsoid with a spot. Its coils differ along both phase-encoded axes."""
    z, x, y = np.meshgrid(*map(unit_axis, sizes), indexing="ij", sparse=True)
    body = ((z - 0.05) / 0.7) ** 2 + (x / 0.6) ** 2 + ((y + 0.1) / 0.75) ** 2 < 1
    spot = (z + 0.25) ** 2 + (2 * x - 0.2) ** 2 + (y - 0.2) ** 2 < 0.1
    maps = sensitivities(*map(unit_axis, sizes[::2]), np.random.default_rng(1), n_coils)
    image = tissues[0] * body + tissues[1] * spot
    coils = image[:, None] * maps.swapaxes(0, 1)[:, :, None]
    return centered(np.fft.fftn, coils + 0.1 * complex_noise(*coils.shape, seed=tissues[0]))


def under(kspace, mask):
    return kspace * mask[:, None, None]


def image_of(kspace):
    return np.linalg.norm(centered(np.fft.ifftn, kspace), axis=1)


def slab_readouts(kspace, mask, first=(0, 0), **others):
    """Those of ``mask``, with counters that start at the ``first`` partition and line."""
    partitions, _, rows, lines = kspace.shape
    centers = {
        "center": (rows // 2, lines // 2 - first[1]),
        "center_partition": partitions // 2 - first[0],
    }
    return [
        replace(readout, line=readout.line - first[1])
        for partition, plane in enumerate(kspace)
        for readout in readouts_of(
            plane, mask[partition], partition=partition - first[0], **centers | others
        )
    ]


def with_integrated_block(kspace, pattern, block=BLOCK, **others):
    parts = {"": pattern & ~block, "both": pattern & block, "reference": block & ~pattern}
    return [
        r for kind, mask in parts.items() for r in slab_readouts(kspace, mask, kind=kind, **others)
    ]


def slab_protocol(readouts, **others):
    """Voxels of 3 × 4 × 2 mm, with oversampling along the readout and the partitions."""
    return Protocol((20, 32, 24), (40, 64, 60), (2, 1, 1.2), readouts=readouts, **others)
