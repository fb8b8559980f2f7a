"""What becomes of inserted lesions, from one reconstruction with them and one without."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.data.lesions import BLUR_PIXELS, pixel_spacing
from napari_scndb.data.noise import NoiseSample
from napari_scndb.data.record import Settings, decode_plane
from napari_scndb.data.result import Result
from napari_scndb.data.volume import from_planes
from napari_scndb.errors import InputError
from napari_scndb.physics.lesion import Lesion

Shift = tuple[int, int]

# A lattice has one ghost fewer than its rate, which is 12 at most.
_MOST_GHOSTS = 12
# In lesions' diameters: the reach of the neighbourhood whose noise stands for a lesion's own.
_NOISE_REACH = 2.5


@dataclass(frozen=True)
class LesionScore:
    """The first three figures are fractions of the lesion's contrast in the reference.

    Attributes
    ----------
    kept, zero_filled_kept
        How much of it the result has, and the zero-filled image, as a mean over the disc.
    ghost
        The strongest change that it causes where the mask aliases it, over a like area.
    detectability, full_scan_detectability
        Its mean over the disc, divided by the deviation that noise gives such a mean: the d' of a
        matched filter, in the result and in the reference. None if the noise is unknown.
    """

    lesion: Lesion
    kept: float
    zero_filled_kept: float
    ghost: float
    detectability: float | None = None
    full_scan_detectability: float | None = None


def score_lesions(
    result: Result, clean: Result, index: int, noise: NoiseSample | None = None
) -> list[LesionScore]:
    """Those of one slice. ``clean`` is the same run on the volume without them."""
    shape, spacing = result.volume.shape[1:], pixel_spacing(result.volume)
    lesions = [lesion for lesion in result.volume.lesions if lesion.slice == index]
    inserted = result.volume.completed.image[index] - clean.volume.completed.image[index]
    changes = [
        getattr(result, n)[index] - getattr(clean, n)[index] for n in ("image", "zero_filled")
    ]
    in_slab = _stray_in_slab(result, clean)
    stray = (changes[0] - inserted) * _away_from(lesions, result) if in_slab is None else in_slab
    ghosts = _Ghosts(result, stray)
    deviations = {
        size: _deviations_of_sums(noise, size, clean, index)
        for size in {lesion.diameter for lesion in lesions}
        if noise
    }
    scores = []
    for lesion in lesions:
        disc = lesion.coverage(shape, spacing).astype(float)
        ours, before, true = (float(np.vdot(disc, plane)) for plane in (*changes, inserted))
        if not true:
            raise InputError(f"a contrast of {lesion.contrast:g} is too faint to change the image")
        figures: list = [ours / true, before / true, ghosts.strongest(lesion, disc) / abs(true)]
        if noise:
            spreads = deviations[lesion.diameter][:, lesion.row, lesion.column].tolist()
            signals = (ours * np.sign(true).item(), abs(true))
            figures += [a / b if b else None for a, b in zip(signals, spreads, strict=True)]
        scores.append(LesionScore(lesion, *figures))
    return scores


def ghost_shifts(settings: Settings, weakest: float = 0) -> list[Shift]:
    """The rows and columns by which a 2-D mask moves a point's strongest ghosts, each way round.

    ``weakest`` is a fraction of the point's own strength. Whole lines have none but along a line.
    """
    if not settings.sampled_plane:
        return []
    spread = np.abs(np.fft.ifft2(decode_plane(settings.sampled_plane)))
    peaks = np.argwhere(spread == ndimage.maximum_filter(spread, 2 * BLUR_PIXELS + 1, mode="wrap"))
    peaks = peaks[np.argsort(-spread[*peaks.T], kind="stable")][1 : _MOST_GHOSTS + 1]
    n_rows, n_columns = spread.shape
    return [
        (row - up, column - left)
        for row, column in peaks.tolist()
        if spread[row, column] > weakest * spread[0, 0]
        for up in (0, n_rows)
        for left in (0, n_columns)
    ]


class _Ghosts:
    """What lesions change away from themselves: in their slice, or in all of a 3-D scan's."""

    def __init__(self, result: Result, stray: NDArray) -> None:
        self._stray = stray
        self._across, self._along = (-2, -1) if result.settings.phase_axis == "last" else (-1, -2)
        # A 3-D scan's mask aliases a lesion onto its own lines in any slice.
        self._shifts = [] if result.planes else ghost_shifts(result.settings)

    def strongest(self, lesion: Lesion, disc: NDArray) -> float:
        """The sum over a disc like the lesion's."""
        if self._shifts:
            pixels = np.argwhere(disc)
            moved = (pixels + np.array(shift) for shift in self._shifts)
            inside = (at for at in moved if (at >= 0).all() and (at < disc.shape).all())
            return max(
                (abs(float(disc[*pixels.T] @ self._stray[*at.T])) for at in inside), default=0
            )
        # They lie on the lesion's own lines. The disc is slid along those.
        across, along = self._across, self._along
        own = disc.any(axis=along)
        strip, weights = (np.compress(own, plane, across) for plane in (self._stray, disc))
        spectra = [np.fft.rfft(plane, axis=along) for plane in (strip, weights)]
        slid = np.fft.irfft((spectra[0] * spectra[1].conj()).sum(axis=across), disc.shape[along])
        return float(np.abs(slid).max())


def _stray_in_slab(result: Result, clean: Result) -> NDArray | None:
    """If it was restored in planes. A lesion's blur then reaches its neighbouring slices too."""
    if not (result.planes and clean.planes):
        return None
    volume = result.volume
    change = from_planes(result.planes.image - clean.planes.image, volume.phase_axis)
    stray = change - (volume.image - clean.volume.image)
    for index, plane in enumerate(stray):
        near = [one for one in volume.lesions if abs(one.slice - index) <= BLUR_PIXELS]
        plane *= _away_from(near, result)
    return stray


def _deviations_of_sums(noise: NoiseSample, diameter: float, clean: Result, index: int) -> NDArray:
    """``[2, row, column]``: of the noise's sum over a disc, in the result and in the reference."""
    spacing, body = pixel_spacing(clean.volume), clean.body(index)
    reach = np.ceil(diameter / 2 / np.array(spacing)).astype(int)
    disc = Lesion(0, reach[0], reach[1], diameter).coverage(tuple(2 * reach + 1), spacing)
    sums = [ndimage.correlate(own, disc, float) for own in (noise.in_result, noise.in_reference)]
    blur = _NOISE_REACH * np.maximum(diameter / np.array(spacing), 3)
    planes = np.stack([*np.square(sums), np.ones(body.shape)]) * body
    pooled = ndimage.gaussian_filter(planes, blur, axes=(1, 2))
    return np.sqrt(pooled[:2] / np.maximum(pooled[2], 1e-12))


def _away_from(lesions: Sequence[Lesion], result: Result) -> NDArray[np.bool_]:
    """Beyond the lesions and their blur."""
    (dy, dx), (_, n_rows, n_columns) = pixel_spacing(result.volume), result.volume.shape
    away = np.ones((n_rows, n_columns), bool)
    for lesion in lesions:
        down, across = (
            dy * (np.arange(n_rows) - lesion.row),
            dx * (np.arange(n_columns) - lesion.column),
        )
        reach = lesion.diameter + BLUR_PIXELS * max(dy, dx)
        away &= np.add.outer(down**2, across**2) > reach**2
    return away
