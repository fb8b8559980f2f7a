"""What a site keeps in its folder, so that a run goes on after any stop."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.reading import reading
from scndb_training.federated.plan import Request, Weights

MODEL_FILE = "model.safetensors"
FORMAT_VERSION = 2


class OtherRun(InputError):
    pass


def stage_file(folder: Path, stage: int) -> Path:
    return folder / f"stage-{stage}.safetensors"


def stored_scans(folder: Path) -> str | None:
    """The checksum of the scans that the run in ``folder`` was begun on."""
    return next((state["scans"] for _, state in _states(folder)), None)


def last_state(folder: Path, request: Request, scans: str) -> dict[str, Any] | None:
    """θ_k and the optimiser after the exchange before this one. ``scans`` is their checksum."""
    states = dict(_states(folder))
    for state in states.values():
        if state["run"] != request.run:
            raise OtherRun(f"{folder} holds another run; choose a new folder")
        if state["scans"] != scans:
            raise OtherRun(f"the scans changed since {folder} was begun")
    later_stages = set(folder.glob("stage-*.safetensors")) - {stage_file(folder, 0)}
    if not states and (later_stages or (folder / MODEL_FILE).exists()):
        raise OtherRun(f"{folder} holds a model already; choose a new folder")
    last = states.get(_state_file(folder, request.exchange - 1))
    if request.exchange and not last:
        raise OtherRun(f"{folder} lacks exchange {request.exchange} of this run")
    return last and last | {"weights": {n: value.numpy() for n, value in last["weights"].items()}}


def save_state(
    folder: Path, request: Request, scans: str, network: nn.Module, optimizer: torch.optim.Optimizer
) -> None:
    state = {
        "format_version": FORMAT_VERSION,
        "run": request.run,
        "scans": scans,
        "weights": network.state_dict(),
        "optimizer": optimizer.state_dict(),
    }
    with write_atomically(_state_file(folder, request.exchange)) as draft:
        torch.save(state, draft)
    # The one before stays: the server asks again if another site fails this exchange.
    _state_file(folder, request.exchange - 2).unlink(missing_ok=True)


def weights_of(network: nn.Module) -> Weights:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Weights) -> None:
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


def _states(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in folder.glob("exchange-*.pt"):
        with reading(path, "a site's state"):
            state = torch.load(path, map_location="cpu", weights_only=True)
            if state["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer napari-scndb; upgrade")
        yield path, state


def _state_file(folder: Path, exchange: int) -> Path:
    return folder / f"exchange-{exchange}.pt"
