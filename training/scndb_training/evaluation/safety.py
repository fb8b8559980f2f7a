"""Two checks for harm: do small lesions survive, and is a clean image left alone?"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.cli.terminal import progress
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.methods.model import Model
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.run import reconstruct
from scndb_training.evaluation.summary import markdown_table

DIAMETERS = (2, 4, 6, 8)
CONTRASTS = {"bright": 0.5, "dark": -0.5}
_CLEARANCE = 12


def place_lesions(image: NDArray, rng: np.random.Generator) -> Iterator[tuple[str, int, NDArray]]:
    """Discs in tissue, in separate rows so that none aliases onto another."""
    free = ndimage.minimum_filter(image, _CLEARANCE, mode="constant") > 0.15 * np.percentile(
        image, 99
    )
    rows, columns = np.indices(image.shape)
    for kind, diameter in product(CONTRASTS, DIAMETERS):
        if not free.any():
            return
        row, column = rng.choice(np.argwhere(free))
        free[max(row - _CLEARANCE, 0) : row + _CLEARANCE] = False
        yield kind, diameter, np.hypot(rows - row - 0.5, columns - column - 0.5) <= diameter / 2


def lesion_table(model: Model, volumes: list[Volume], rates: list[float], device: str) -> str:
    """The share of each lesion's contrast that is left, as zero-filled → SC-NDB.

    Each slice is reconstructed with and without its lesions, and the difference is averaged over
    each disc. The least share in brackets is the worst single lesion's.
    """
    kept: dict[tuple[float, str, int], list[list[float]]] = defaultdict(list)
    with progress("lesions", len(volumes) * len(rates)) as advance:
        for rate, (seed, volume) in product(rates, enumerate(volumes)):
            clean = volume.image[0]
            lesions = list(place_lesions(clean, np.random.default_rng(seed)))
            sick = clean * (1 + sum(CONTRASTS[kind] * disc for kind, _, disc in lesions))
            mask = Mask(acceleration=rate, seed=seed)
            pair = reconstruct(
                Volume.from_array(np.stack([clean, sick])), mask, model=model, device=device
            )
            for kind, diameter, disc in lesions:
                changes = [
                    (after - before)[disc].sum() for before, after in (pair.zero_filled, pair.image)
                ]
                kept[rate, kind, diameter].append(changes / (sick - clean)[disc].sum())
            advance()
    if not kept:
        raise InputError("no slice has room for a lesion")

    def cell(shares: list[list[float]]) -> str:
        if not shares:
            return "–"
        before, after = np.transpose(shares)
        return f"{before.mean():.0%} → {after.mean():.0%} ({after.min():.0%})"

    rows = [
        [f"{rate:g}×", kind, *(cell(kept[rate, kind, size]) for size in DIAMETERS)]
        for rate, kind in product(rates, CONTRASTS)
    ]
    return markdown_table(["rate", "lesion", *(f"{size} pixels" for size in DIAMETERS)], rows)


def intact_psnr(model: Model, volumes: list[Volume], device: str) -> list[float]:
    """The PSNR of fully sampled volumes that are wrongly marked as undersampled."""
    results = (
        reconstruct(v.as_undersampled(), model=model, reference=v, device=device) for v in volumes
    )
    return [result.metrics.reconstruction.psnr or np.inf for result in results if result.metrics]
