"""The part of a slice where a lesion would matter: the tissue beneath the skin, fat and skull."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.physics.lesion import Spacing

# As fractions of the depth of the body's deepest point, which in a head is about 75 mm.
_SKIN, _THINNEST, _CORE = 0.17, 0.04, 0.5
_DARKEST = 0.5


def organ_of(plane: NDArray, body: NDArray[np.bool_], spacing: Spacing) -> NDArray[np.bool_]:
    """Within ``body``: thick tissue that reaches its inner half, less its outer sixth.

    A dark skull parts the brain from the scalp, and the outer sixth covers skin that nothing parts.
    Gaps darker than half the median, such as air and cortical bone, are left out.
    """
    if not body.any():
        return body
    depth, smooth = depth_in(body, spacing), ndimage.gaussian_filter(plane, 1)
    deepest = depth.max()
    inner = depth > _SKIN * deepest
    tissue = body & (smooth > _DARKEST * np.median(smooth[inner]))
    pieces, _ = ndimage.label(depth_in(tissue, spacing) > _THINNEST * deepest)
    kept = np.isin(pieces, pieces[depth > _CORE * deepest]) & (pieces > 0)
    if not kept.any():
        return kept
    regrown = ndimage.distance_transform_edt(~kept, spacing) <= _THINNEST * deepest
    return regrown & tissue & inner


def depth_in(region: NDArray[np.bool_], spacing: Spacing) -> NDArray[np.float64]:
    """Each pixel's distance from the outside, which includes all beyond the image's edge."""
    return ndimage.distance_transform_edt(np.pad(region, 1), spacing)[1:-1, 1:-1]
