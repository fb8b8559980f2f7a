"""Muon for convolutions and AdamW for the rest, as one optimiser.

torch's own Muon takes only matrices and works in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from scndb_training.recipes.recipe import Recipe


class MuonAdamW(torch.optim.AdamW):
    """AdamW, except that groups marked ``orthogonal`` step along their orthogonalised momentum."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if group["orthogonal"]:
                    for weight in group["params"]:
                        self._orthogonal_step(weight, group)
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group["orthogonal"]]
        super().step()
        self.param_groups = groups
        return loss

    def _orthogonal_step(self, weight: Tensor, group: dict[str, Any]) -> None:
        if weight.grad is None:
            return
        momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
        # AdamW expects a step count in every state that it loads.
        self.state[weight].setdefault("step", torch.zeros(()))
        momentum.lerp_(weight.grad, 0.05)
        direction = _orthogonalise(weight.grad.lerp(momentum, 0.95).flatten(1))
        # This size gives the update the RMS of an AdamW step, so one learning rate serves both.
        size = 0.2 * max(direction.shape) ** 0.5
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(direction.reshape(weight.shape), alpha=group["lr"] * size)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards one by Newton-Schulz iteration (Jordan et al., 2024)."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


def make_optimizer(
    networks: nn.Module, learning_rate: float, weight_decay: float = 0.0, muon: bool = True
) -> MuonAdamW:
    def is_orthogonal(name: str, weight: Tensor) -> bool:
        return muon and weight.ndim == 4 and ".output." not in name

    groups = [
        {
            "params": [w for n, w in networks.named_parameters() if is_orthogonal(n, w) == choice],
            "orthogonal": choice,
        }
        for choice in (True, False)
    ]
    return MuonAdamW(groups, learning_rate, weight_decay=weight_decay, foreach=True)


def learning_rate_factor(recipe: Recipe, step: int, progress: float) -> float:
    """A linear warm-up, a plateau and a linear fall to zero as ``progress`` reaches 1."""
    warmup = (step + 1) / (recipe.warmup_steps + 1)
    cooldown = (1 - progress) / max(recipe.cooldown_share, 1 / recipe.steps)
    return min(warmup, cooldown, 1.0)
