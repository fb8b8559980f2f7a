"""The cascades' loss. Each step trains on the estimate of the one before."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.coil_state import CoilState
from napari_scndb.methods.cascade.denoiser import Denoiser
from napari_scndb.methods.cascade.networks import LAST_REMEMBERED_STEP, CascadeNetworks
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.smoothing import patch_rms
from napari_scndb.physics.tensors import on_device
from scndb_training.data.batches import Batch
from scndb_training.data.noisy_batches import NoisyBatch
from scndb_training.fitting.structure_errors import StructureErrors
from scndb_training.recipes.recipe import CascadeRecipe, Recipe

_COVERAGE = 0.9
_AIR_WEIGHT, _COIL_WEIGHT, _BOUND_WEIGHT = 0.25, 0.3, 0.3
# Errors below this, 54 dB under bright tissue, are not worth chasing.
_SMALLEST_ERROR = 2e-3


def cascade_loss(
    networks: CascadeNetworks, batch: Batch, recipe: CascadeRecipe
) -> dict[str, Tensor]:
    """The mean over the steps, under ``"loss"``, beside the last step's terms."""
    target, guide = batch["target"], batch["guide"]
    rng = np.random.default_rng(batch["seed"])
    lines, full_lines = (batch[name].cpu().numpy() for name in ("mask", "full_lines"))
    measurement = MeasuredBatch(
        batch["zero_filled"],
        None if guide == "none" else lines,
        full_lines,
        batch["coil_images"] if guide == "raw" else None,
    )
    errors = WeightedErrors(target, recipe.l2_share)
    structure_weight = recipe.invented_weight + recipe.lost_weight
    structures = StructureErrors(target, errors.is_body) if structure_weight else None

    def draw_noise() -> Tensor:
        return on_device(rng.standard_normal(target.shape, np.float32), target.device)

    losses = []
    steps = networks.sample(measurement, int(rng.choice(recipe.walk_steps)), draw_noise)
    for step in islice(steps, LAST_REMEMBERED_STEP):
        prediction = step.prediction
        terms = {
            "restore": errors.of_image(prediction.image),
            "bound": errors.of_bound(step.estimate, prediction.log_bound),
        }
        if networks.locator_for(measurement):
            shape = errors.of_bound_shape(step.estimate, prediction.log_bound)
            terms["bound"] = terms["bound"] + shape
        loss = terms["restore"] + _BOUND_WEIGHT * terms["bound"]
        if structures:
            invented, lost = structures.powers(prediction.image)
            power = torch.lerp(lost, invented, recipe.invented_weight / structure_weight)
            terms["structures"] = _log_size((power + 1e-10).sqrt())
            loss = loss + structure_weight * terms["structures"]
        if isinstance(prediction.memory, CoilState):
            terms["coils"] = errors.of_coils(prediction.memory.coils - batch["target_coils"])
            loss = loss + _COIL_WEIGHT * terms["coils"]
        losses.append(loss)
    return {"loss": torch.stack(losses).mean(), **terms}


def denoiser_loss(network: Denoiser, batch: NoisyBatch, recipe: Recipe) -> dict[str, Tensor]:
    errors = WeightedErrors(batch["target"], recipe.l2_share)
    clean, log_bound = network(batch["stored"])
    restore, bound = errors.of_image(clean), errors.of_bound(clean.detach(), log_bound)
    bound = bound + errors.of_bound_shape(clean.detach(), log_bound)
    return {"loss": restore + _BOUND_WEIGHT * bound, "restore": restore, "bound": bound}


class WeightedErrors:
    """The body counts more than the air, and each example by the logarithm of its error, so that
    easy scans still matter."""

    def __init__(self, target: Tensor, rms_fraction: float) -> None:
        self.target, self.rms_fraction = target, rms_fraction
        self.is_body = functional.avg_pool2d(target, 7, 1, 3, count_include_pad=False) > 0.13
        weight = torch.where(self.is_body, 1, _AIR_WEIGHT)
        self.weight = weight / _mean(weight)[:, None, None, None]

    def of_image(self, image: Tensor) -> Tensor:
        error = image - self.target
        absolute = _mean(self.weight * error.abs())
        return _log_size(torch.lerp(absolute, self._rms(error.square()), self.rms_fraction))

    def of_coils(self, error: Tensor) -> Tensor:
        return _log_size(self._rms(coil_power(error)))

    def of_bound(self, image: Tensor, log_bound: Tensor) -> Tensor:
        """The pinball loss, on logarithms: its minimum is the quantile at any scale."""
        excess = ((image - self.target).abs() + 1e-5).log() - log_bound
        return (self.weight * torch.maximum(_COVERAGE * excess, (_COVERAGE - 1) * excess)).mean()

    def of_bound_shape(self, image: Tensor, log_bound: Tensor) -> Tensor:
        """Zero where the bound is any multiple of the patches' errors, and else above.

        Pixel by pixel the error is mostly noise, which hides where a structure is wrong.
        """
        excess = (patch_rms(image - self.target) + _SMALLEST_ERROR / 10).log() - log_bound
        return (_mean(self.weight * excess.exp()).log() - _mean(self.weight * excess)).mean()

    def _rms(self, power: Tensor) -> Tensor:
        return (_mean(self.weight * power) + 1e-10).sqrt()


def _log_size(size: Tensor) -> Tensor:
    return (size + _SMALLEST_ERROR).log().mean()


def _mean(images: Tensor) -> Tensor:
    return images.mean(dim=(1, 2, 3))
