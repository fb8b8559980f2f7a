"""The Lightning module: the loss, the optimiser and the averaged weights."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from lightning import LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from napari_scndb.errors import InputError
from scndb_training.data.batches import Batches
from scndb_training.data.noisy_batches import NoisyBatches
from scndb_training.fitting.cascade_loss import cascade_loss, denoiser_loss
from scndb_training.fitting.nested_loss import nested_loss
from scndb_training.fitting.optimizer import learning_rate_factor, make_optimizer
from scndb_training.recipes.recipe import BridgeRecipe, CascadeRecipe


class BridgeTraining(LightningModule):
    def __init__(self, networks: Any, batches: Batches | NoisyBatches, n_workers: int) -> None:
        super().__init__()
        self.networks = networks.train()
        self.averaged = deepcopy(networks).requires_grad_(False)
        self.batches, self.recipe, self.n_workers = batches, batches.recipe, n_workers
        self.cpu_seconds = 0.0
        """Processor time spent on steps, without loading and validation."""

    def progress(self, step: int) -> float:
        """From 0 to 1, by whichever of the recipe's limits is nearer."""
        budget = 60 * self.recipe.cpu_minutes
        return min(1.0, max(step / self.recipe.steps, self.cpu_seconds / budget if budget else 0))

    def training_step(self, batch: Any, index: int) -> Tensor:
        recipe = self.recipe
        if isinstance(recipe, CascadeRecipe):
            terms = cascade_loss(self.networks, batch, recipe)
        elif isinstance(recipe, BridgeRecipe):
            terms = nested_loss(self.networks, batch, recipe, self.progress(self.global_step))
        else:
            terms = denoiser_loss(self.networks, batch, recipe)
        if not terms["loss"].isfinite():
            raise InputError(f"training diverged at step {self.global_step}; lower learning_rate")
        self.log_dict({f"train/{name}": value for name, value in terms.items()}, batch_size=1)
        return terms["loss"]

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        # Early on the average follows closely, or it would keep the initial weights for long.
        decay = min(self.recipe.ema_decay, (1 + self.global_step) / (10 + self.global_step))
        super().optimizer_step(*args, **kwargs)
        averages, weights = list(self.averaged.parameters()), list(self.networks.parameters())
        get_ema_multi_avg_fn(decay)(averages, weights, None)

    def configure_optimizers(self) -> Any:
        recipe = self.recipe
        optimizer = make_optimizer(
            self.networks, recipe.learning_rate, recipe.weight_decay, recipe.optimizer == "muon"
        )
        schedule = LambdaLR(
            optimizer, lambda step: learning_rate_factor(self.recipe, step, self.progress(step))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def train_dataloader(self) -> DataLoader[Any]:
        order = _RemainingBatches(self)
        return DataLoader(self.batches, batch_size=None, sampler=order, num_workers=self.n_workers)


class _RemainingBatches:
    """This process's batch numbers from the current step on. With no length, no epoch ends."""

    def __init__(self, module: BridgeTraining) -> None:
        self.module = module

    def __iter__(self) -> Iterator[int]:
        trainer, steps = self.module.trainer, self.module.recipe.steps
        world = trainer.world_size
        return iter(range(trainer.global_step * world + trainer.global_rank, steps * world, world))
