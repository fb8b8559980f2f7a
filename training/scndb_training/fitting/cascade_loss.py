"""The cascades' loss. Each step trains on the estimate of the one before."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.coil_state import CoilState
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.physics.coils.power import coil_power
from scndb_training.data.batches import Batch
from scndb_training.recipes.recipe import CascadeRecipe

_COVERAGE = 0.9
_AIR_WEIGHT, _COIL_WEIGHT, _BOUND_WEIGHT = 0.25, 0.3, 0.3
# Errors below this, 54 dB under bright tissue, are not worth chasing.
_SMALLEST_ERROR = 2e-3


def cascade_loss(
    networks: CascadeNetworks, batch: Batch, recipe: CascadeRecipe
) -> dict[str, Tensor]:
    """The mean over the steps, under ``"loss"``, beside the last step's terms.

    Each example counts by the logarithm of its error, so that easy scans still matter.
    """
    target, guide = batch["target"], batch["guide"]
    rng = np.random.default_rng(batch["seed"])
    lines, full_lines = (batch[name].cpu().numpy() for name in ("mask", "full_lines"))
    measurement = MeasuredBatch(
        batch["zero_filled"],
        None if guide == "none" else lines,
        full_lines,
        batch["coil_images"] if guide == "raw" else None,
    )
    is_body = functional.avg_pool2d(target, 7, 1, 3, count_include_pad=False) > 0.13
    weight = torch.where(is_body, 1, _AIR_WEIGHT)
    weight = weight / _mean(weight)[:, None, None, None]

    def draw_noise() -> Tensor:
        return torch.from_numpy(rng.standard_normal(target.shape, np.float32)).to(target.device)

    def log_size(size: Tensor) -> Tensor:
        return (size + _SMALLEST_ERROR).log().mean()

    def rms(power: Tensor) -> Tensor:
        return (_mean(weight * power) + 1e-10).sqrt()

    losses = []
    for step in networks.sample(measurement, int(rng.choice(recipe.walk_steps)), draw_noise):
        prediction = step.prediction
        error = prediction.image - target
        size = torch.lerp(_mean(weight * error.abs()), rms(error.square()), recipe.l2_share)
        terms = {"restore": log_size(size)}
        # The pinball loss, on logarithms: its minimum is the quantile at any scale.
        excess = ((step.estimate - target).abs() + 1e-5).log() - prediction.log_bound
        terms["bound"] = (
            weight * torch.maximum(_COVERAGE * excess, (_COVERAGE - 1) * excess)
        ).mean()
        loss = terms["restore"] + _BOUND_WEIGHT * terms["bound"]
        if isinstance(prediction.memory, CoilState):
            terms["coils"] = log_size(
                rms(coil_power(prediction.memory.coils - batch["target_coils"]))
            )
            loss = loss + _COIL_WEIGHT * terms["coils"]
        losses.append(loss)
    return {"loss": torch.stack(losses).mean(), **terms}


def _mean(images: Tensor) -> Tensor:
    return images.mean(dim=(1, 2, 3))
