"""A resumable training run in a folder of its own."""

import json
import logging
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from napari_scndb.cli.terminal import progress, tell, warn
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.reading import reading
from napari_scndb.methods.checkpoints import as_model, save_model
from napari_scndb.methods.devices import pick_device
from napari_scndb.methods.model import Model, ModelCard
from napari_scndb.methods.scndb.config import TwinArchitecture
from napari_scndb.methods.scndb.network import BridgeNetworks
from napari_scndb.methods.scndb.twin.networks import TwinNetworks
from scndb_training.data.batches import Batches
from scndb_training.data.corpus import Entry, VolumeSlice, read_corpus
from scndb_training.fitting.module import BridgeTraining
from scndb_training.fitting.transfer import take_weights
from scndb_training.fitting.validation import validate
from scndb_training.recipes.recipe import Recipe

MODEL_FILE, RESUME_FILE = "model.safetensors", "resume.ckpt"
RESUME_FORMAT_VERSION = 1
MAX_NAME_LENGTH = 64
# What a resume file of release 0.1.0 means by leaving these out.
_ADDED_SETTINGS = {"cpu_minutes": 0.0, "balance_share": 0.0, "skipped_slices": 0}


def fit(
    data: Path,
    folder: Path,
    recipe: Recipe,
    *,
    start: Model | None = None,
    name: str = "custom",
    device: str | None = None,
    n_devices: int = 1,
    n_nodes: int = 1,
    n_workers: int = 0,
) -> Path:
    """Train on ``data``, or go on with the run in ``folder``, and return the checkpoint's path.

    ``start`` gives the initial weights and the architecture, for fine-tuning.
    """
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"a model's name has 1 to {MAX_NAME_LENGTH} characters")
    accelerator, _, number = pick_device(device).partition(":")
    if start and not recipe.keeps_architecture:
        recipe = replace(recipe, architecture=start.networks.architecture)
    if unknown := set(recipe.guides) - set(recipe.architecture.usable_guides):
        raise InputError(f"this architecture has no guide '{unknown.pop()}'")
    if recipe.cpu_minutes and (n_workers or n_devices * n_nodes > 1):
        raise InputError("cpu_minutes counts one process, so it takes no workers, devices or nodes")
    entries = read_corpus(data, ("train", "val"), warn)
    train, val = ([entry for entry in entries if entry.split == s] for s in ("train", "val"))
    if not train:
        raise InputError(f"{data}: no fully sampled volume is in the train split")
    if not 0 <= recipe.skipped_slices < max(entry.volume.shape[0] for entry in train):
        raise InputError(f"skipped_slices = {recipe.skipped_slices} leaves nothing to train on")
    card = _card(name, recipe, train, start)
    resume_at, cpu_seconds = _resume_point(folder, card)
    if 0 < 60 * recipe.cpu_minutes <= cpu_seconds:
        tell(f"the run in {folder} has already had its {recipe.cpu_minutes:g} CPU minutes")
        return folder / MODEL_FILE
    if resume_at >= recipe.steps:
        tell(f"the run in {folder} has already done {resume_at} steps; raise --steps to go on")
        return folder / MODEL_FILE
    tell(
        f"training on {card.data['slices']} slices of {card.data['subjects']} subjects, "
        f"validating on {len(val)} volumes" + (f"; resuming at step {resume_at}" * bool(resume_at))
    )

    module = BridgeTraining(_networks(recipe, start), _batches(train, recipe), n_workers)
    module.cpu_seconds = cpu_seconds
    for logger in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    label, total = ("training, %", 100) if recipe.cpu_minutes else ("training", recipe.steps)
    shown = round(total * module.progress(resume_at))
    with progress(label, total, shown) as advance, warnings.catch_warnings():

        def report(done: float, detail: str) -> None:
            nonlocal shown
            while shown < round(total * done):
                shown += 1
                advance(detail)

        # Lightning advises on loaders and epochs that this run does not have.
        warnings.filterwarnings("ignore", module=r"lightning\.")
        trainer = Trainer(
            accelerator=accelerator,
            devices=[int(number)] if number and n_devices == 1 else n_devices,
            num_nodes=n_nodes,
            strategy="ddp_find_unused_parameters_true" if n_devices * n_nodes > 1 else "auto",
            precision="bf16-mixed" if recipe.mixed_precision else "32-true",
            max_steps=recipe.steps,
            max_epochs=-1,
            gradient_clip_val=recipe.gradient_clip or None,
            logger=TensorBoardLogger(folder, name="curves", version="", default_hp_metric=False),
            log_every_n_steps=10,
            callbacks=[_Keeper(folder, card, val, report)],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
        trainer.fit(
            module, ckpt_path=folder / RESUME_FILE if resume_at else None, weights_only=True
        )
    return folder / MODEL_FILE


def _networks(recipe: Recipe, start: Model | None) -> TwinNetworks | BridgeNetworks:
    torch.manual_seed(recipe.seed)
    architecture = recipe.architecture
    if isinstance(architecture, TwinArchitecture):
        networks: TwinNetworks | BridgeNetworks = TwinNetworks(architecture)
    else:
        networks = BridgeNetworks(architecture)
    if start:
        take_weights(networks, start.networks)
    return networks


def _batches(train: list[Entry], recipe: Recipe) -> Batches:
    places = [
        (e, index) for e in train for index in range(recipe.skipped_slices, e.volume.shape[0])
    ]
    groups = [(entry.anatomy, entry.credit, entry.volume.source) for entry, _ in places]
    counts = Counter(groups)
    weights = np.array([counts[group] ** -recipe.balance_share for group in groups])
    return Batches([VolumeSlice(entry.volume, index) for entry, index in places], recipe, weights)


def _card(name: str, recipe: Recipe, train: list[Entry], start: Model | None) -> ModelCard:
    data = {
        "volumes": len(train),
        "slices": sum(entry.volume.shape[0] for entry in train),
        "subjects": len({entry.subject for entry in train}),
        "anatomies": sorted({entry.anatomy for entry in train}),
        "credits": sorted({entry.credit for entry in train} - {""}),
    }
    training: dict[str, Any] = {"recipe": json.loads(json.dumps(asdict(recipe)))}
    if start:
        training["started_from"] = {"sha256": start.sha256, **asdict(start.card)}
    masks, rates = list(recipe.masks), list(recipe.accelerations)
    if recipe.regular_share:
        masks, rates = [*masks, "regular"], [*rates, *recipe.regular_rates]
    if recipe.cut_share or recipe.cut_only_share:
        masks += ["partial_fourier", "phase_resolution"]
    return ModelCard(
        name=name,
        masks=list(dict.fromkeys(masks)),
        accelerations=sorted({*rates, *[1] * bool(recipe.cut_only_share)}),
        guides=list(dict.fromkeys(recipe.guides)),
        data=data,
        training=training,
    )


def _identity(card: ModelCard) -> dict[str, Any]:
    """What must stay the same when a run resumes. Its length and its saving may change."""
    free = ("steps", "save_every", "validate_every")
    recipe = {key: value for key, value in card.training["recipe"].items() if key not in free}
    start = card.training.get("started_from", {}).get("sha256")
    return {**recipe, "data": card.data, "initial weights": start}


def _resume_point(folder: Path, card: ModelCard) -> tuple[int, float]:
    """The steps done so far, and their processor time."""
    path = folder / RESUME_FILE
    if not path.exists():
        if folder.is_file() or (folder / MODEL_FILE).exists():
            raise InputError(f"{folder} is a file or holds a model already; choose a new folder")
        return 0, 0.0
    with reading(path, "a resume file"):
        state = torch.load(path, map_location="cpu", weights_only=True)
        saved = state["callbacks"][_Keeper.__qualname__]
    if saved["format_version"] > RESUME_FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer napari-scndb; upgrade to resume it")
    now, then = _identity(card), _ADDED_SETTINGS | saved["identity"]
    then["architecture"].setdefault("process", "bridge")
    if changed := [key for key, value in then.items() if now.get(key) != value]:
        raise InputError(f"{folder} holds a run with other {changed[0]}; choose a new folder")
    return int(state["global_step"]), saved.get("cpu_seconds", 0.0)


class _Keeper(Callback):
    """Reports progress, saves the resume file, and keeps the weights that score best on ``val``."""

    def __init__(
        self, folder: Path, card: ModelCard, val: list[Entry], report: Callable[[float, str], None]
    ) -> None:
        self.folder, self.card, self.val, self.report = folder, card, val, report
        self.best_gain = float("-inf")
        self.mean_loss: float | None = None
        self.cpu_seconds = self.clock = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {
            "format_version": RESUME_FORMAT_VERSION,
            "identity": _identity(self.card),
            "best_gain": self.best_gain,
            "cpu_seconds": self.cpu_seconds,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_gain = state_dict["best_gain"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.clock = time.process_time()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        assert isinstance(module, BridgeTraining)
        step, recipe = trainer.global_step, module.recipe
        loss = float(trainer.callback_metrics["train/restore"])
        self.mean_loss = loss if self.mean_loss is None else 0.99 * self.mean_loss + 0.01 * loss
        self.cpu_seconds = module.cpu_seconds = (
            module.cpu_seconds + time.process_time() - self.clock
        )
        is_last = trainer.should_stop = module.progress(step) == 1
        must_validate = is_last or step % recipe.validate_every == 0
        if trainer.is_global_zero:
            self.report(module.progress(step), f"(loss {self.mean_loss:.4f})")
        if must_validate or step % recipe.save_every == 0:
            # The first resume file precedes the first model, which alone would block a restart.
            if not is_last or not (self.folder / RESUME_FILE).exists():
                self._save_resume(trainer)
            if must_validate and trainer.is_global_zero:
                self._keep_if_best(trainer, module)
            if must_validate:
                self._save_resume(trainer)
        self.clock = time.process_time()

    def _save_resume(self, trainer: Trainer) -> None:
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.folder / RESUME_FILE)  # only joins the first process
            return
        with write_atomically(self.folder / RESUME_FILE) as draft:
            trainer.save_checkpoint(draft, weights_only=False)

    def _keep_if_best(self, trainer: Trainer, module: BridgeTraining) -> None:
        step = trainer.global_step
        gains: dict[str, float] = {}
        if self.val:
            model = as_model(module.averaged, self.card)
            gains, picture = validate(model, self.val, str(module.device))
            assert isinstance(trainer.logger, TensorBoardLogger)
            trainer.logger.log_metrics({f"val/{g}_db": gain for g, gain in gains.items()}, step)
            if picture is not None:
                trainer.logger.experiment.add_image("val/panes", picture, step, dataformats="HW")
        if gains:
            listed = ", ".join(f"{guide} {gain:+.2f}" for guide, gain in gains.items())
            tell(f"step {step}: val PSNR in the body, over zero-filled in dB: {listed}")
            mean_gain = sum(gains.values()) / len(gains)
            if mean_gain < self.best_gain:
                return
            self.best_gain = mean_gain
        training = {**self.card.training, "step": step, "cpu_minutes": self.cpu_seconds / 60}
        card = replace(self.card, scores={"val_gain_db": gains}, training=training)
        save_model(module.averaged, card, self.folder / MODEL_FILE)
