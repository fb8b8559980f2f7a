"""Lesions put into a scan's image or raw data, before any mask."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.data.metrics import body_of, body_threshold
from napari_scndb.data.volume import Volume, require_volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image, to_kspace
from napari_scndb.physics.lesion import Lesion, Spacing
from napari_scndb.physics.organ import depth_in, organ_of

MAX_LESIONS = 1000
DEFAULT_DIAMETERS, DEFAULT_CONTRASTS = (4.0,), (0.5, -0.5)
SCATTERED_SLICES = 3
BLUR_PIXELS = 3
"""How far beyond its edge a reconstruction may spread a lesion."""
_MARGIN_PIXELS = 0.5
_MAP_BLUR = 1.0


def lesion_unit(volume: Volume) -> str:
    return "mm" if volume.geometry.spacing else "pixels"


def pixel_spacing(volume: Volume) -> Spacing:
    _, dy, dx = volume.geometry.spacing or (1.0, 1.0, 1.0)
    return dy, dx


def insert_lesions(volume: Volume, lesions: Iterable[Lesion]) -> Volume:
    """``volume`` with these lesions in place of any that were inserted before.

    Raw data gets them in every coil's k-space. The image, which results are scored against, has
    them too.
    """
    require_volume(volume)
    clean, lesions = volume.without_lesions or volume, tuple(lesions)
    if not lesions:
        return clean
    _check(clean, lesions)
    raw = clean.raw and replace(clean.raw, read=partial(_kspace, clean, lesions))
    if raw and raw.planes:
        raw = replace(raw, planes=replace(raw.planes, read=partial(_plane_kspace, clean, lesions)))
    return replace(
        clean,
        load=partial(_image, clean, lesions),
        raw=raw,
        lesions=lesions,
        without_lesions=clean,
        load_as_before=None,
    )


def scatter_lesions(
    volume: Volume,
    diameters: Sequence[float] = DEFAULT_DIAMETERS,
    contrasts: Sequence[float] = DEFAULT_CONTRASTS,
    *,
    count: int = 8,
    slices: Sequence[int] | None = None,
    phase_axis: str | None = None,
    seed: int = 0,
    beside: Sequence[Lesion] = (),
) -> list[Lesion]:
    """Lesions in the organ of each of ``slices``, by default three evenly spread ones.

    Each size and contrast has a turn, and more until ``count`` is reached. One that finds no room
    is left out. No two share a line along the phase axis, so that none aliases onto another.
    Nor does one share a line with those that it is to lie ``beside``.
    """
    require_volume(volume)
    organ, rng = Organ(volume, [phase_axis or volume.phase_axis]), np.random.default_rng(seed)
    kinds = lesion_kinds(diameters, contrasts)
    wanted = list(islice(cycle(kinds), max(count, len(kinds))))
    indices = spread_indices(volume.shape[0], SCATTERED_SLICES) if slices is None else slices
    return [one for index in indices for one in organ.scatter(int(index), wanted, rng, beside)]


def lesion_kinds(diameters: Sequence[float], contrasts: Sequence[float]) -> list[Lesion]:
    """One of each size and contrast, with no place yet. The largest come first."""
    return [Lesion(0, 0, 0, *kind) for kind in product(sorted(diameters)[::-1], contrasts)]


class Organ:
    """Where lesions may be scattered in a scan that is to be masked along these axes."""

    def __init__(self, volume: Volume, phase_axes: Iterable[str]) -> None:
        clean = (volume.without_lesions or volume).completed  # aliasing is no tissue
        self._image, self._spacing = clean.image, pixel_spacing(clean)
        self._threshold = body_threshold(clean.image)
        self._across = [0 if axis == "last" else 1 for axis in phase_axes]

    def region(self, index: int) -> NDArray[np.bool_]:
        plane = self._image[index]
        return organ_of(plane, body_of(plane, self._threshold), self._spacing)

    def scatter(
        self,
        index: int,
        kinds: Iterable[Lesion],
        rng: np.random.Generator,
        beside: Sequence[Lesion] = (),
        aliases: Sequence[tuple[int, int]] = (),
    ) -> list[Lesion]:
        """Each of ``kinds`` that finds room in this slice, at a place drawn evenly.

        ``aliases`` are the rows and columns by which a 2-D mask shifts a point's ghosts.
        """
        margin, placed = _MARGIN_PIXELS * max(self._spacing), []
        depth = depth_in(self.region(index), self._spacing)
        pixels = np.argwhere(depth > 0)
        room = depth[depth > 0]
        for other in beside:
            if other.slice == index:
                room = np.minimum(room, self._clearance(pixels, other, aliases))
        for kind in kinds:
            if len(free := np.flatnonzero(room > kind.diameter / 2 + margin)):
                row, column = pixels[rng.choice(free)].tolist()
                placed.append(replace(kind, slice=index, row=row, column=column))
                room = np.minimum(room, self._clearance(pixels, placed[-1], aliases))
        return placed

    def _clearance(
        self, pixels: NDArray, lesion: Lesion, aliases: Sequence[tuple[int, int]]
    ) -> NDArray:
        """How far ``[pixel, 2]`` lie from the lesion's lines, and from its and its ghosts' blur."""
        offsets = pixels - (lesion.row, lesion.column)
        distance = np.abs(offsets * self._spacing)[:, self._across].min(axis=1)
        for shift in ((0, 0), *aliases):
            to_center = np.hypot(*((offsets - shift) * self._spacing).T)
            distance = np.minimum(distance, to_center - BLUR_PIXELS * max(self._spacing))
        return distance - lesion.diameter / 2


def _check(volume: Volume, lesions: tuple[Lesion, ...]) -> None:
    volume.require_magnitude()
    if volume.is_undersampled_image:
        raise InputError(
            f"{volume.label} is already undersampled; lesions need a full scan or raw data"
        )
    if volume.has_2d_mask:
        raise InputError(f"{volume.label} has a 2-D mask; lesions need a full scan or whole lines")
    if len(lesions) > MAX_LESIONS:
        raise InputError(f"{len(lesions)} lesions are more than the limit of {MAX_LESIONS}")
    spacing, unit = pixel_spacing(volume), lesion_unit(volume)
    smallest, largest = max(spacing) / 4, min(np.multiply(volume.shape[1:], spacing)) / 2
    for lesion in lesions:
        if not isinstance(lesion, Lesion):
            raise InputError(f"a lesion is a Lesion(slice, row, column), not {lesion}")
        place = (lesion.slice, lesion.row, lesion.column)
        if not all(0 <= index < size for index, size in zip(place, volume.shape, strict=True)):
            raise InputError(f"a lesion at {place} lies outside the volume {volume.shape}")
        if not smallest <= lesion.diameter <= largest:
            raise InputError(
                f"a lesion in this scan must be {smallest:.3g} to {largest:.3g} {unit} wide, "
                f"not {lesion.diameter:g}"
            )
        if volume.image[place] <= 0:
            raise InputError(f"there is no signal at {place} for a lesion to change")


def _change(volume: Volume, lesions: tuple[Lesion, ...], index: int) -> NDArray[np.float32]:
    """Each pixel's change in signal, as a fraction."""
    change = np.zeros(volume.shape[1:], np.float32)
    for lesion in lesions:
        if lesion.slice == index:
            change += lesion.contrast * lesion.coverage(change.shape, pixel_spacing(volume))
    return change.clip(-1)


def _kspace(volume: Volume, lesions: tuple[Lesion, ...], index: int) -> NDArray[np.complex64]:
    return _changed_kspace(volume, _change(volume, lesions, index), index)


def _plane_kspace(volume: Volume, lesions: tuple[Lesion, ...], index: int) -> NDArray[np.complex64]:
    """Of a 3-D scan's plane, which cuts through row ``index`` of every slice."""
    assert volume.planes
    change = np.zeros(volume.planes.shape[1:], np.float32)
    for number in {lesion.slice for lesion in lesions}:
        change[number] = _change(volume, lesions, number)[index]
    return _changed_kspace(volume.planes, change, index)


def _changed_kspace(volume: Volume, change: NDArray, index: int) -> NDArray[np.complex64]:
    assert volume.raw
    kspace = volume.raw.read(index)
    if not change.any():
        return kspace
    added, completed = np.zeros_like(kspace), volume.completed.raw
    assert completed
    coils = center_crop(to_image(completed.read(index)), change.shape)
    # Blurred coil images give the maps and the tissue's phase, with less of the noise.
    maps = ndimage.gaussian_filter(coils, _MAP_BLUR, axes=(1, 2))
    maps /= np.maximum(root_sum_of_squares(maps), np.finfo(np.float32).tiny)
    center_crop(added, change.shape)[:] = maps * (change * root_sum_of_squares(coils))
    # What the scanner left empty stays empty, so the lesion is no sharper than the anatomy.
    recorded = np.outer(kspace.any(axis=(0, 2)), kspace.any(axis=(0, 1)))
    return kspace + (recorded & _recorded_lines(volume, index)) * to_kspace(added)


def _recorded_lines(volume: Volume, index: int) -> NDArray[np.bool_]:
    """Shaped to multiply a slice's k-space."""
    assert volume.raw
    lines = volume.raw.full_lines if volume.raw.mask is None else volume.raw.mask
    lines = np.broadcast_to(lines, (volume.shape[0], lines.shape[-1]))[index]
    return lines if volume.phase_axis == "last" else lines[:, None]


def _image(volume: Volume, lesions: tuple[Lesion, ...]) -> NDArray[np.float32]:
    image = volume.image.copy()
    for index in {lesion.slice for lesion in lesions}:
        if volume.raw:
            # As a difference, since a file's own image need not be exactly that of its k-space.
            lines = _recorded_lines(volume, index) if volume.is_accelerated_raw else True
            before, after = (
                root_sum_of_squares(center_crop(to_image(kspace * lines), image.shape[1:]))
                for kspace in (volume.raw.read(index), _kspace(volume, lesions, index))
            )
            image[index] = np.maximum(image[index] + (after - before), 0)
        else:
            image[index] *= 1 + _change(volume, lesions, index)
    return image
