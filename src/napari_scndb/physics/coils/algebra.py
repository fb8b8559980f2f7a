"""Linear algebra on small complex matrices. Apple's GPUs have none, so there the CPU does it."""

from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor

_WITHOUT_COMPLEX_ALGEBRA = ("mps",)
_NEWTON_SCHULZ_STEPS = 5


def _where_supported(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(operation)
    def run(*matrices: Tensor) -> Tensor:
        device = matrices[0].device
        if device.type not in _WITHOUT_COMPLEX_ALGEBRA:
            return operation(*matrices)
        return operation(*(matrix.cpu() for matrix in matrices)).to(device)

    return run


@_where_supported
def solve_from_right(system: Tensor, wanted: Tensor) -> Tensor:
    """``x`` with ``x @ system = wanted``."""
    return torch.linalg.solve_ex(system, wanted, left=False)[0]


@_where_supported
def inverse(matrices: Tensor) -> Tensor:
    return torch.linalg.inv_ex(matrices)[0]


def shifted_inverse(matrices: Tensor, shift: float) -> Tensor:
    """With ``shift`` added to the diagonal."""
    return inverse(matrices + shift * torch.eye(matrices.shape[-1], device=matrices.device))


@_where_supported
def eigenvectors(hermitian: Tensor) -> Tensor:
    """As columns, from the weakest to the strongest."""
    return torch.linalg.eigh(hermitian).eigenvectors


@_where_supported
def orthonormal(matrices: Tensor) -> Tensor:
    """The nearest matrices whose columns are orthonormal."""
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    return left @ right


def made_orthonormal(matrices: Tensor) -> Tensor:
    """The same for singular values from 0.7 to 1, as between two aligned bases (Newton-Schulz).

    A GPU decomposes matrices of over 32 rows one at a time, but multiplies them all at once.
    """
    for _ in range(_NEWTON_SCHULZ_STEPS):
        matrices = matrices.lerp(matrices @ (matrices.mH @ matrices), -0.5)
    return matrices
