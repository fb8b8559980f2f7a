"""From NumPy to the device that torch works on."""

import torch
from numpy.typing import NDArray
from torch import Tensor


def on_device(array: NDArray, device: torch.device | str) -> Tensor:
    """A plain copy to a GPU would first wait for all of its work, and so leave it idle."""
    # CUDA takes the values before it returns. Apple's driver may read them after they are freed.
    return torch.from_numpy(array).to(device, non_blocking=torch.device(device).type != "mps")
