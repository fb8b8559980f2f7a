"""How a volume is described to people and to programs."""

from typing import Any

import numpy as np

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError

_SOURCES = {"kspace": "fully sampled k-space", "undersampled": "undersampled"}


def one_line(volume: Volume) -> str:
    """Size, spacing and kind. Reads pixels only if their sign decides the kind."""
    n_slices, rows, columns = volume.shape
    slices = "1 slice" if n_slices == 1 else f"{n_slices} slices"
    parts = [f"{slices} of {rows} × {columns}"]
    if spacing := volume.geometry.spacing:
        parts.append(" × ".join(f"{step:.3g}" for step in spacing) + " mm")
    source = "as acquired" if volume.is_undersampled_image else _SOURCES.get(volume.source)
    parts.append(source or volume.kind)
    if volume.provenance:
        parts.append("a research reconstruction")
    parts += filter(None, [volume.lesion_notice])
    return ", ".join(parts)


def input_title(volume: Volume) -> str:
    """What a method's input is called. A scanner's own image need not be zero-filled."""
    return "Input" if volume.is_undersampled_image else "Zero-filled"


def facts(index: int, volume: Volume) -> dict[str, Any]:
    """One entry of ``scndb info --json``. ``error`` says why the pixels could not be read."""
    geometry = volume.geometry
    entry = {
        "index": index,
        "name": volume.name,
        "source": volume.source,
        "kind": volume.labelled_kind,
        "shape": volume.shape,
        "spacing": geometry.spacing,
        "origin": None if geometry.positions is None else geometry.positions[0].tolist(),
        "orientation": None if geometry.orientation is None else geometry.orientation.tolist(),
        "mean": None,
        "slice_means": None,
        "notes": volume.notes,
        "provenance": volume.provenance,
        "error": None,
    }
    try:
        means = volume.image.mean(axis=(1, 2), dtype=np.float64)
    except InputError as error:
        return {**entry, "error": str(error)}
    return {**entry, "kind": volume.kind, "mean": means.mean(), "slice_means": means.tolist()}
