"""The panes that a scan and a run can fill."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.result import Result
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import Volume
from napari_scndb.display.error_maps import ERROR_MAPS, PHASE_MAP
from napari_scndb.display.listing import input_title
from napari_scndb.display.slices import Slices
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.layers import RESULT_KEY

_SOURCES = {"magnitude": "SIMULATED", "kspace": "raw data", "undersampled": "as acquired"}


def stamp_of(scan: Scan | Result) -> str:
    """Only what the scanner itself gave is "as acquired"."""
    rate, volume = scan.true_acceleration, scan.volume
    origin = "masked further" if scan.has_further_mask else _SOURCES[volume.source]
    if origin == _SOURCES["undersampled"] and (isinstance(scan, Result) or volume.provenance):
        return f"RECONSTRUCTED from {rate:.2f}×" if rate else "RECONSTRUCTED"
    if rate is None:
        return origin if volume.source == "undersampled" else "unknown mask"
    return f"{origin} {rate:.2f}×"


def against(result: Result) -> str:
    """What follows a score if the reference is no full scan, but another method's image."""
    method = result.reference and result.reference.completed_by
    return f" against {method}" if method else ""


def pane_name(title: str, volume: Volume, is_simulated: bool = True) -> str:
    """Names say what is not real too, because napari's own screenshots keep them."""
    marks = ["simulated"] if is_simulated and volume.source == "magnitude" else []
    if volume.lesion_notice:
        marks.append("lesions")
    return f"{title} ({', '.join(marks)})" if marks else title


def reference_pane(reference: Volume) -> Pane:
    return Pane(
        pane_name(reference.reference_title, reference, is_simulated=False), reference.image
    )


def input_slices(scan: Scan) -> Slices:
    return Slices(scan.volume.shape, scan.zero_filled, slow=True)


def input_pane(scan: Scan, pixels: Slices, result: Result | None = None) -> Pane:
    note = partial(_score, result, "zero_filled") if result else None
    return Pane(
        pane_name(input_title(scan.volume), scan.volume), pixels, stamp=stamp_of(scan), note=note
    )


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
        note=lambda _: against(result).strip() if kind.needs_reference else "",
        is_anatomy=kind.is_anatomy,
    )


def phase_pane(result: Result) -> Pane:
    def compute(index: int) -> NDArray | None:
        return PHASE_MAP.compute(result, index) if result.finished[index] else None

    name, pixels = pane_name(PHASE_MAP.title, result.volume), Slices(result.volume.shape, compute)
    return Pane(name, pixels, PHASE_MAP.limits, PHASE_MAP.colours, stamp_of(result), is_cyclic=True)


def waiting_pane(name: str, volume: Volume) -> Pane:
    """Keeps a pane's place while the settings give no run."""
    return Pane(name, np.broadcast_to(np.float32("nan"), volume.shape))


def _score(result: Result, image: str, index: int) -> str:
    if not result.finished[index]:
        return ""
    metrics = result.slice_metrics(index)
    psnr = metrics and getattr(metrics, image).tissue_psnr
    return "" if psnr is None else f"{psnr:.1f} dB{against(result)}"
