"""How a site judges weights: by their error on measured samples of the slices that it withheld."""

import numpy as np
import torch

from napari_scndb.methods.cascade.networks import CascadeNetworks
from scndb_training.federated.hiding import hide_lines, like_lines
from scndb_training.federated.local import Task, refine
from scndb_training.federated.scans import SiteSlice

_JUDGED_STEPS = 2
_FEWEST_DRAWS = 3


def n_draws(slices: list[SiteSlice]) -> int:
    """Of masks for each slice. One mask hides so few lines that chance would judge."""
    return -(-_FEWEST_DRAWS // len(slices))


def withheld_tasks(
    start: CascadeNetworks, slices: list[SiteSlice], kept_fraction: float, device: str
) -> list[Task]:
    """The same at every call. Half hide measured lines, and half hide points along the readout.

    Training's task in the centre is not among them: its error falls even where no image improves.
    """
    rng, tasks = np.random.default_rng(0), []
    for own in slices:
        coils, turned = own.measured().to(device), refine(start, own, device).mT.contiguous()
        for _ in range(n_draws(slices)):
            given = hide_lines(own.lines, kept_fraction, rng)
            tasks.append(Task(coils, given, own.full_lines, own.lines & ~given))
            given = like_lines(own.lines, turned.shape[-1], rng)
            tasks.append(Task(turned, given, np.ones_like(given), np.outer(own.lines, ~given)))
    return tasks


@torch.no_grad()
def withheld_loss(networks: CascadeNetworks, tasks: list[Task]) -> float:
    """The geometric mean of the tasks' errors."""
    errors = [task.log_error([*task.predictions(networks, _JUDGED_STEPS, 0)][-1]) for task in tasks]
    return float(torch.stack(errors).mean().exp().nan_to_num(np.inf))
