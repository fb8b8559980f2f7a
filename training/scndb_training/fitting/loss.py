"""The nested self-consistent loss (Algorithm 1)."""

import torch
from torch import Tensor

from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.methods.released.guides import Evidence
from napari_scndb.methods.scndb.baselines import PROCESSES
from napari_scndb.methods.scndb.bridge import bridge_state
from scndb_training.data.batches import Batch
from scndb_training.recipes.recipe import Recipe


def nested_loss(
    networks: GuidedBridge, batch: Batch, recipe: Recipe, progress: float
) -> dict[str, Tensor]:
    r"""Eq. 11 under ``"loss"``, beside each term that this step computed.

    .. math:: \|x_0 - \bar x\| + \|y_0 - \bar y\|
        + \lambda (\|x_0 - \bar{\bar x}\| + \|y_0 - \bar{\bar y}\|)

    ``progress`` runs from 0 to 1 over the training run and sets :math:`\lambda`.
    """
    x0, y0 = batch["target"], batch["zero_filled"]
    evidence = Evidence(batch["guide"], batch["mask"].expand(len(x0), -1), batch["coil_images"])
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
    x_bar = networks.restore(state, m1, y0, evidence)
    terms = {"restore": norm(process.target(x0, state, m1, noise) - x_bar)}
    loss = terms["restore"]
    if torch.rand((), generator=generator) < recipe.nested_share:
        y_bar = networks.degrade(bridge_state(y0, x0, m1, noise), m1, x0, evidence)
        terms["degrade"] = norm(y0 - y_bar)
        loss = loss + terms["degrade"]
        if weight := nested_weight(recipe, progress):
            noise = recipe.nested_noise * noise
            y_back = networks.degrade(bridge_state(y0, x_bar, m2, noise), m2, x_bar, evidence)
            x_back = networks.restore(bridge_state(x0, y_bar, m2, noise), m2, y_bar, evidence)
            terms["nested"] = norm(x0 - x_back) + norm(y0 - y_back)
            loss = loss + weight * terms["nested"]
    return {"loss": loss, **terms}


def nested_weight(recipe: Recipe, progress: float) -> float:
    """λ at this point of the run."""
    if recipe.nested_start == 0:
        return recipe.nested_weight
    if progress <= recipe.nested_start:
        return 0.0
    return recipe.nested_weight * (progress - recipe.nested_start) / (1 - recipe.nested_start)
