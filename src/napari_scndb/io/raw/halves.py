"""Images that are off by half their width, and so lie in two halves at the edges."""

import numpy as np
from numpy.typing import NDArray

_SEAM = np.arange(-2, 2)


def _edge_and_middle(profile: NDArray) -> tuple[float, float]:
    """The power at the ends of an axis and at its middle, as fractions of the largest."""
    profile = profile / (profile.max() + np.finfo(float).tiny) + 1e-3
    seam = _SEAM if len(profile) >= 16 else _SEAM[1:3]
    edge, middle = (np.take(profile, seam + at, mode="wrap") for at in (0, len(profile) // 2))
    return float(edge.mean()), float(middle.mean())


def unshifted_axes(image: NDArray, in_corner: list[bool], may_be_split: bool) -> list[bool]:
    """The axes along which the image is off by half its width, for want of an ``ifftshift``.

    The air around the body shows it. K-space with its centre in the corner comes from a plain
    ``fft2`` unless the image says otherwise; for centred k-space both axes must say so plainly.
    """
    power = np.square(image, dtype=np.float64)
    ratios = [np.divide(*_edge_and_middle(power.sum(axis))) for axis in (1, 0)]
    if any(in_corner):
        return in_corner if np.prod(ratios, where=in_corner) > 0.5 else [False, False]
    return [bool(may_be_split and min(ratios) > 3)] * 2


def is_split(power: NDArray) -> bool:
    """From ``[coil, place]`` along one axis of an image: whether the edge cuts through the body.

    Two legs that fold over at the edges have air in the middle too. But there the coils change
    more across the edge than across the middle.
    """
    profile = power.sum(axis=0)
    edge, middle = _edge_and_middle(profile)
    if edge < 0.15 or edge < 4 * middle:
        return False
    half = len(profile) // 2
    (outer, inner), (other_outer, other_inner) = map(
        _coil_weights, (power[:, :half], power[:, : half - 1 : -1])
    )
    return bool(outer @ other_outer > inner @ other_inner - 0.01)


def _coil_weights(power: NDArray) -> list[NDArray]:
    """Unit vectors over the coils, for the second and third quarter of this power."""
    total = np.cumsum(power.sum(axis=0))
    first, median, last = np.searchsorted(total, total[-1] * np.array([0.25, 0.5, 0.75]))
    parts = power[:, first : median + 1].sum(axis=1), power[:, median : last + 1].sum(axis=1)
    return [np.sqrt(part / (part.sum() or 1)) for part in parts]


def alternating_signs(size: int) -> NDArray[np.float32]:
    """The factor on an axis of centred k-space that moves the image by half its width."""
    return np.where((np.arange(size) - size // 2) % 2, -1, 1).astype(np.float32)


def split_note(name: str) -> str:
    return (
        f"the body lay in two halves at the edges, as when every other {name} of k-space is "
        "negated; the image is moved by half its width, so check its sides"
    )
