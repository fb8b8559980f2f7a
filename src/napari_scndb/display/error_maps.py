"""Ways to show where a result is wrong, each on a fixed scale so that runs can be compared."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import Colormap, LinearSegmentedColormap
from numpy.typing import NDArray

from napari_scndb.data.metrics import SSIM_WINDOW, local_ssim
from napari_scndb.data.result import Result
from napari_scndb.physics.fourier import to_kspace

# An odd count of levels, so that zero has one of its own.
BLACK_AT_ZERO = LinearSegmentedColormap.from_list(
    "signed", ["#b8e0ff", "#1f6fd0", "black", "#d0451f", "#ffd9b0"], N=255
)


@dataclass(frozen=True)
class ErrorMap:
    """``colours`` is a Matplotlib colour map."""

    title: str
    colours: str | Colormap
    limits: tuple[float, float]
    compute: Callable[[Result, int], NDArray]
    applies_to: Callable[[Result], bool] = lambda result: True
    is_anatomy: bool = True
    """False if directions and distances in it are not the patient's."""
    needs_reference: bool = True


def peak_of(result: Result) -> float:
    """What percentages refer to. Without a reference it comes from the scan itself."""
    return result.data_range or float(result.volume.image.max()) or 1.0


def _pair(result: Result, index: int) -> tuple[NDArray, NDArray]:
    """The reference and the result, as fractions of the reference volume's peak."""
    assert result.reference and result.data_range
    peak = result.data_range
    return result.reference.image[index] / peak, result.image[index] / peak


def _signed(result: Result, index: int) -> NDArray:
    truth, image = _pair(result, index)
    return 100 * (image - truth)


def _local_ssim(result: Result, index: int) -> NDArray:
    return local_ssim(*_pair(result, index))


def _kspace(result: Result, index: int) -> NDArray:
    truth, image = _pair(result, index)
    return 20 * np.log10(np.abs(to_kspace(image - truth)) + 1e-9)


def _percent_of_peak(result: Result, images: NDArray | None, index: int) -> NDArray:
    assert images is not None
    return 100 * images[index] / peak_of(result)


def _change(result: Result, index: int) -> NDArray:
    after, before = (
        _percent_of_peak(result, images, index) for images in (result.image, result.zero_filled)
    )
    return after - before


def _phase(result: Result, index: int) -> NDArray:
    assert result.phase is not None
    return result.phase[index]


def _has_bound(result: Result) -> bool:
    """Only the first slice tells whether a learned method gives one."""
    may_come = result.settings.model is not None and not result.finished.any()
    return may_come or result.error_bound is not None


def _has_ssim(result: Result) -> bool:
    return min(result.image.shape[1:]) >= SSIM_WINDOW


# The first that applies is the default.
ERROR_MAPS = {
    "absolute": ErrorMap("Error, % of peak", "inferno", (0, 10), lambda *at: np.abs(_signed(*at))),
    "signed": ErrorMap("Signed error, %", BLACK_AT_ZERO, (-10, 10), _signed),
    "local SSIM": ErrorMap("Local SSIM", "viridis", (0.5, 1), _local_ssim, _has_ssim),
    "k-space": ErrorMap("K-space error, dB", "magma", (-60, -20), _kspace, is_anatomy=False),
    "bound": ErrorMap(
        "Error bound, % of peak",
        "inferno",
        (0, 10),
        lambda result, index: _percent_of_peak(result, result.error_bound, index),
        _has_bound,
        needs_reference=False,
    ),
    "spread": ErrorMap(
        "Spread, % of peak",
        "inferno",
        (0, 3),
        lambda result, index: _percent_of_peak(result, result.spread, index),
        lambda result: result.spread is not None,
        needs_reference=False,
    ),
    "change": ErrorMap(
        "Change from input, %", BLACK_AT_ZERO, (-10, 10), _change, needs_reference=False
    ),
}
PHASE_MAP = ErrorMap("Phase, radians", "twilight", (-np.pi, np.pi), _phase, needs_reference=False)


def usable_maps(result: Result) -> list[str]:
    return [
        name
        for name, kind in ERROR_MAPS.items()
        if kind.applies_to(result) and (result.data_range or not kind.needs_reference)
    ]


def map_for(result: Result, wanted: str | None) -> str:
    """The wanted map if this result can show it, and else the first that it can."""
    usable = usable_maps(result)
    return wanted if wanted in usable else usable[0]
