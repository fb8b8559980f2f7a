"""Do the spread and the error bound say more about the true error than the result's edges do?"""

import numpy as np
import torch
from scipy import ndimage, stats

from napari_scndb.data.differences import away_from_skin
from napari_scndb.data.result import Result
from napari_scndb.data.volume import spread_indices
from napari_scndb.physics.smoothing import patch_rms

# The edge map gets the best of these blurs on each volume, which only flatters it.
_EDGE_BLURS = (0.7, 1.5, 3.0)
_MOST_SLICES, _MOST_PIXELS = 5, 20_000
_WORST_FRACTION = 0.02


def error_correlations(result: Result) -> dict[str, float]:
    """Spearman's rho with the absolute error, over the whole image and over the body.

    It is taken on a random sample of the pixels of a few evenly spread slices.
    """
    kept = spread_indices(result.volume.shape[0], _MOST_SLICES)
    maps = {"spread": result.spread, "bound": result.error_bound}
    guesses = {name: guess[kept] for name, guess in maps.items() if guess is not None}
    if not guesses or result.reference is None:
        return {}
    image = result.image[kept]
    error = np.abs(image - result.reference.image[kept])
    edges = [ndimage.gaussian_gradient_magnitude(image, blur, axes=(1, 2)) for blur in _EDGE_BLURS]
    regions = {"": np.ones(error.shape, bool), "_tissue": np.stack([result.body(i) for i in kept])}
    correlations: dict[str, float] = {}
    for suffix, region in regions.items():
        sample = np.random.default_rng(0).permutation(np.flatnonzero(region))[:_MOST_PIXELS]
        values = [plane.ravel()[sample] for plane in (error, *guesses.values(), *edges)]
        with np.errstate(invalid="ignore", divide="ignore"):
            rhos = np.corrcoef(stats.rankdata(values, axis=1))[0, 1:].tolist()
        correlations |= {
            f"rho_{name}{suffix}": rho for name, rho in zip(guesses, rhos, strict=False)
        }
        correlations[f"rho_edges{suffix}"] = max(rhos[len(guesses) :])
    return correlations


def bound_auc(result: Result) -> float | None:
    """The area under the ROC curve with which the bound finds the body's worst patches.

    It is the mean over a few evenly spread slices. A bound that knows nothing gets 0.5.
    """
    if result.error_bound is None or result.reference is None:
        return None
    areas = []
    for index in spread_indices(result.volume.shape[0], _MOST_SLICES):
        inside = away_from_skin(result.body(index))
        error = torch.from_numpy(result.image[index] - result.reference.image[index])
        order = np.argsort(-patch_rms(error).numpy()[inside])
        if n_worst := int(_WORST_FRACTION * len(order)):
            ranks = stats.rankdata(result.error_bound[index][inside][order])[:n_worst]
            areas.append((ranks.mean() - (n_worst + 1) / 2) / (len(order) - n_worst))
    return float(np.mean(areas)) if areas else None
