"""What becomes of inserted lesions, from one reconstruction with them and one without."""

from dataclasses import dataclass
from statistics import median_low

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.data.lesions import pixel_spacing
from napari_scndb.data.result import Result
from napari_scndb.physics.lesion import Lesion

_FALSE_SPOT_FRACTION = 0.5
_CLEARANCE_PIXELS = 3


@dataclass(frozen=True)
class LesionScore:
    """Each figure is a fraction of the lesion's contrast in the reference.

    Attributes
    ----------
    kept, zero_filled_kept
        How much of it the result has, and the zero-filled image, as a mean over the disc.
    ghost
        The strongest change that it causes elsewhere along the phase axis, over a like area.
    """

    lesion: Lesion
    kept: float
    zero_filled_kept: float
    ghost: float


def score_lesions(result: Result, clean: Result, index: int) -> list[LesionScore]:
    """Those of one slice. ``clean`` is the same run on the volume without them."""
    shape, spacing = result.volume.shape[1:], pixel_spacing(result.volume)
    lesions = [lesion for lesion in result.volume.lesions if lesion.slice == index]
    inserted = result.volume.completed.image[index] - clean.volume.completed.image[index]
    changes = [
        getattr(result, n)[index] - getattr(clean, n)[index] for n in ("image", "zero_filled")
    ]
    stray = (changes[0] - inserted) * _away_from(lesions, result)
    across = 0 if result.settings.phase_axis == "last" else 1
    scores = []
    for lesion in lesions:
        disc = lesion.coverage(shape, spacing)
        kept, before = (np.vdot(disc, change) / np.vdot(disc, inserted) for change in changes)
        # Ghosts lie on the lesion's own lines. The disc is slid along those.
        own = disc.any(axis=1 - across)
        strip, weights = (np.compress(own, plane, across) for plane in (stray, disc))
        spectra = [np.fft.rfft(plane, axis=1 - across) for plane in (strip, weights)]
        slid = np.fft.irfft((spectra[0] * spectra[1].conj()).sum(axis=across), shape[1 - across])
        ghost = np.abs(slid).max() / abs(np.vdot(disc, inserted))
        scores.append(LesionScore(lesion, float(kept), float(before), float(ghost)))
    return scores


def false_spots(
    result: Result, clean: Result, index: int, diameter: float | None = None
) -> list[tuple[int, int]]:
    """Where the body shows a spot that the reference lacks, at least half as strong as a lesion.

    Both images are filtered for spots of one lesion's ``diameter``, by default the slice's median.
    Only what exceeds the reference's response, or opposes it, counts: a blur does not.
    """
    lesions = [lesion for lesion in result.volume.lesions if lesion.slice == index]
    diameter = diameter or median_low(lesion.diameter for lesion in lesions)
    blur = np.maximum(diameter / np.array(pixel_spacing(result.volume)) / 3, 0.5)
    reference, without = (run.volume.completed.image[index] for run in (result, clean))
    planes = np.stack([result.image[index], reference, reference - without])
    near, wide = (ndimage.gaussian_filter(planes, k * blur, axes=(1, 2)) for k in (1, 2))
    ours, true, inserted = near - wide
    appeared = np.abs(ours - ours.clip(np.minimum(true, 0), np.maximum(true, 0)))
    strength = np.median(
        [
            abs(inserted[lesion.row, lesion.column])
            for lesion in lesions
            if lesion.diameter == diameter
        ]
    )
    spots = (appeared > _FALSE_SPOT_FRACTION * strength) & result.body(index)
    labels, count = ndimage.label(spots & _away_from(lesions, result))
    boxes = ndimage.find_objects(labels, count)
    return [((r.start + r.stop) // 2, (c.start + c.stop) // 2) for r, c in boxes]


def _away_from(lesions: list[Lesion], result: Result) -> NDArray[np.bool_]:
    """Beyond the lesions and their blur."""
    (dy, dx), (_, n_rows, n_columns) = pixel_spacing(result.volume), result.volume.shape
    away = np.ones((n_rows, n_columns), bool)
    for lesion in lesions:
        down, across = (
            dy * (np.arange(n_rows) - lesion.row),
            dx * (np.arange(n_columns) - lesion.column),
        )
        reach = lesion.diameter + _CLEARANCE_PIXELS * max(dy, dx)
        away &= np.add.outer(down**2, across**2) > reach**2
    return away
