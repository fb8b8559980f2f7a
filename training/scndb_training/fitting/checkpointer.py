"""What a run writes as it goes: its progress, its resume file and its best weights."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from napari_scndb.cli.terminal import tell
from napari_scndb.io.atomic import write_atomically
from napari_scndb.methods.card import ModelCard
from napari_scndb.methods.checkpoints import AnyNetworks, as_model, load_model, save_model
from scndb_training.data.corpus import Entry
from scndb_training.fitting.module import BridgeTraining
from scndb_training.fitting.stored_run import MODEL_FILE, RESUME_FILE, STATE_KEY, Gains, StoredRun
from scndb_training.fitting.validation import validate


class Checkpointer(Callback):
    """Keeps the weights that score best on ``scored``. ``initial`` ones compete from the start."""

    def __init__(
        self,
        folder: Path,
        run: StoredRun,
        card: ModelCard,
        scored: list[Entry],
        initial: AnyNetworks | None,
        report: Callable[[float, str], None],
    ) -> None:
        self.folder, self.run, self.card, self.report = folder, run, card, report
        self.scored, self.initial = scored, initial
        self.split = scored[0].split if scored else "val"
        self.mean_loss: float | None = None
        self.clock = 0.0

    @property
    def state_key(self) -> str:
        return STATE_KEY

    def state_dict(self) -> dict[str, Any]:
        return self.run.state()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        run, kept = self.run, self.folder / MODEL_FILE
        if self.initial:
            self._save_resume(trainer)
        if trainer.is_global_zero and run.step and run.best_gains is None and kept.exists():
            model = load_model(kept)
            run.best_step = model.card.training["step"]
            run.best_gains = self._score(trainer, model.networks, run.best_step)
        if trainer.is_global_zero and self.initial:
            run.start_gains = self._keep_if_best(trainer, self.initial, 0)
        self.clock = time.process_time()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        assert isinstance(module, BridgeTraining)
        step, recipe = trainer.global_step, module.recipe
        loss = float(trainer.callback_metrics["train/restore"])
        self.mean_loss = loss if self.mean_loss is None else 0.99 * self.mean_loss + 0.01 * loss
        module.cpu_seconds += time.process_time() - self.clock
        self.run.cpu_seconds = module.cpu_seconds
        is_last = trainer.should_stop = module.progress(step) == 1
        must_validate = is_last or step % recipe.validate_every == 0
        # Several processes get the signal at different steps, and would wait for each other.
        is_stopped = trainer.received_sigterm and trainer.world_size == 1
        if trainer.is_global_zero:
            self.report(module.progress(step), f"(loss {self.mean_loss:.4f})")
        if must_validate or is_stopped or step % recipe.save_every == 0:
            # The first resume file precedes the first model, which alone would block a restart.
            if not is_last or not (self.folder / RESUME_FILE).exists():
                self._save_resume(trainer)
            if must_validate and trainer.is_global_zero:
                self._keep_if_best(trainer, module.averaged, step)
            if must_validate:
                self._save_resume(trainer)
        self.clock = time.process_time()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        before, after = self.run.start_gains, self.run.best_gains
        if not (trainer.is_global_zero and before and after):
            return
        tell(f"before fine-tuning: {self._describe(before)}")
        tell(f"after fine-tuning: {self._describe(after)}")
        if not self.run.best_step:
            tell("no step scored above the initial weights, so the checkpoint holds those")

    def _save_resume(self, trainer: Trainer) -> None:
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.folder / RESUME_FILE)  # only joins the first process
            return
        with write_atomically(self.folder / RESUME_FILE) as draft:
            trainer.save_checkpoint(draft, weights_only=False)

    def _keep_if_best(self, trainer: Trainer, networks: AnyNetworks, step: int) -> Gains:
        run, gains = self.run, self._score(trainer, networks, step)
        if gains and run.best_gains and fmean(gains.values()) < fmean(run.best_gains.values()):
            return gains
        run.best_gains, run.best_step = gains, step
        training = {**self.card.training, "step": step, "cpu_minutes": run.cpu_seconds / 60}
        card = replace(self.card, scores={f"{self.split}_gain_db": gains}, training=training)
        if (
            not step and run.started_from and card.masks
        ):  # these weights know what their own card says
            known = ("masks", "accelerations", "guides", "data")
            card = replace(card, **{name: run.started_from[name] for name in known})
        save_model(networks, card, self.folder / MODEL_FILE)
        return gains

    def _score(self, trainer: Trainer, networks: AnyNetworks, step: int) -> Gains:
        device = str(trainer.lightning_module.device)
        gains, picture = validate(as_model(networks, self.card), self.scored, device)
        assert isinstance(trainer.logger, TensorBoardLogger)
        trainer.logger.log_metrics({f"val/{g}_db": gain for g, gain in gains.items()}, step)
        if picture is not None:
            trainer.logger.experiment.add_image("val/panes", picture, step, dataformats="HW")
        if gains:
            tell(f"step {step}: {self._describe(gains)}")
        return gains

    def _describe(self, gains: Gains) -> str:
        listed = ", ".join(f"{guide} {gain:+.2f}" for guide, gain in gains.items())
        return f"{self.split} PSNR in the body, over zero-filled in dB: {listed}"
