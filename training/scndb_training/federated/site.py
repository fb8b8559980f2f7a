"""One site's side of a run. All of its state is in its folder, so each request may come to a
fresh process, and answering a request again gives the same reply."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from napari_scndb.data.scan import Scan
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.reading import reading
from napari_scndb.methods.checkpoints import load_model, save_model
from napari_scndb.methods.model import ModelCard
from napari_scndb.methods.unrolled import Unrolled
from scndb_training.federated import examples, local
from scndb_training.federated.plan import Plan, Reply, Request, Weights, check_weights, personalised
from scndb_training.federated.scans import Examples, SiteScans, lines_of, scaled
from scndb_training.fitting.optimizer import make_optimizer

MODEL_FILE = "model.safetensors"
STATE_FORMAT_VERSION = 1
_WARMUP_STEPS = 10


class OtherRun(InputError):
    pass


def initial_weights(plan: Plan) -> Weights:
    torch.manual_seed(plan.seed)
    return _weights_of(Unrolled(plan.network))


class Site:
    measured_weight = 5.0

    def __init__(self, name: str, scans: SiteScans, folder: Path, device: str = "cpu") -> None:
        self.name, self.scans, self.folder, self.device = name, scans, folder, device

    def answer(self, request: Request) -> Reply:
        plan, exchange = request.plan, request.exchange
        network = Unrolled(plan.network).to(self.device)
        check_weights(request.weights, _weights_of(network))
        last = self._last_state(request)
        weights = request.weights
        if last:
            own = {name: value.numpy() for name, value in last["weights"].items()}
            weights = personalised(own, weights, plan.local_share)
        network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        losses = {}
        if self.scans.validation:
            losses["withheld"] = local.withheld_loss(
                network, self.scans.validation, plan.kept_share, self.device
            )

        stage, place = divmod(exchange, plan.exchanges)
        if stage and not place:
            self._save_model(network, plan, stage, losses)
        if exchange == plan.n_exchanges:
            examples.remove_examples(self.folder)
            return Reply({}, losses)
        on_full_grid = self.trains_on_full_grid(plan, stage)
        if not place or not (self.folder / examples.FOLDER).exists():
            teacher = None
            if on_full_grid and stage:
                teacher = load_model(stage_file(self.folder, stage)).networks.to(self.device)
            scans = (self.stage_slices(teacher, scan) for scan in self.scans.training)
            examples.write_examples(self.folder, scans)

        optimizer = make_optimizer(network, plan.learning_rate)
        if last and place:
            optimizer.load_state_dict(last["optimizer"])
        losses["training"] = self._train(network, optimizer, request, on_full_grid)
        self._save_state(request, network, optimizer)
        return Reply(_weights_of(network), dict(sorted(losses.items())))

    def trains_on_full_grid(self, plan: Plan, stage: int) -> bool:
        return plan.refine and stage > 0

    def stage_slices(self, network: Unrolled | None, scan: Scan) -> Iterator[NDArray]:
        """What a stage trains on: the measurements, or what ``network`` makes of them."""
        for index in range(len(scan)):
            yield (
                local.refine(network, scan, index, self.device) if network else scaled(scan[index])
            )

    def _train(
        self,
        network: Unrolled,
        optimizer: torch.optim.Optimizer,
        request: Request,
        on_full_grid: bool,
    ) -> float:
        plan, total = request.plan, 0.0
        scans = [
            Examples(examples.read_examples(self.folder, number), lines_of(scan))
            for number, scan in enumerate(self.scans.training)
        ]
        rng = np.random.default_rng([plan.seed, request.exchange, *self.name.encode()])
        for step in range(request.exchange * plan.steps, (request.exchange + 1) * plan.steps):
            strips, masks = local.draw_strips(scans, plan.batch_pixels, rng)
            images = torch.from_numpy(strips).to(self.device)
            if on_full_grid:
                rule, weight = self.scans.mask, self.measured_weight
                loss = local.refined_loss(network, images, masks, rule, weight, rng)
            else:
                loss = local.measured_loss(network, images, masks, plan.kept_share, rng)
            if not loss.isfinite():
                raise InputError("training diverged; lower learning_rate")
            for group in optimizer.param_groups:
                group["lr"] = _learning_rate(plan, step)
            optimizer.zero_grad()
            # The root has the same minimum, and keeps one hard batch from drowning the others.
            (loss + 1e-12).sqrt().backward()
            optimizer.step()
            total += loss.item()
        return total / plan.steps

    def _state_file(self, exchange: int) -> Path:
        return self.folder / f"exchange-{exchange}.pt"

    def _last_state(self, request: Request) -> dict[str, Any] | None:
        """θ_k and the optimiser after the exchange before this one."""
        states = {}
        for path in self.folder.glob("exchange-*.pt"):
            with reading(path, "a site's state"):
                states[path] = state = torch.load(path, map_location="cpu", weights_only=True)
                if state["format_version"] > STATE_FORMAT_VERSION:
                    raise InputError(f"{path} was written by a newer napari-scndb; upgrade")
            if state["run"] != request.run:
                raise OtherRun(f"{self.folder} holds another run; choose a new folder")
            if state["scans"] != self.scans.fingerprint:
                raise OtherRun(f"the scans or the mask kind changed since {self.folder} was begun")
        if not states and (self.folder / MODEL_FILE).exists():
            raise OtherRun(f"{self.folder} holds a model already; choose a new folder")
        if request.exchange and self._state_file(request.exchange - 1) not in states:
            raise OtherRun(f"{self.folder} lacks exchange {request.exchange} of this run")
        return states.get(self._state_file(request.exchange - 1))

    def _save_state(
        self, request: Request, network: Unrolled, optimizer: torch.optim.Optimizer
    ) -> None:
        state = {
            "format_version": STATE_FORMAT_VERSION,
            "run": request.run,
            "scans": self.scans.fingerprint,
            "weights": network.state_dict(),
            "optimizer": optimizer.state_dict(),
        }
        with write_atomically(self._state_file(request.exchange)) as draft:
            torch.save(state, draft)
        # The one before stays: the server asks again if another site fails this exchange.
        self._state_file(request.exchange - 2).unlink(missing_ok=True)

    def _save_model(
        self, network: Unrolled, plan: Plan, stage: int, losses: dict[str, float]
    ) -> None:
        scans, mask = self.scans.training, self.scans.mask
        card = ModelCard(
            name=self.name,
            masks=[mask.kind],
            accelerations=[mask.acceleration],
            guides=["raw"],
            data={"volumes": len(scans), "slices": sum(map(len, scans))},
            scores={f"{name}_loss": value for name, value in losses.items()},
            training={"plan": asdict(plan), "stage": stage},
        )
        save_model(network, card, stage_file(self.folder, stage))
        if stage == plan.stages:
            save_model(network, card, self.folder / MODEL_FILE)


def stage_file(folder: Path, stage: int) -> Path:
    return folder / f"stage-{stage}.safetensors"


def _learning_rate(plan: Plan, step: int) -> float:
    """A short warm-up in each stage, whose optimiser is new, and a fall to zero over the run."""
    warmup = min(1, (step % (plan.exchanges * plan.steps) + 1) / _WARMUP_STEPS)
    return plan.learning_rate * warmup * min(1, 1.5 * (1 - step / (plan.n_exchanges * plan.steps)))


def _weights_of(network: Unrolled) -> Weights:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}
