"""The nested self-consistent loss (Algorithm 1)."""

from functools import partial

import torch
from torch import Tensor

from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.methods.released.guides import Evidence
from napari_scndb.methods.scndb.baselines import PROCESSES
from napari_scndb.methods.scndb.nested import Network, outer_estimate, return_estimate
from napari_scndb.methods.scndb.network import NestedBridge
from scndb_training.data.batches import Batch
from scndb_training.recipes.recipe import BridgeRecipe


def nested_loss(
    networks: NestedBridge | GuidedBridge, batch: Batch, recipe: BridgeRecipe, progress: float
) -> dict[str, Tensor]:
    r"""Eq. 11 under ``"loss"``, beside each term that this step computed.

    .. math:: \|x_0 - \bar x\| + \|y_0 - \bar y\|
        + \lambda (\|x_0 - \bar{\bar x}\| + \|y_0 - \bar{\bar y}\|)

    ``progress`` runs from 0 to 1 over the training run and sets :math:`\lambda`.
    """
    x0, y0 = batch["target"], batch["zero_filled"]
    theta1, theta2 = _as_functions(networks, batch)
    generator = torch.Generator().manual_seed(batch["seed"])
    architecture = networks.architecture

    def draw_time() -> Tensor:
        t = torch.randint(1, architecture.n_times + 1, (len(x0),), generator=generator)
        at_end = torch.rand(len(x0), generator=generator) < recipe.end_time_share
        return torch.where(at_end, 1.0, t / architecture.n_times).to(x0.device)

    def norm(error: Tensor) -> Tensor:
        rms = (error.square().mean(dim=(1, 2, 3)) + 1e-10).sqrt().mean()
        return torch.lerp(error.abs().mean(), rms, recipe.l2_share)

    m1, m2 = draw_time(), draw_time()
    noise = architecture.noise_scale * torch.randn(x0.shape, generator=generator).to(x0.device)

    process = PROCESSES[architecture.process]
    state = process.state(x0, y0, m1, noise)
    x_bar = theta1(state, m1, y0)  # Eq. 7, also for the baselines' processes
    terms = {"restore": norm(process.target(x0, state, m1, noise) - x_bar)}
    loss = terms["restore"]
    if torch.rand((), generator=generator) < recipe.nested_share:
        y_bar = outer_estimate(theta2, y0, x0, m1, noise)
        terms["degrade"] = norm(y0 - y_bar)
        loss = loss + terms["degrade"]
        if weight := nested_weight(recipe, progress):
            y_back = return_estimate(theta2, y0, x_bar, m2, noise, recipe.nested_noise)
            x_back = return_estimate(theta1, x0, y_bar, m2, noise, recipe.nested_noise)
            terms["nested"] = norm(x0 - x_back) + norm(y0 - y_back)
            loss = loss + weight * terms["nested"]
    return {"loss": loss, **terms}


def nested_weight(recipe: BridgeRecipe, progress: float) -> float:
    """λ at this point of the run."""
    if recipe.nested_start == 0:
        return recipe.nested_weight
    if progress <= recipe.nested_start:
        return 0.0
    return recipe.nested_weight * (progress - recipe.nested_start) / (1 - recipe.nested_start)


def _as_functions(networks: NestedBridge | GuidedBridge, batch: Batch) -> tuple[Network, Network]:
    if isinstance(networks, NestedBridge):
        return networks.theta1, networks.theta2
    masks = batch["mask"].expand(len(batch["target"]), -1)
    evidence = Evidence(batch["guide"], masks, batch["coil_images"])
    return partial(networks.restore, evidence=evidence), partial(
        networks.degrade, evidence=evidence
    )
