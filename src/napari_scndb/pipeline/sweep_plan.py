"""From the lists that a user gives to a sweep that is ready to run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from napari_scndb.data.further_mask import line_step
from napari_scndb.data.lesions import insert_lesions
from napari_scndb.data.options import LATTICE_SETTINGS, MASK_SETTINGS
from napari_scndb.data.scan import acquire
from napari_scndb.data.volume import Volume, require_volume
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
from napari_scndb.pipeline.released import fixed_lesions
from napari_scndb.pipeline.sweep import Sweep
from napari_scndb.pipeline.sweep_folder import stored_identity
from napari_scndb.pipeline.sweep_lesions import Scattering

DEFAULT_RATES = (2, 3, 4, 6, 8)
_FROM_0_3_0 = (
    "release 0.3.0 began this folder, which keeps the lesions that it had, if any; sweep into a "
    "new folder to pool many placements"
)
_CONDITIONS = (
    *("mask", "mask_file", *MASK_SETTINGS),
    *("phase_axis", "simulation", "seed", "batch_size", *NETWORK_FIELDS),
)


def plan_sweep(
    volume: Volume,
    resumes: Path | None = None,
    *,
    method: Values = None,
    parameters: Mapping[str, Values] | None = None,
    model: Values = None,
    device: str | None = None,
    lesions: Values = None,
    lesion_size: Values = None,
    lesion_contrast: Values = None,
    placements: int = Scattering.placements,
    slices: int | None = None,
    reference: Volume | None = None,
    **lists: Values,
) -> Sweep:
    """With the arguments of :func:`napari_scndb.sweep`. ``resumes`` is a folder to go on in."""
    require_volume(volume)
    if slices is not None and not (isinstance(slices, int | np.integer) and slices > 0):
        raise InputError(f"slices must be a count from 1, not {slices}")
    names = (*_CONDITIONS, *lattice_settings(lists.get("mask")))
    sampling = {name: lists.pop(name) for name in names if name in lists}
    if _takes_default_rates(volume, reference, sampling):
        sampling["acceleration"] = default_rates(volume)
    conditions = sampling_grid(**sampling)
    choices = method_grid(method, {**(parameters or {}), **lists}, model, device)

    placed = [*volume.lesions, *([] if isinstance(lesions, bool) else listed(lesions))]
    sizes, contrasts = (
        numbers(lesion_size, "lesion size"),
        numbers(lesion_contrast, "lesion contrast"),
    )
    is_asked_for = bool(lesions is True or sizes or contrasts)
    if lesions is False and is_asked_for:
        raise InputError("a size or a contrast of lesions needs lesions to be scattered")
    scattering = None
    if is_asked_for or (lesions is None and not placed):
        kinds = sizes or Scattering.diameters, contrasts or Scattering.contrasts
        scattering = Scattering(*kinds, placements, is_required=is_asked_for)
    notes = []
    fixed = fixed_lesions(stored_identity(resumes), volume) if resumes else None
    if scattering and fixed is not None and _had_scattered(fixed, placed, scattering):
        placed, scattering, notes = fixed, None, [_FROM_0_3_0]
    settings = crossed(choices, conditions)
    sweep = Sweep(insert_lesions(volume, placed), settings, reference, slices, scattering)
    sweep.notes += notes
    return sweep


def lattice_settings(masks: Values) -> tuple[str, ...]:
    """Without a lattice among the masks, these names are free for a method's parameters."""
    kinds = (str(getattr(mask, "kind", mask)) for mask in listed(masks))
    return LATTICE_SETTINGS if "caipirinha" in kinds else ()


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
    is_given = any(listed(lists.get(name)) for name in ("acceleration", "factors", "mask_file"))
    if is_given or volume.is_undersampled_image:
        return False
    masks = listed(lists.get("mask"))
    # Against a full scan, accelerated data can be scored as they are.
    stays_as_acquired = volume.is_accelerated_raw and reference is not None and not masks
    return not stays_as_acquired and all(isinstance(mask, str) for mask in masks)


def _had_scattered(fixed: list[Lesion], placed: list[Lesion], scattering: Scattering) -> bool:
    """Whether the same request gave 0.3.0 these lesions."""
    further = [[own.diameter, own.contrast] for own in fixed[len(placed) :]]
    if fixed[: len(placed)] != placed or not all(kind in scattering.kinds for kind in further):
        return False
    return bool(further) or not scattering.is_required
