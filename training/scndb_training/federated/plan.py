"""What all sites agree on, and what passes between them and the server."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError
from scndb_training.recipes.settings import changed

Weights = dict[str, NDArray[np.float32]]
# Trained weights stay below ten.
_LARGEST_WEIGHT = 1000


@dataclass(frozen=True)
class Plan:
    stages: int = 3
    exchanges: int = 3
    """In each stage."""
    steps: int = 100
    """At each site between two exchanges."""
    local_share: tuple[float, ...] = (0.0, 0.5, 1.0)
    """The values of λ that a site chooses from: 1 trains it alone, and 0 takes the mean."""
    refine: bool = True
    """Also train on what the stage's first weights make of the measurements."""
    kept_share: float = 0.75
    """Of the measured lines outside the centre, the fraction that stays in SSDU's input."""
    learning_rate: float = 5e-4
    batch_pixels: int = 8192
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("stages", "exchanges", "steps", "learning_rate", "batch_pixels"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be above 0")
        are_fractions = self.local_share and all(0 <= value <= 1 for value in self.local_share)
        if not (are_fractions and 0 < self.kept_share < 1):
            raise InputError("local_share must be from 0 to 1, and kept_share between them")
        if self.seed < 0:
            raise InputError("the seed must not be negative")

    @property
    def n_exchanges(self) -> int:
        return self.stages * self.exchanges

    def changed(self, changes: dict[str, Any]) -> "Plan":
        if isinstance(value := changes.get("local_share"), int | float):
            changes = changes | {"local_share": [value]}
        return changed(self, changes)

    def to_json(self) -> str:
        return json.dumps(asdict(self))


@dataclass(frozen=True)
class Request:
    """The server's word to every site."""

    run: str
    """Tells this run from every other, so that a site never mixes two."""
    plan: Plan
    exchange: int
    """Counts from 0. At ``plan.n_exchanges`` sites train no more and write their models."""
    weights: Weights
    """The last exchange's mean, or at first the weights that all start from."""


@dataclass(frozen=True)
class Reply:
    """All that leaves a site."""

    weights: Weights
    losses: dict[str, float]


class ModelMismatch(InputError):
    pass


def check_weights(weights: Weights, expected: Weights) -> None:
    def layout(tensors: Weights) -> dict[str, object]:
        return {name: (value.shape, value.dtype) for name, value in tensors.items()}

    if layout(weights) != layout(expected):
        raise ModelMismatch("its model does not match the server's; use the same release and start")
    if not all(np.abs(value).max() < _LARGEST_WEIGHT for value in weights.values()):
        raise InputError("the weights that came are NaN, infinite or far too large")


def plain_mean(weights: list[Weights]) -> Weights:
    """θ_g. A small site counts as much as a large one."""
    return {name: np.mean([site[name] for site in weights], axis=0) for name in weights[0]}


def personalised(local: Weights, shared: Weights, fraction: float) -> Weights:
    """θ_p = λ θ_k + (1 − λ) θ_g."""
    return {name: fraction * local[name] + (1 - fraction) * shared[name] for name in local}
