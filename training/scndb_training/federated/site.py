"""One site's side of a run. Its state is in its folder, and a request that comes again gets the
same reply."""

from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.errors import InputError
from napari_scndb.methods.cascade.model import CascadeModel
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.checkpoints import as_model, load_model, save_model
from napari_scndb.methods.model import Model
from scndb_training.federated import examples, local, state
from scndb_training.federated.hiding import like_lines
from scndb_training.federated.local import Task
from scndb_training.federated.plan import (
    ModelMismatch,
    Plan,
    Reply,
    Request,
    Weights,
    check_weights,
    personalised,
)
from scndb_training.federated.released.plan import EarlierPlan
from scndb_training.federated.released.site import EarlierSite
from scndb_training.federated.scans import SiteScans, SiteSlice
from scndb_training.federated.state import MODEL_FILE, load_weights, stage_file, weights_of
from scndb_training.federated.withheld import withheld_loss, withheld_tasks
from scndb_training.fitting.optimizer import make_optimizer

_WARMUP_STEPS = 10
_STRIP_HEIGHT = 32
_TURNED_FRACTION = 0.75
# One withheld slice does not show that a site's own weights are overfitted, so they must beat the
# mean by this factor. It shrinks with the root of the number of slices.
_OWN_MARGIN = 10 ** (0.25 / 20)
_LOSSES = "start_withheld_loss", "withheld_loss"


def load_start(file: Path | None) -> CascadeModel:
    """The checkpoint to start from; the packaged one by default."""
    model = load_model(file)
    if not (isinstance(model, CascadeModel) and "raw" in model.guides):
        raise InputError(f"{model.path} is no checkpoint of the twin kind for raw data")
    return model


def initial_weights(file: Path | None) -> Weights:
    return weights_of(load_start(file).networks.raw)


@dataclass
class Site:
    name: str
    scans: SiteScans
    folder: Path
    init: Path | None = None
    device: str = "cpu"
    mask_kind: str = "equispaced_fraction"
    """For a run that release 0.2.0 began."""

    least_gain: ClassVar[float] = 10 ** (0.4 / 20)
    """Over the start. The withheld loss can fall by less than this while the images get worse."""

    def answer(self, request: Request) -> Reply:
        plan, exchange = request.plan, request.exchange
        if isinstance(plan, EarlierPlan):
            site = EarlierSite(self.name, self.scans, self.mask_kind, self.folder)
            return site.answer(request, plan, self.device)
        last = self._last_state(request)
        start = self._start(request)
        first = start.networks.to(self.device)
        networks = deepcopy(first)
        own = last["weights"] if last else request.weights
        tasks = self.withheld_tasks(first, plan)
        withheld, fraction = self._personalise(networks, own, request, tasks)
        stage, place = divmod(exchange, plan.exchanges)
        if stage and not place:
            withheld = self._finish_stage(networks, start, plan, stage, withheld, fraction, tasks)
        if exchange == plan.n_exchanges:
            examples.remove_examples(self.folder)
            return Reply({}, {"withheld": withheld})

        if not place or not examples.has_examples(self.folder):
            teacher = self._stage_networks(stage) if plan.refine else None
            slices = (self.example(teacher, own).cpu().numpy() for own in self.scans.training)
            examples.write_examples(self.folder, slices)
        optimizer = make_optimizer(networks.raw, plan.learning_rate)
        if last and place:
            optimizer.load_state_dict(last["optimizer"])
        training = self._train(networks, first, optimizer, request)
        state.save_state(self.folder, request, self.scans.fingerprint, networks.raw, optimizer)
        return Reply(weights_of(networks.raw), {"training": training, "withheld": withheld})

    def last_model(self, request: Request) -> Model:
        """What a finished run's training ended with, whether or not the site kept it."""
        request = replace(request, exchange=request.plan.n_exchanges)
        last = self._last_state(request)
        assert last
        start = self._start(request)
        networks = start.networks.to(self.device)
        tasks = self.withheld_tasks(networks, request.plan)
        self._personalise(networks, last["weights"], request, tasks)
        return as_model(networks, start.card)

    def require_own_run(self, request: Request) -> None:
        """A finished run is this site's result only if it had these scans and this start."""
        if not isinstance(request.plan, EarlierPlan):
            request = replace(request, exchange=request.plan.n_exchanges)
            self._last_state(request)
            self._start(request)

    def _last_state(self, request: Request) -> dict[str, Any] | None:
        self.scans = self.scans.known_as(state.stored_scans(self.folder))
        return state.last_state(self.folder, request, self.scans.fingerprint)

    def withheld_tasks(self, start: CascadeNetworks, plan: Plan) -> list[Task]:
        return withheld_tasks(start, self.scans.withheld, plan.kept_share, self.device)

    def example(self, teacher: CascadeNetworks | None, own: SiteSlice) -> Tensor:
        """What a stage trains on: the measurement, or what ``teacher`` makes of it."""
        return local.refine(teacher, own, self.device) if teacher else own.measured()

    def loss(
        self,
        networks: CascadeNetworks,
        start: CascadeNetworks,
        images: NDArray,
        own: SiteSlice,
        plan: Plan,
        rng: Generator,
    ) -> Tensor:
        if plan.refine and rng.random() < _TURNED_FRACTION:
            # Turned by a right angle, a mask hides detail that the readout really measured.
            turned = self.strips(images.swapaxes(-1, -2), plan, rng)
            lines = like_lines(own.lines, turned.shape[-1], rng)
            return local.supervised_loss(networks, turned, lines, rng)
        task = local.ssdu_task(self.strips(images, plan, rng), own, plan.kept_share, rng)
        return local.task_loss(networks, start, task, rng)

    def _start(self, request: Request) -> CascadeModel:
        """A copy stays as stage 0, since an upgrade may change the packaged weights."""
        start = load_start(stage_file(self.folder, 0) if request.exchange else self.init)
        ours = weights_of(start.networks.raw)
        check_weights(request.weights, ours)
        if not request.exchange:
            if not _are_equal(request.weights, ours):
                raise ModelMismatch("the server starts from other weights than this site")
            if not (copy := stage_file(self.folder, 0)).exists():
                save_model(start.networks, start.card, copy)
            elif not _are_equal(initial_weights(copy), ours):
                raise state.OtherRun(f"{self.folder} holds a model already; choose a new folder")
        elif self.init and not _are_equal(initial_weights(self.init), ours):
            raise state.OtherRun(f"{self.folder} holds a run from other weights than {self.init}")
        return start

    def _personalise(
        self, networks: CascadeNetworks, own: Weights, request: Request, tasks: list[Task]
    ) -> tuple[float, float]:
        """Load the mix with the lowest withheld loss, and give that loss and its λ."""
        shared, losses = request.weights, {}
        for fraction in [1.0] if _are_equal(own, shared) else request.plan.local_share:
            load_weights(networks.raw, personalised(own, shared, fraction))
            losses[fraction] = withheld_loss(networks, tasks)
        margin = _OWN_MARGIN ** len(self.scans.withheld) ** -0.5
        best = min(losses, key=lambda fraction: losses[fraction] * margin**fraction)
        load_weights(networks.raw, personalised(own, shared, best))
        return losses[best], best

    def _finish_stage(
        self,
        networks: CascadeNetworks,
        start: CascadeModel,
        plan: Plan,
        stage: int,
        loss: float,
        fraction: float,
        tasks: list[Task],
    ) -> float:
        """The stage's checkpoint has these weights if they are the best so far, or else the last
        stage's. Training goes on from these either way."""
        before = load_start(stage_file(self.folder, stage - 1))
        if stage > 1:
            first_loss, best_loss = (before.card.scores[name] for name in _LOSSES)
            kept = before.card.training["kept_stages"]
        else:
            first_loss = best_loss = withheld_loss(start.networks, tasks)
            kept = {}
        if loss < min(best_loss, first_loss / self.least_gain):
            kept = kept | {str(stage): {"local_share": fraction}}
        else:
            networks, loss = before.networks, best_loss
        counts = {"volumes": len(self.scans.scans), "slices": len(self.scans.training)}
        card = replace(
            start.card,
            # Weights that stayed as they were keep their name, which every result records.
            name=self.name if kept else start.card.name,
            data=start.card.data | ({"adapted_to": counts} if kept else {}),
            scores=dict(zip(_LOSSES, (first_loss, loss), strict=True)),
            training={
                "plan": asdict(plan),
                "stage": stage,
                "kept_stages": kept,
                "started_from": {"sha256": start.sha256, **asdict(start.card)},
            },
        )
        save_model(networks, card, stage_file(self.folder, stage))
        if stage == plan.stages:
            save_model(networks, card, self.folder / MODEL_FILE)
        return loss

    def _train(
        self,
        networks: CascadeNetworks,
        start: CascadeNetworks,
        optimizer: torch.optim.Optimizer,
        request: Request,
    ) -> float:
        plan, total = request.plan, 0.0
        rng = np.random.default_rng([plan.seed, request.exchange, *self.name.encode()])
        first = request.exchange % plan.exchanges * plan.steps
        for step in range(first, first + plan.steps):
            number = int(rng.integers(len(self.scans.training)))
            images, own = examples.read_examples(self.folder, number), self.scans.training[number]
            loss = self.loss(networks, start, images, own, plan, rng)
            if not loss.isfinite():
                raise InputError("training diverged; lower learning_rate")
            # Each stage warms up and falls to zero, so that it is judged at its best.
            factor = min((step + 1) / _WARMUP_STEPS, 1 - step / (plan.exchanges * plan.steps))
            for group in optimizer.param_groups:
                group["lr"] = plan.learning_rate * factor
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(networks.raw.parameters(), 1.0)
            optimizer.step()
            total += loss.item()
        return float(np.exp(total / plan.steps))

    def strips(self, images: NDArray, plan: Plan, rng: Generator) -> Tensor:
        """A batch from one slice, as a batch has one mask."""
        height = min(images.shape[-2], _STRIP_HEIGHT)
        count = max(1, round(plan.batch_pixels / (height * images.shape[-1])))
        strips = np.stack([examples.draw_strip(images, height, rng) for _ in range(count)])
        strips *= rng.uniform(0.8, 1.2, (count, 1, 1, 1))
        return torch.from_numpy(strips).to(self.device)

    def _stage_networks(self, stage: int) -> CascadeNetworks:
        return load_start(stage_file(self.folder, stage)).networks.to(self.device)


def _are_equal(one: Weights, other: Weights) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[n], other[n]) for n in one)


def describe_outcome(folder: Path) -> str:
    """What a finished site gained, and where its checkpoint is."""
    path = folder / MODEL_FILE
    scores = load_model(path).card.scores
    if "start_withheld_loss" not in scores:
        return f"checkpoint: {path}"
    gain = 20 * np.log10(scores["start_withheld_loss"] / scores["withheld_loss"])
    if not gain:
        return f"no stage clearly helped on withheld lines, so the weights stay\ncheckpoint: {path}"
    return f"the error on withheld lines fell by {gain:.2f} dB\ncheckpoint: {path}"
