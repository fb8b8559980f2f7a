"""Ways to show where a result is wrong, each on a fixed scale so that runs can be compared."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from napari_scndb.data.metrics import SSIM_WINDOW
from napari_scndb.data.result import Result
from napari_scndb.physics.fourier import to_kspace


@dataclass(frozen=True)
class ErrorMap:
    """``colours`` is a Matplotlib colour map."""

    title: str
    colours: str
    limits: tuple[float, float]
    compute: Callable[[Result, int], NDArray]
    applies_to: Callable[[Result], bool] = lambda result: bool(result.data_range)
    is_anatomy: bool = True
    """False if directions and distances in it are not the patient's."""


def _pair(result: Result, index: int) -> tuple[NDArray, NDArray]:
    """The reference and the result, as shares of the reference volume's peak."""
    assert result.reference and result.data_range
    return result.reference.image[index] / result.data_range, result.image[
        index
    ] / result.data_range


def _signed(result: Result, index: int) -> NDArray:
    truth, image = _pair(result, index)
    return 100 * (image - truth)


def _local_ssim(result: Result, index: int) -> NDArray:
    return structural_similarity(*_pair(result, index), data_range=1.0, full=True)[1]


def _kspace(result: Result, index: int) -> NDArray:
    truth, image = _pair(result, index)
    return 20 * np.log10(np.abs(to_kspace(image - truth)) + 1e-9)


def _spread(result: Result, index: int) -> NDArray:
    assert result.spread is not None
    # Without a reference the scale comes from the scan itself.
    peak = result.data_range or float(result.volume.image.max()) or 1.0
    return 100 * result.spread[index] / peak


def _has_ssim(result: Result) -> bool:
    return bool(result.data_range) and min(result.image.shape[1:]) >= SSIM_WINDOW


ERROR_MAPS = {
    "absolute": ErrorMap("Error, % of peak", "inferno", (0, 10), lambda *at: np.abs(_signed(*at))),
    "signed": ErrorMap("Signed error, %", "berlin", (-10, 10), _signed),
    "local SSIM": ErrorMap("Local SSIM", "viridis", (0.5, 1), _local_ssim, _has_ssim),
    "k-space": ErrorMap("K-space error, dB", "magma", (-60, -20), _kspace, is_anatomy=False),
    "spread": ErrorMap(
        "Spread, % of peak", "inferno", (0, 3), _spread, lambda result: result.spread is not None
    ),
}
