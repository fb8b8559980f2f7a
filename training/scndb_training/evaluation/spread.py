"""Does the spread map say more about the true error than the result's own edges do?"""

import numpy as np
from scipy import ndimage, stats

from napari_scndb.data.result import Result

# The edge map gets the best of these blurs on each volume, which only flatters it.
_EDGE_BLURS = (0.7, 1.5, 3.0)


def spread_correlations(result: Result) -> dict[str, float]:
    """Spearman's rho with the absolute error, over all pixels and over tissue alone."""
    if result.spread is None or result.reference is None:
        return {}
    reference = result.reference.image
    error = np.abs(result.image - reference)
    edges = [
        ndimage.gaussian_gradient_magnitude(result.image, blur, axes=(1, 2)) for blur in _EDGE_BLURS
    ]
    regions = {
        "": np.ones(error.shape, bool),
        "_tissue": reference > 0.1 * np.percentile(reference, 99),
    }
    correlations: dict[str, float] = {}
    for suffix, region in regions.items():
        spread, *rivals = (
            float(stats.spearmanr(guess[region], error[region]).statistic)
            for guess in (result.spread, *edges)
        )
        correlations |= {f"rho_spread{suffix}": spread, f"rho_edges{suffix}": max(rivals)}
    return correlations
