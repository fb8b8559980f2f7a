"""PSNR, SSIM and NMSE by fastMRI's conventions: the data range is the reference volume's peak."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from napari_scndb.errors import InputError

SSIM_WINDOW = 7


@dataclass(frozen=True)
class Scores:
    """PSNR in dB, SSIM from 0 to 1 and NMSE; None where one is undefined or infinite."""

    psnr: float | None
    ssim: float | None
    nmse: float | None

    def __str__(self) -> str:
        psnr, ssim, nmse = self.formatted()
        return f"PSNR {psnr} dB, SSIM {ssim}, NMSE {nmse}"

    def formatted(self) -> list[str]:
        pairs = ((self.psnr, ".2f"), (self.ssim, ".3f"), (self.nmse, ".4f"))
        return ["n/a" if value is None else format(value, spec) for value, spec in pairs]


@dataclass(frozen=True)
class SliceError:
    """One slice's means, in units of the data range. A volume's scores follow from them."""

    squared_error: float
    squared_reference: float
    ssim: float | None


def slice_error(reference: NDArray, image: NDArray, data_range: float) -> SliceError:
    truth, estimate = (np.asarray(plane, np.float64) / data_range for plane in (reference, image))
    ssim = None
    if min(truth.shape) >= SSIM_WINDOW:
        ssim = float(structural_similarity(truth, estimate, data_range=1.0))
    return SliceError(float(np.mean((truth - estimate) ** 2)), float(np.mean(truth**2)), ssim)


def combine(errors: Sequence[SliceError]) -> Scores:
    """The scores of these slices taken as one volume."""
    squared_error = float(np.mean([error.squared_error for error in errors]))
    squared_reference = float(np.mean([error.squared_reference for error in errors]))
    ssims = [error.ssim for error in errors if error.ssim is not None]
    return Scores(
        psnr=float(-10 * np.log10(squared_error)) if squared_error else None,
        ssim=float(np.mean(ssims)) if ssims else None,
        nmse=squared_error / squared_reference if squared_reference else None,
    )


def score(reference: NDArray, image: NDArray) -> Scores | None:
    """Score a slice or a ``[slice, row, column]`` volume; None if the reference is all zero."""
    if reference.shape != image.shape:
        raise InputError(f"cannot compare shapes {reference.shape} and {image.shape}")
    peak = float(reference.max())
    if peak <= 0:
        return None
    pairs = zip(
        *(array.reshape(-1, *array.shape[-2:]) for array in (reference, image)), strict=True
    )
    return combine([slice_error(truth, estimate, peak) for truth, estimate in pairs])
