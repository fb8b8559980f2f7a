"""Scores within the body, and over the whole image by fastMRI's conventions.

The data range is the reference volume's peak.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.errors import InputError
from napari_scndb.physics.arrays import Images, converted, device_of, library_of

SSIM_WINDOW = 7
_SSIM_MARGIN, _SSIM_BAND_ROWS = SSIM_WINDOW // 2, 32
# The usual constants. The second allows for variances over 48 degrees of freedom.
_SSIM_C1, _SSIM_C2 = 0.01**2, 0.03**2 * (1 - SSIM_WINDOW**-2)
_BODY_BLUR, _BODY_FRACTION = 2.0, 0.15


@dataclass(frozen=True)
class Scores:
    """PSNR in dB, SSIM from 0 to 1 and NMSE; None where one is undefined or infinite.

    The ``tissue`` scores leave out the air, whose noise can decide the others.
    """

    tissue_psnr: float | None
    tissue_ssim: float | None
    psnr: float | None
    ssim: float | None
    nmse: float | None

    def __str__(self) -> str:
        *_, psnr, ssim, nmse = self.formatted()
        return f"{self.in_brief()}; whole image {psnr} dB, SSIM {ssim}, NMSE {nmse}"

    def in_brief(self) -> str:
        return "tissue PSNR {} dB, SSIM {}".format(*self.formatted())

    def formatted(self) -> list[str]:
        pairs = zip(vars(self).values(), (".2f", ".3f", ".2f", ".3f", ".4f"), strict=True)
        return ["n/a" if value is None else format(value, spec) for value, spec in pairs]


SCORE_NAMES = tuple(item.name for item in fields(Scores))


@dataclass(frozen=True)
class SliceError:
    """One slice's means, in units of the data range. A volume's scores follow from them."""

    squared_error: float
    squared_reference: float
    ssim: float | None
    n_tissue: int
    tissue_squared_error: float
    tissue_ssim: float


def body_threshold(reference: NDArray) -> float:
    """From the whole volume, so that a slice of air has no body."""
    return _BODY_FRACTION * float(np.percentile(reference, 99))


def body_of(plane: NDArray, threshold: float) -> NDArray[np.bool_]:
    """Where a blurred reference slice exceeds :func:`body_threshold`, with holes filled."""
    outside, _ = ndimage.label(
        np.pad(ndimage.gaussian_filter(plane, _BODY_BLUR) > threshold, 1) == 0
    )
    return (outside != outside[0, 0])[1:-1, 1:-1]


def local_ssim(truth: Images, estimate: Images) -> Images:
    """scikit-image's map of structural similarity, for ``[..., row, column]`` in units of the data
    range. In NumPy it is over twice as fast, because bands of rows stay in the caches."""
    library, height = library_of(truth), truth.shape[-2]
    pair = _with_mirrored_margins(converted(library.stack([truth, estimate]), "float64"))
    n_rows, bands = height if device_of(truth) else _SSIM_BAND_ROWS, []
    for top in range(0, height, n_rows):
        x, y = pair[..., top : top + n_rows + SSIM_WINDOW - 1, :]
        moments = library.stack([x, y, x * x + y * y, (x - y) ** 2])
        mean_x, mean_y, power, error = _window_means(moments)
        bias, level = (mean_x - mean_y) ** 2, mean_x**2 + mean_y**2
        luminance = 1 - bias / (level + _SSIM_C1)
        structure = 1 - (error - bias) / (power - level + _SSIM_C2)
        bands.append(luminance * structure)
    return library.concatenate(bands, -2)


def _with_mirrored_margins(planes: Images) -> Images:
    library = library_of(planes)
    for _ in range(2):
        ends = planes[..., :_SSIM_MARGIN], planes[..., -_SSIM_MARGIN:]
        before, after = (library.flip(end, (-1,)) for end in ends)
        planes = library.concatenate([before, planes, after], -1).swapaxes(-1, -2)
    return planes


def _window_means(planes: Images) -> Images:
    """Over each whole 7 × 7 window of ``[..., row, column]``: three pairs and one, each way."""
    for _ in range(2):
        pairs = planes[..., :-1, :] + planes[..., 1:, :]
        sums = pairs[..., :-5, :] + pairs[..., 2:-3, :]
        sums += pairs[..., 4:-1, :]
        sums += planes[..., 6:, :]
        planes = sums.swapaxes(-1, -2)
    return planes * SSIM_WINDOW**-2


def slice_errors(
    references: Images, images: Images, data_range: float, bodies: Images
) -> list[SliceError]:
    """Of each slice in ``[slice, row, column]``."""
    library, (_, rows, columns) = library_of(images), images.shape
    truth, estimate = (converted(own, "float64") / data_range for own in (references, images))
    squares, has_ssim = (truth - estimate) ** 2, min(rows, columns) >= SSIM_WINDOW
    similarity = local_ssim(truth, estimate) if has_ssim else library.zeros_like(truth)
    inner = similarity[:, _SSIM_MARGIN:-_SSIM_MARGIN, _SSIM_MARGIN:-_SSIM_MARGIN]
    planes = squares, truth**2, inner, bodies, squares * bodies, similarity * bodies
    sums = library.stack([own.sum((1, 2), dtype=library.float64) for own in planes], 1).tolist()
    n_pixels, n_inner = rows * columns, inner.shape[1] * inner.shape[2]
    return [
        SliceError(
            error / n_pixels,
            power / n_pixels,
            ssim / n_inner if has_ssim else None,
            round(n_tissue),
            *(total / max(n_tissue, 1) for total in in_tissue),
        )
        for error, power, ssim, n_tissue, *in_tissue in sums
    ]


def slice_error(
    reference: NDArray, image: NDArray, data_range: float, body: NDArray[np.bool_]
) -> SliceError:
    return slice_errors(reference[None], image[None], data_range, body[None])[0]


def combine(errors: Sequence[SliceError]) -> Scores:
    """The scores of these slices taken as one volume. Each pixel of the body counts alike."""
    squared_error = float(np.mean([error.squared_error for error in errors]))
    squared_reference = float(np.mean([error.squared_reference for error in errors]))
    ssims = [error.ssim for error in errors if error.ssim is not None]
    sizes = np.array([error.n_tissue for error in errors])
    in_tissue = [(error.tissue_squared_error, error.tissue_ssim) for error in errors]
    tissue_error, tissue_ssim = (sizes / max(sizes.sum(), 1) @ np.array(in_tissue)).tolist()
    return Scores(
        tissue_psnr=_decibels(tissue_error),
        tissue_ssim=tissue_ssim if ssims and sizes.any() else None,
        psnr=_decibels(squared_error),
        ssim=float(np.mean(ssims)) if ssims else None,
        nmse=squared_error / squared_reference if squared_reference else None,
    )


def score(reference: NDArray, image: NDArray) -> Scores | None:
    """Score a slice or a ``[slice, row, column]`` volume; None if the reference is all zero."""
    if reference.shape != image.shape:
        raise InputError(f"cannot compare shapes {reference.shape} and {image.shape}")
    peak, threshold = float(reference.max()), body_threshold(reference)
    if peak <= 0:
        return None
    pairs = zip(
        *(array.reshape(-1, *array.shape[-2:]) for array in (reference, image)), strict=True
    )
    return combine(
        [slice_error(truth, estimate, peak, body_of(truth, threshold)) for truth, estimate in pairs]
    )


def _decibels(squared_error: float) -> float | None:
    return float(-10 * np.log10(squared_error)) if squared_error else None
