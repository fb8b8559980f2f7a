"""Muon for convolutions and AdamW for the rest, as one optimiser.

torch's own Muon takes only matrices and works in bfloat16, which most CPUs emulate slowly.
"""

from collections import defaultdict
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
                    self._orthogonal_step(group)
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group["orthogonal"]]
        super().step()
        self.param_groups = groups
        return loss

    def _orthogonal_step(self, group: dict[str, Any]) -> None:
        alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                alike[weight.shape].append(weight)
        for weights in alike.values():
            directions = _orthogonalise(torch.stack([self._momentum(w) for w in weights]))
            # This size gives the update the RMS of an AdamW step, so one learning rate serves both.
            size = 0.2 * max(directions.shape[1:]) ** 0.5
            for weight, direction in zip(weights, directions, strict=True):
                stored = _channels_last(weight.mul_(1 - group["lr"] * group["weight_decay"]))
                stored.sub_(direction.reshape(stored.shape), alpha=group["lr"] * size)

    def _momentum(self, weight: Tensor) -> Tensor:
        """Nesterov's, as a matrix with a row for each output channel."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            # AdamW expects a step count in every state that it loads.
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 0.05), 0.95)
        return _channels_last(ahead).flatten(1)


def _channels_last(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value towards one by Newton-Schulz iteration (Jordan et al., 2024)."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    # The iteration runs on the small Gram matrices, and meets the wide ones once at each end.
    gram = matrices @ matrices.mT
    identity = torch.eye(gram.shape[1], device=gram.device)
    product = identity
    for _ in range(5):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315) + 3.4445 * identity
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrices


def make_optimizer(
    networks: nn.Module, learning_rate: float, weight_decay: float = 0.0, muon: bool = True
) -> MuonAdamW:
    def is_orthogonal(name: str, weight: Tensor) -> bool:
        return muon and weight.ndim == 4 and not any(end in name for end in (".read_", ".output."))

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
