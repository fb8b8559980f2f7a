"""A quick, fixed check on the ``val`` split, through the pipeline that users run."""

import numpy as np
from numpy.typing import NDArray

from napari_scndb.methods.model import Model
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.run import reconstruct
from scndb_training.data.corpus import Entry, thinned
from scndb_training.data.simulated_raw import with_simulated_kspace

_MAX_VOLUMES, _MAX_STEPS = 12, 20


def validate(
    model: Model, entries: list[Entry], device: str
) -> tuple[dict[str, float], NDArray | None]:
    """Mean PSNR gain in dB per guide on middle slices, and a picture of the last one."""
    card = model.card
    rate = min(card.accelerations, key=lambda acceleration: abs(acceleration - 4))
    steps = min(model.default_steps, _MAX_STEPS)
    gains: dict[str, list[float]] = {}
    picture = None
    for seed, entry in enumerate(entries[:: -(-len(entries) // _MAX_VOLUMES)]):
        volume = thinned(entry.volume, 1)
        for guide in card.guides:
            source = with_simulated_kspace(volume, seed) if guide == "raw" else volume
            mask = Mask(card.masks[0], rate, seed=seed)
            result = reconstruct(source, mask, model=model, guide=guide, steps=steps, device=device)
            metrics = result.metrics
            if metrics and metrics.reconstruction.psnr and metrics.zero_filled.psnr:
                gain = metrics.reconstruction.psnr - metrics.zero_filled.psnr
                gains.setdefault(guide, []).append(gain)
                panes = np.hstack([volume.image[0], result.zero_filled[0], result.image[0]])
                picture = np.clip(panes / volume.image.max(), 0, 1)
    return {guide: float(np.mean(values)) for guide, values in gains.items()}, picture
