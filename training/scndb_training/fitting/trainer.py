"""Lightning's trainer on this hardware, and the ways in which it can end."""

import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from napari_scndb.cli.terminal import tell
from napari_scndb.errors import InputError
from napari_scndb.methods.allocator import keep_freed_memory
from napari_scndb.methods.devices import pick_device
from scndb_training.fitting.module import BridgeTraining
from scndb_training.recipes.recipe import BridgeRecipe, Recipe


@dataclass(frozen=True)
class Hardware:
    device: str = "auto"
    n_devices: int = 1
    """On each node."""
    n_nodes: int = 1
    n_workers: int = 0

    @property
    def n_processes(self) -> int:
        return self.n_devices * self.n_nodes

    def check(self, recipe: Recipe) -> None:
        pick_device(self.device)
        if recipe.cpu_minutes and (self.n_workers or self.n_processes > 1):
            raise InputError(
                "cpu_minutes counts one process, so it takes no workers, devices or nodes"
            )
        n_tasks = _slurm_tasks()
        if n_tasks and self.n_processes not in (1, n_tasks) and (n_tasks, self.n_nodes) != (1, 1):
            raise InputError(
                f"--devices and --nodes ask for {self.n_processes} processes, and this Slurm job "
                f"has --ntasks={n_tasks}; give it --ntasks-per-node={self.n_devices}"
            )


def train(
    module: BridgeTraining,
    checkpointer: Callback,
    hardware: Hardware,
    folder: Path,
    resume: Path | None,
) -> None:
    recipe = module.recipe
    # Batches have so many shapes that oneDNN's default caches would forget each before it recurs.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "16384")
    keep_freed_memory()
    accelerator, _, number = pick_device(hardware.device).partition(":")
    is_mixed = isinstance(recipe, BridgeRecipe) and recipe.mixed_precision
    with _quietly():
        trainer = Trainer(
            accelerator=accelerator,
            devices=[int(number)] if number and hardware.n_devices == 1 else hardware.n_devices,
            num_nodes=hardware.n_nodes,
            strategy="ddp_find_unused_parameters_true" if hardware.n_processes > 1 else "auto",
            # Under Slurm, Lightning starts no processes: it expects a task for each.
            plugins=[LightningEnvironment()] if _slurm_tasks() == 1 < hardware.n_devices else None,
            precision="bf16-mixed" if is_mixed else "32-true",
            max_steps=recipe.steps,
            max_epochs=-1,
            gradient_clip_val=recipe.gradient_clip or None,
            logger=TensorBoardLogger(folder, name="curves", version="", default_hp_metric=False),
            log_every_n_steps=10,
            callbacks=[checkpointer],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
        try:
            trainer.fit(module, ckpt_path=resume, weights_only=True)
        except SIGTERMException:  # which would exit with 0
            tell(f"stopped at step {trainer.global_step}; the same command resumes")
            sys.exit(128 + signal.SIGTERM)


def _slurm_tasks() -> int:
    return int(os.environ["SLURM_NTASKS"]) if SLURMEnvironment.detect() else 0


@contextmanager
def _quietly() -> Iterator[None]:
    for logger in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    report = threading.excepthook
    # On a full disk TensorBoard's thread prints a traceback, and its next call raises it again.
    threading.excepthook = lambda args: issubclass(args.exc_type, OSError) or report(args)
    try:
        with warnings.catch_warnings():
            # Lightning advises on loaders and epochs that this run does not have.
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        threading.excepthook = report
