"""A quick, fixed check on the ``val`` split, through the pipeline that users run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.metrics import score
from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.card import ModelCard
from napari_scndb.methods.cascade.denoiser import DenoiserModel
from napari_scndb.methods.model import Model
from napari_scndb.physics.masks import PLANE_KINDS, Mask
from napari_scndb.physics.simulate import NOISY_COILS
from napari_scndb.pipeline.run import reconstruct
from scndb_training.data.corpus import Entry, thinned
from scndb_training.data.stored_images import CLINIC_NOISE, clinic_image

_MAX_RAW_VOLUMES, _MAX_VOLUMES, _MAX_STEPS = 8, 12, 20


def validate(
    model: Model, entries: list[Entry], device: str
) -> tuple[dict[str, float], NDArray | None]:
    """The body's mean PSNR gain in dB per guide on middle slices, and a picture of the last one.

    Real k-space comes first, and magnitude images fill the places that are left. The gain under
    2-D masks is apart from that of the guide ``raw``, as ``plane``.
    """
    raw = _spread([entry for entry in entries if entry.volume.raw], _MAX_RAW_VOLUMES)
    images = _spread([entry for entry in entries if not entry.volume.raw], _MAX_VOLUMES - len(raw))
    if isinstance(model, DenoiserModel):
        return _validate_denoiser(model, raw + images, device)
    gains: dict[str, list[float]] = {}
    picture = None
    steps = _MAX_STEPS if model.architecture.default_steps > _MAX_STEPS else None
    for seed, entry in enumerate(raw + images):
        volume = thinned(entry.volume, 1)
        for guide in model.guides:
            simulation = NOISY_COILS if guide == "raw" else "coils"
            settings: dict[str, Any] = {
                "guide": guide,
                "steps": steps,
                "simulation": simulation,
                "device": device,
            }
            for mask in _masks(model.card, guide, seed):
                result = reconstruct(volume, mask, model=model, **settings)
                if not (metrics := result.metrics):
                    continue
                after, before = metrics.reconstruction.tissue_psnr, metrics.zero_filled.tissue_psnr
                if after and before:
                    gains.setdefault("plane" if mask.is_plane else guide, []).append(after - before)
                    panes = np.hstack([volume.image[0], result.zero_filled[0], result.image[0]])
                    picture = np.clip(panes / volume.image.max(), 0, 1)
    return {guide: float(np.mean(values)) for guide, values in gains.items()}, picture


def _validate_denoiser(
    model: DenoiserModel, entries: list[Entry], device: str
) -> tuple[dict[str, float], NDArray | None]:
    """On GRAPPA's image at R2 with added noise, or the plain noisy one from a single coil."""
    gains, picture = [], None
    for seed, entry in enumerate(entries):
        volume = thinned(entry.volume, 1)
        truth, noisy = volume.image[0], clinic_image(volume, 2, CLINIC_NOISE, seed)
        (step,) = model.restore([Acquisition(noisy)], steps=1, sample=0, rngs=[], device=device)
        before, after = score(truth, noisy), score(truth, step.estimate[0])
        if before and after and before.tissue_psnr and after.tissue_psnr:
            gains.append(after.tissue_psnr - before.tissue_psnr)
            picture = np.clip(np.hstack([truth, noisy, step.estimate[0]]) / truth.max(), 0, 1)
    return ({"none": float(np.mean(gains))} if gains else {}), picture


def _masks(card: ModelCard, guide: str, seed: int) -> list[Mask]:
    rate = min(card.accelerations, key=lambda acceleration: abs(acceleration - 4))
    scanner = [Mask("regular", 3, seed=seed)] if "regular" in card.masks[1:] else []
    planes = [kind for kind in card.masks if kind in PLANE_KINDS and guide == "raw"][:2]
    plane = [Mask(planes[seed % len(planes)], seed=seed)] if planes else []
    return [*plane, *scanner, Mask(card.masks[0], rate, seed=seed)]


def _spread(entries: list[Entry], most: int) -> list[Entry]:
    return entries[:: max(-(-len(entries) // most), 1)]
