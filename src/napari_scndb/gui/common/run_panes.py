"""The panes that a scan and a run can fill."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.result import Result
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import Volume
from napari_scndb.display.error_maps import ERROR_MAPS
from napari_scndb.display.slices import Slices
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.layers import RESULT_KEY

_SOURCES = {"magnitude": "SIMULATED", "kspace": "raw data", "undersampled": "as acquired"}


def stamp_of(source: Scan | Result) -> str:
    rate, origin = source.true_acceleration, source.volume.source
    if rate is None:
        return _SOURCES[origin] if origin == "undersampled" else "unknown mask"
    return f"{_SOURCES[origin]} {rate:.2f}×"


def pane_name(title: str, volume: Volume, is_simulated: bool = True) -> str:
    """Names say what is not real too, because napari's own screenshots keep them."""
    marks = ["simulated"] if is_simulated and volume.source == "magnitude" else []
    if volume.lesion_notice:
        marks.append("lesions")
    return f"{title} ({', '.join(marks)})" if marks else title


def reference_pane(reference: Volume) -> Pane:
    return Pane(pane_name("Reference", reference, is_simulated=False), reference.image)


def input_slices(scan: Scan) -> Slices:
    return Slices(scan.volume.shape, scan.zero_filled, slow=True)


def input_pane(scan: Scan, pixels: Slices, result: Result | None = None) -> Pane:
    note = partial(_score, result, "zero_filled") if result else None
    return Pane(pane_name("Zero-filled", scan.volume), pixels, stamp=stamp_of(scan), note=note)


def result_pane(result: Result) -> Pane:
    # napari would number a second layer of one name.
    title = "Result" if result.method == "Zero-filled" else result.method
    return Pane(
        pane_name(title, result.volume),
        result.image,
        stamp=stamp_of(result),
        notices=lambda: result.notices,
        note=partial(_score, result, "reconstruction"),
        metadata={RESULT_KEY: lambda: result},
    )


def error_pane(result: Result, name: str) -> Pane:
    """``name`` is one of the result's ``usable_maps``."""
    kind = ERROR_MAPS[name]

    def compute(index: int) -> NDArray | None:
        if not result.finished[index] or (name == "bound" and result.error_bound is None):
            return None
        plane = kind.compute(result, index)
        return None if np.isnan(plane).all() else plane  # a bound comes just after its slice

    return Pane(
        kind.title,
        Slices(result.volume.shape, compute),
        kind.limits,
        kind.colours,
        stamp_of(result),
        is_anatomy=kind.is_anatomy,
    )


def waiting_pane(name: str, volume: Volume) -> Pane:
    """Keeps a pane's place while the settings give no run."""
    return Pane(name, np.broadcast_to(np.float32("nan"), volume.shape))


def _score(result: Result, image: str, index: int) -> str:
    if not result.finished[index]:
        return ""
    metrics = result.slice_metrics(index)
    psnr = metrics and getattr(metrics, image).tissue_psnr
    return "" if psnr is None else f"{psnr:.1f} dB"
