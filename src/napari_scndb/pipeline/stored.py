"""From a stored record back to the options that undersample its scan in the same way."""

import numpy as np

from napari_scndb.data.options import LATTICE_SETTINGS, MASK_SETTINGS, Options
from napari_scndb.data.record import Settings, decode_plane
from napari_scndb.data.volume import Volume
from napari_scndb.physics.masks import MASK_KINDS

SAMPLING = ("phase_axis", "simulation", "seed")


def sampling_options(settings: Settings, volume: Volume) -> Options:
    """A mask of the user's comes from the record's lines, so its file is not needed."""
    given = {name: getattr(settings, name) for name in SAMPLING}
    if settings.mask in MASK_KINDS:
        rule = {name: getattr(settings, name) for name in (*MASK_SETTINGS, *LATTICE_SETTINGS)}
        return Options.of(settings.mask, **rule, **given)
    if settings.mask != "custom":
        return Options.of(**given)
    if settings.sampled_plane:
        return Options.of(decode_plane(settings.sampled_plane), **given)
    shape = volume.raw.shape if volume.raw else volume.shape[1:]
    lines = np.arange(shape[-1 if settings.phase_axis == "last" else 0])
    return Options.of(np.isin(lines, np.hstack(settings.sampled_lines or ())), **given)
