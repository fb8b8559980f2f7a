"""Sums over complex tensors, which are several times faster than their plain forms."""

import torch
from torch import Tensor


def power_of(values: Tensor) -> Tensor:
    """Each value's squared magnitude."""
    return torch.addcmul(values.real.square(), values.imag, values.imag)


def coil_power(coils: Tensor, dim: int = 1) -> Tensor:
    """The sum of squares over the coils' axis ``dim``, which stays with a length of one."""
    return real_inner(coils, coils, dim % coils.ndim)


def real_inner(one: Tensor, other: Tensor, dim: int) -> Tensor:
    """The real part of the inner product over ``one``'s axis ``dim``, counted from the first."""
    summed = (torch.view_as_real(one) * torch.view_as_real(other)).sum(dim=dim, keepdim=True)
    return summed[..., 0] + summed[..., 1]


def large_coil_power(coils: Tensor) -> Tensor:
    """:func:`coil_power` over the second axis, for more coils than fit the processor's cache."""
    parts = torch.view_as_real(coils)
    squares = weighted_sum(parts, parts)
    return squares[..., 0] + squares[..., 1]


def row_power(coils: Tensor) -> Tensor:
    """The sum of squares over coils and columns, ``[batch, 1, row, 1]``, without a gradient."""
    norms = torch.linalg.vector_norm(torch.view_as_real(coils.detach()), dim=(3, 4))
    return norms.square_().sum(dim=1, keepdim=True)[..., None]


def weighted_sum(weights: Tensor, images: Tensor) -> Tensor:
    """Over the second axis. Adding one at a time keeps the sum in the processor's cache."""
    pairs = zip(weights.split(1, dim=1), images.split(1, dim=1), strict=True)
    total = torch.mul(*next(pairs))
    for weight, image in pairs:
        total.addcmul_(weight, image)
    return total
