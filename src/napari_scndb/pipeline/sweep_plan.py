"""From the lists that a user gives to a sweep that is ready to run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_scndb.data.further_mask import line_step
from napari_scndb.data.lesions import (
    DEFAULT_CONTRASTS,
    DEFAULT_DIAMETERS,
    SCATTERED_SLICES,
    insert_lesions,
    lesion_unit,
    scatter_lesions,
)
from napari_scndb.data.options import MASK_SETTINGS
from napari_scndb.data.scan import acquire
from napari_scndb.data.volume import Volume, require_volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.physics.lesion import Lesion
from napari_scndb.physics.masks import MAX_ACCELERATION
from napari_scndb.pipeline.grid import (
    NETWORK_FIELDS,
    Values,
    crossed,
    listed,
    method_grid,
    numbers,
    sampling_grid,
)
from napari_scndb.pipeline.sweep import Sweep

DEFAULT_RATES = (2, 3, 4, 6, 8)
_CONDITIONS = (
    *("mask", "mask_file", *MASK_SETTINGS),
    *("phase_axis", "simulation", "seed", "batch_size", *NETWORK_FIELDS),
)


def plan_sweep(
    volume: Volume,
    *,
    method: Values = None,
    parameters: Mapping[str, Values] | None = None,
    model: Values = None,
    device: str | None = None,
    lesions: Values = False,
    lesion_size: Values = None,
    lesion_contrast: Values = None,
    slices: int | None = None,
    reference: Volume | None = None,
    **lists: Values,
) -> Sweep:
    """The arguments are those of :func:`napari_scndb.sweep`."""
    require_volume(volume)
    if slices is not None and not (isinstance(slices, int | np.integer) and slices > 0):
        raise InputError(f"slices must be a count from 1, not {slices}")
    sampling = {name: lists.pop(name) for name in _CONDITIONS if name in lists}
    if _takes_default_rates(volume, reference, sampling):
        sampling["acceleration"] = default_rates(volume)
    conditions = sampling_grid(**sampling)
    choices = method_grid(method, {**(parameters or {}), **lists}, model, device)

    placed = [*volume.lesions, *([] if isinstance(lesions, bool) else listed(lesions))]
    sizes, contrasts = (
        numbers(lesion_size, "lesion size"),
        numbers(lesion_contrast, "lesion contrast"),
    )
    if lesions is True or sizes or contrasts:
        placed += _scattered(volume, sizes, contrasts, slices, conditions[0].phase_axis)
    return Sweep(insert_lesions(volume, placed), crossed(choices, conditions), reference, slices)


def default_rates(volume: Volume) -> tuple[int, ...]:
    """For accelerated raw data: the multiples of its own, which alone are subsets of its lines."""
    if not volume.is_accelerated_raw:
        return DEFAULT_RATES
    own = acquire(volume).sampling
    assert own
    if (step := line_step(own)) == 1:  # partial Fourier alone
        return DEFAULT_RATES
    return tuple(rate for rate in (2 * step, 3 * step, 4 * step) if rate <= MAX_ACCELERATION)


def _takes_default_rates(volume: Volume, reference: Volume | None, lists: dict[str, Any]) -> bool:
    if listed(lists.get("acceleration")) or lists.get("mask_file") or volume.is_undersampled_image:
        return False
    masks = listed(lists.get("mask"))
    # Against a full scan, accelerated data can be scored as they are.
    stays_as_acquired = volume.is_accelerated_raw and reference is not None and not masks
    return not stays_as_acquired and all(isinstance(mask, str) for mask in masks)


def _scattered(
    scan: Volume,
    sizes: list[float],
    contrasts: list[float],
    most_slices: int | None,
    phase_axis: str | None,
) -> list[Lesion]:
    diameters = sizes or DEFAULT_DIAMETERS
    scored = spread_indices(scan.shape[0], most_slices or scan.shape[0])
    slices = [scored[place] for place in spread_indices(len(scored), SCATTERED_SLICES)]
    lesions = scatter_lesions(
        scan, diameters, contrasts or DEFAULT_CONTRASTS, slices=slices, phase_axis=phase_axis
    )
    if missing := set(diameters) - {lesion.diameter for lesion in lesions}:
        size = f"{max(missing):g} {lesion_unit(scan)}"
        raise InputError(f"{scan.label} has no room for a lesion of {size} beside the others")
    return lesions
