"""Do the spread and the error bound say more about the true error than the result's edges do?"""

import numpy as np
from scipy import ndimage, stats

from napari_scndb.data.result import Result
from napari_scndb.data.volume import spread_indices

# The edge map gets the best of these blurs on each volume, which only flatters it.
_EDGE_BLURS = (0.7, 1.5, 3.0)
_MOST_SLICES, _MOST_PIXELS = 5, 20_000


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
