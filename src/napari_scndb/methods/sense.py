"""SENSE by conjugate gradients (Pruessmann et al., 2001) with ESPIRiT's maps, for any encoding."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from napari_scndb.data.scan import Acquisition
from napari_scndb.errors import InputError
from napari_scndb.methods.method import CannotCalibrate, SliceMethod
from napari_scndb.physics.coils.espirit import espirit_maps
from napari_scndb.physics.encoding import ENCODINGS, Encoding

_TOLERANCE, _MOST_ITERATIONS = 1e-5, 1000


@dataclass(frozen=True)
class Sense(SliceMethod):
    r"""Minimises :math:`\|M F S x - y\|^2 + \lambda \|x\|^2`, and keeps the measured samples."""

    tikhonov_weight: float = 0.001
    """λ, for maps of unit length. More gives less noise and more aliasing."""
    iterations: int = 25
    """Enough for a mask that the coils can unfold. Under any other, more only add noise."""

    title = "SENSE"
    encodings = ENCODINGS
    fewest_calibration_lines = 3
    runs_side_by_side = True

    def __post_init__(self) -> None:
        if not 0 <= self.tikhonov_weight <= 1:
            raise InputError(
                f"SENSE's Tikhonov weight must be from 0 to 1, not {self.tikhonov_weight:g}"
            )
        if not 1 <= self.iterations <= _MOST_ITERATIONS:
            raise InputError(
                f"SENSE takes 1 to {_MOST_ITERATIONS} iterations, not {self.iterations:g}"
            )

    def restore_slice(self, acquisition: Acquisition) -> NDArray[np.complex64]:
        measured, encoding = acquisition.coil_images, acquisition.encoding
        assert measured is not None and encoding
        if encoding.true_acceleration == 1:
            return measured
        scale = acquisition.zero_filled.max()
        maps = espirit_maps(measured / scale, encoding)
        if not maps.any():
            raise CannotCalibrate("SENSE cannot calibrate: the centre of k-space gives no maps")
        coils = scale * maps * self._unfolded(measured / scale, maps, encoding)
        return encoding.filtered(encoding.consistent(coils, measured), encoding.full_lines)

    def slice_cautions(self, acquisition: Acquisition, coil_images: NDArray) -> Iterator[str]:
        assert acquisition.encoding
        if len(coil_images) < acquisition.encoding.true_acceleration:
            yield "SENSE has fewer coils than the true rate, so it cannot unfold the image"

    def _unfolded(self, measured: NDArray, maps: NDArray, encoding: Encoding) -> NDArray:
        shape, conjugates = maps.shape[1:], maps.conj()

        def combined(coil_images: NDArray) -> NDArray:
            return (conjugates * coil_images).sum(axis=0).ravel()

        def normal(image: NDArray) -> NDArray:
            fitted = combined(encoding.normal(maps * image.reshape(shape)))
            return fitted + self.tikhonov_weight * image

        operator = LinearOperator((maps[0].size,) * 2, normal, dtype=np.complex64)
        image, _ = cg(operator, combined(measured), rtol=_TOLERANCE, maxiter=int(self.iterations))
        return image.reshape(shape)
