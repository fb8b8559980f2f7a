"""The order of a scanner's slices, and their places in the patient."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.kspace import Header


def _directions(readout: np.void, is_siemens: bool) -> NDArray[np.float64] | None:
    directions = readout["directions"].astype(np.float64)
    if not np.allclose(directions @ directions.T, np.eye(3), atol=1e-3):
        return None
    return -directions if is_siemens else directions


def sorted_slices(header: Header, image: NDArray, is_siemens: bool) -> tuple[NDArray, Header]:
    """The slices' counters in the order of their places: scanners count them as they excite."""
    slices, firsts = np.unique(image["slice"], return_index=True)
    centers = image["position"][firsts].astype(np.float64)
    directions = _directions(image[0], is_siemens)
    if directions is None:
        normal = np.eye(3)[np.ptp(centers, axis=0).argmax()]
    else:
        normal = image[0]["directions"][2]
    order = np.argsort(centers @ normal, kind="stable")
    steps = np.diff((centers @ normal)[order])
    if not (steps > 1e-3).all():
        return slices, header
    if directions is None:
        steps = np.linalg.norm(np.diff(centers[order], axis=0), axis=1)
    return slices[order], replace(
        header,
        slice_step=float(np.median(steps)) if steps.size else header.slice_step,
        directions=None if directions is None else directions[:2],
        slice_centers=centers[order],
    )


def slab_slices(
    header: Header, readout: np.void, size: int, is_siemens: bool
) -> tuple[NDArray, Header]:
    """The slices of a slab that remain without its oversampling."""
    step = header.encoded.field_of_view[2] / size
    kept = min(round(header.recon.field_of_view[2] / step) or size, size) if step else size
    slices = np.arange(kept) + (size - kept) // 2
    header = replace(header, slice_step=step, thickness=step)
    if (directions := _directions(readout, is_siemens)) is None:
        return slices, header
    centers = readout["position"] + np.outer(slices - size // 2, step * directions[2])
    return slices, replace(header, directions=directions[:2], slice_centers=centers)
