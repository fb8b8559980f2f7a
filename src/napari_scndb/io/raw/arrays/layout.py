"""What a bare array's axes are and whether it is k-space: as told, or as its values show."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import spread_indices
from napari_scndb.errors import InputError
from napari_scndb.io.formats import UnclearArray
from napari_scndb.io.raw.arrays.appearance import coils_or_slices, domain_of, partition_contrast
from napari_scndb.io.raw.arrays.stored_array import SMALLEST_SIDE, Array, could_be_scan
from napari_scndb.io.raw.center import contrast
from napari_scndb.io.raw.kspace import check_kspace_size
from napari_scndb.io.raw.line_order import require_cartesian
from napari_scndb.io.raw.samples import skips_both_ways
from napari_scndb.physics.fourier import to_kspace

AXES = ("slice", "coil", "row", "column", "partition", "volume", "complex")
DOMAINS = ("kspace", "image")
PARTITION_CONTRAST = 3
_SAMPLED = 16
_SPATIAL = ("partition", "row", "column")


@dataclass(frozen=True, eq=False)
class Layout:
    """An array with a name for each axis. One of length 1 may have the name ``volume``."""

    array: Array
    names: tuple[str, ...]
    domain: str

    def axes(self, *names: str) -> list[int]:
        return [axis for name in names for axis, own in enumerate(self.names) if own == name]

    def size(self, name: str) -> int:
        return int(np.prod([self.array.shape[axis] for axis in self.axes(name)]))


def parse_axes(text: str, array: Array) -> list[str]:
    """A name for every axis. Those of length 1, and a real and imaginary pair, may be left out."""
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in AXES]:
        raise InputError(f"unknown axis '{unknown[0]}'; choose from {', '.join(AXES)}")
    once = [name.replace("partition", "slice") for name in names if name != "volume"]
    if len(set(once)) < len(once) or not {"row", "column"} <= set(once):
        raise InputError(
            f"the axes '{text}' need one row and one column, and at most one coil and one slice "
            "or partition"
        )
    shape = array.shape
    left_out = [{}, {axis: "volume" for axis, size in enumerate(shape) if size == 1}]
    if len(names) < len(shape) and "complex" not in names and (pair := pair_axis(array)) >= 0:
        left_out += [{**others, pair: "complex"} for others in left_out]
    for others in left_out:
        if len(names) + len(others) == len(shape):
            given = iter(names)
            return [others.get(axis) or next(given) for axis in range(len(shape))]
    raise InputError(f"{array.path}: '{text}' names {len(names)} axes, but the array is {shape}")


def layout_of(array: Array, names: list[str] | None, domain: str | None) -> Layout:
    """Infers what is None, or raises :class:`UnclearArray`."""
    if domain not in (None, *DOMAINS):
        raise InputError(f"unknown domain '{domain}'; choose {' or '.join(DOMAINS)}")
    pair = (
        pair_axis(array) if names is None else names.index("complex") if "complex" in names else -1
    )
    if pair >= 0:
        if array.shape[pair] != 2 or array.is_complex():
            raise InputError(f"{array.path}: the axis 'complex' must hold two real parts")
        array = array.paired(pair)
    plane = (names.index("row"), names.index("column")) if names else _plane(array)
    planes = sample_planes(array, plane)
    if domain != "image" and array.is_complex():
        # Spokes are as concentrated as their Fourier transform, and would pass for an image.
        require_cartesian(array.path, planes, may_be_image=domain is None)
    domain = domain or domain_of(planes)
    if not array.is_complex():
        if domain == "kspace":
            raise InputError(f"{array.path}: k-space must be complex, and this array is real")
        domain = "image"
    if domain is None:
        raise UnclearArray(
            array.path,
            "cannot tell whether the array is k-space or an image; give its domain "
            "(--domain kspace or --domain image)",
        )
    if names is None:
        names = _names(array, plane, domain)
        if "partition" in names and _has_2d_mask(planes):
            names = _with_readout_in_slice(names)
        if pair >= 0:
            names[pair] = "complex"
    return Layout(array, tuple(names), domain)


def _has_2d_mask(planes: NDArray) -> bool:
    return skips_both_ways(np.square(np.abs(planes)).sum(axis=0))


def _with_readout_in_slice(names: list[str]) -> list[str]:
    """For a 3-D scan whose rows and columns have the mask, so that ``partition`` is the readout.

    Slices contain the readout. If it comes first the order is MATLAB's, and else NumPy's.
    """
    spatial = [axis for axis, name in enumerate(names) if name in _SPATIAL]
    order = ("row", "column", "partition") if names[spatial[0]] == "partition" else _SPATIAL
    renamed = dict(zip(spatial, order, strict=True))
    return [renamed.get(axis, name) for axis, name in enumerate(names)]


def likely_axes(array: Array) -> str:
    """The inferred axes or, where they are unclear, a first guess."""
    try:
        return spelled(array.shape, layout_of(array, None, None).names)
    except InputError as error:
        guess = error.guess if isinstance(error, UnclearArray) else ""
        return guess or spelled(array.shape, _guess(array.shape, _pairs(array)[0], {}))


def pair_axis(array: Array) -> int:
    """The axis that holds real and imaginary parts, or -1. Unlike two images, they have signs."""
    shape = array.shape
    twos = [axis for axis, size in enumerate(shape) if size == 2]
    if not twos or not could_be_scan(shape) or array.is_complex():
        return -1
    values = sample_planes(array, _pairs(array)[0]).real
    if (values < 0).sum() <= 0.05 * np.count_nonzero(values):
        return -1
    if len(twos) > 1 and shape[-1] != 2:
        guess = _guess(shape, _pairs(array)[0], {twos[0]: "complex"})
        raise _unclear_axes(array, "which axis holds the real and imaginary parts", guess)
    return twos[-1]


def _pairs(array: Array) -> list[tuple[int, int]]:
    """The axes that could be rows and columns, the largest first."""
    shape = array.shape
    long = [axis for axis, size in enumerate(shape) if size >= SMALLEST_SIDE]
    pairs = sorted(combinations(long, 2), key=lambda pair: -shape[pair[0]] * shape[pair[1]])
    return pairs or [(len(shape) - 2, len(shape) - 1)]


def sample_planes(array: Array, plane: tuple[int, int]) -> NDArray:
    """The middle plane, and a few more along each other axis, since any one may be empty."""
    check_kspace_size(array.path, (1, 1, *(array.shape[axis] for axis in plane)))
    places = [
        {axis: index}
        for axis, size in enumerate(array.shape)
        if axis not in plane and size > 1
        for index in spread_indices(size, 2)
    ]
    planes = np.stack([array.part(plane, at) for at in [{}, *places]])
    return np.nan_to_num(planes.astype(np.complex128), posinf=0, neginf=0)


def kspace_planes(array: Array) -> list[tuple[int, int]]:
    """The pairs of axes along which the values peak as k-space does, the largest first."""
    contrasts = {}
    for pair in _pairs(array):
        planes = sample_planes(array, pair)
        if domain_of(planes) == "kspace":
            power = np.square(np.abs(planes)).sum(axis=0)
            contrasts[pair] = min(contrast(power.sum(axis)) for axis in (0, 1))
    least = max(20, max(contrasts.values(), default=0) / 10)
    return [pair for pair, value in contrasts.items() if value >= least]


def _plane(array: Array) -> tuple[int, int]:
    shape, pairs = array.shape, _pairs(array)
    if len(pairs) == 1:
        return pairs[0]
    peaked = kspace_planes(array) if array.is_complex() else []
    masked = [pair for pair in peaked if _has_2d_mask(sample_planes(array, pair))]
    if len(masked or peaked) == 1:
        return (masked or peaked)[0]
    pairs = peaked or pairs
    first, second = (shape[one] * shape[other] for one, other in pairs[:2])
    squares = [pair for pair in pairs if shape[pair[0]] == shape[pair[1]]]
    if first >= 2 * second or (first > second and squares == pairs[:1]):
        return pairs[0]
    raise _unclear_axes(array, "which axes are rows and columns", _guess(shape, pairs[0], {}))


def _names(array: Array, plane: tuple[int, int], domain: str) -> list[str]:
    shape = array.shape
    others = [axis for axis, size in enumerate(shape) if size > 1 and axis not in plane]
    if not array.is_complex() and len(others) == 1:
        return _guess(shape, plane, {})
    judged = {axis: _judge(array, plane, axis, domain) for axis in others[:2]}
    known = {axis: name for axis, name in judged.items() if name}
    kinds = [name.replace("partition", "slice") for name in known.values()]
    # Beside coils, an axis of slices and one of echoes or frames give the same images.
    is_clear = len(set(kinds)) == len(kinds) and (
        len(known) == len(others) or (len(others) == 2 and kinds == ["coil"])
    )
    if not is_clear:
        sizes = " and ".join(str(shape[axis]) for axis in others)
        guess = _guess(shape, plane, known if len(set(kinds)) == len(kinds) else {})
        raise _unclear_axes(array, f"whether {sizes} counts slices or coils", guess)
    return _guess(shape, plane, known)


def _judge(array: Array, plane: tuple[int, int], axis: int, domain: str) -> str | None:
    picks = spread_indices(array.shape[axis], _SAMPLED)
    planes = np.stack([array.part(plane, {axis: index}) for index in picks])
    if domain == "image":
        return coils_or_slices(to_kspace(planes))
    name = coils_or_slices(planes)
    if name == "coil" or (peak := axis_contrast(array, plane, axis)) < PARTITION_CONTRAST:
        return name
    if peak > 10 and array.shape[axis] >= SMALLEST_SIDE:
        return "partition"
    guess = _guess(array.shape, plane, {axis: "partition"})
    raise _unclear_axes(array, f"whether {array.shape[axis]} counts a 3-D scan's partitions", guess)


def axis_contrast(array: Array, plane: tuple[int, int], axis: int) -> float:
    """How much the planes along ``axis`` peak in the middle, as the partitions of a 3-D scan do."""
    planes = (array.part(plane, {axis: index}) for index in range(array.shape[axis]))
    return partition_contrast(np.array([np.linalg.norm(p.astype(complex)) ** 2 for p in planes]))


def _guess(shape: tuple[int, ...], plane: tuple[int, int], known: dict[int, str]) -> list[str]:
    """The axes that are not known become slices, coils and volumes, in this order."""
    known = {**known, plane[0]: "row", plane[1]: "column"}
    taken = [name.replace("partition", "slice") for name in known.values()]
    free = iter(name for name in ("slice", "coil") if name not in taken)
    return [
        known.get(axis) or (next(free, "volume") if size > 1 else "volume")
        for axis, size in enumerate(shape)
    ]


def spelled(shape: tuple[int, ...], names: list[str] | tuple[str, ...]) -> str:
    """The names as a user would give them."""
    return ",".join(name for name, size in zip(names, shape, strict=True) if size > 1)


def _unclear_axes(array: Array, what: str, guess: list[str]) -> UnclearArray:
    example = spelled(array.shape, guess)
    sizes = tuple(size for size in array.shape if size > 1)
    return UnclearArray(
        array.path,
        f"cannot tell {what} in the array {sizes}; give its axes, such as --axes {example}",
        example,
    )
