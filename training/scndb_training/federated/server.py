"""The server's side of a run: ask every site, average, and remember how far it has come."""

import json
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.numpy import save

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.reading import reading
from scndb_training.federated.plan import (
    Plan,
    Reply,
    Request,
    Weights,
    check_weights,
    plain_mean,
)
from scndb_training.federated.released.plan import EarlierPlan

STATE_FILE = "server.safetensors"
STATE_FORMAT_VERSION = 2

Transport = Callable[[Request], dict[str, Reply]]
"""Takes a request to all sites and returns their replies by name."""


@dataclass(frozen=True)
class ServerState:
    request: Request
    """What the sites are asked next."""
    sites: list[str]
    losses: list[dict[str, dict[str, float]]]
    """By finished exchange, then by site."""

    @property
    def is_finished(self) -> bool:
        return self.request.exchange > self.request.plan.n_exchanges


def plan_from_json(text: str) -> Plan:
    settings = json.loads(text)
    return (EarlierPlan() if "network" in settings else Plan()).changed(settings)


def plan_for(folder: Path, changes: dict[str, Any]) -> Plan:
    """A stored run keeps its plan, whatever the defaults have become."""
    is_stored = (folder / STATE_FILE).exists()
    return (read_state(folder).request.plan if is_stored else Plan()).changed(changes)


def prepare(
    folder: Path, plan: Plan, sites: list[str], start: Callable[[], Weights]
) -> ServerState:
    """Begin a run in ``folder`` from the weights of ``start``, or find the one that is there."""
    if not (folder / STATE_FILE).exists():
        _save(folder, ServerState(Request(uuid.uuid4().hex, plan, 0, start()), sorted(sites), []))
    state = read_state(folder)
    now, then = {**asdict(plan), "sites": sorted(sites)}, asdict(state.request.plan)
    if other := [
        name for name, value in {**then, "sites": state.sites}.items() if now.get(name) != value
    ]:
        raise InputError(f"{folder} holds a run with other {other[0]}; choose a new folder")
    return state


def coordinate(
    folder: Path, transport: Transport, report: Callable[[str], object] = lambda _: None
) -> None:
    """Go on from the last finished exchange to the end. One missing site fails an exchange."""
    state = read_state(folder)
    while not state.is_finished:
        request, replies = state.request, transport(state.request)
        if missing := [name for name in state.sites if name not in replies]:
            raise InputError(f"site {missing[0]} did not answer")
        weights = request.weights
        if request.exchange < request.plan.n_exchanges:
            weights = plain_mean([_checked(name, replies[name], weights) for name in state.sites])
        state = ServerState(
            replace(request, exchange=request.exchange + 1, weights=weights),
            state.sites,
            [*state.losses, {name: replies[name].losses for name in state.sites}],
        )
        _save(folder, state)
        report(describe_exchange(state, request.exchange))


def _checked(name: str, reply: Reply, expected: Weights) -> Weights:
    try:
        check_weights(reply.weights, expected)
    except InputError as error:
        raise InputError(f"site {name} is refused: {error}") from error
    return reply.weights


def describe_exchange(state: ServerState, exchange: int) -> str:
    plan = state.request.plan
    if exchange == plan.n_exchanges:
        return "every site has written its model"
    losses = (
        f"{name} " + "/".join(f"{value:.4g}" for value in own.values())
        for name, own in state.losses[exchange].items()
    )
    kinds = "/".join(sorted({kind for own in state.losses[exchange].values() for kind in own}))
    place = f"exchange {exchange + 1} of {plan.n_exchanges}, stage {exchange // plan.exchanges + 1}"
    return f"{place}; {kinds} loss: {', '.join(losses)}"


def read_state(folder: Path) -> ServerState:
    path = folder / STATE_FILE
    with reading(path, "a server's state"), safe_open(path, "np") as file:
        saved, names = file.metadata(), file.keys()
        if int(saved["format_version"]) > STATE_FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer napari-scndb; upgrade to resume it")
        weights = {name: file.get_tensor(name) for name in names}
        request = Request(saved["run"], plan_from_json(saved["plan"]), int(saved["next"]), weights)
        return ServerState(request, json.loads(saved["sites"]), json.loads(saved["losses"]))


def _save(folder: Path, state: ServerState) -> None:
    request = state.request
    metadata = {
        "format_version": str(STATE_FORMAT_VERSION),
        "run": request.run,
        "plan": request.plan.to_json(),
        "next": str(request.exchange),
        "sites": json.dumps(state.sites),
        "losses": json.dumps(state.losses),
    }
    with write_atomically(folder / STATE_FILE) as draft:
        draft.write_bytes(save(request.weights, metadata))
