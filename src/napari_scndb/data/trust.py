"""Judges from a result's error bound, with no reference, whether most of it can be believed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.metrics import body_of, body_threshold

# Of typical tissue, at an acceleration of one. On val, results beyond it lose over 5% of the body.
TRUSTED_FRACTION = 0.36
BEYOND_TRUST = (
    "most of the body is beyond trust: its error bound is so large that structures may be "
    "missing or invented"
)


@dataclass(frozen=True)
class SliceTrust:
    """The signal in a slice's body, and the fraction of that body which is beyond trust."""

    signal: float
    untrusted_fraction: float


def slice_trust(image: NDArray, bound: NDArray, acceleration: float) -> SliceTrust:
    """At low rates the bound is mostly noise. At high rates the same error is whole structures."""
    body = body_of(image, body_threshold(image))
    if not body.any():
        return SliceTrust(0.0, 0.0)
    tissue = float(np.median(image[body]))
    trusted = TRUSTED_FRACTION * tissue / acceleration**0.5
    return SliceTrust(tissue * int(body.sum()), float(np.mean(bound[body] > trusted)))


def is_beyond_trust(slices: Iterable[SliceTrust]) -> bool:
    """Slices count by their signal, so that those of air and noise decide nothing."""
    return sum(item.signal * (item.untrusted_fraction - 0.5) for item in slices) > 0
