"""Algorithm 1: each network's estimate becomes the end of a bridge for the other one."""

from collections.abc import Callable

from torch import Tensor

from napari_scndb.methods.scndb.bridge import bridge_state

Network = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From a state, its m and its bridge's end image to an estimate of the bridge's start."""


def outer_estimate(network: Network, start: Tensor, end: Tensor, m1: Tensor, eps: Tensor) -> Tensor:
    r"""Eq. 7: :math:`\bar x = x_{t_1} - \epsilon_{\theta_1}(x_{t_1}, t_1)`, from Eq. 2's state.

    With θ2, and the images the other way round, it is :math:`\bar y`.
    """
    return network(bridge_state(start, end, m1, eps), m1, end)


def nested_state(start: Tensor, estimate: Tensor, m2: Tensor, eps: Tensor, k: float) -> Tensor:
    r"""Eq. 8: :math:`y'_{t_2} = (1 - m_2) y_0 + m_2 \bar x + k \sqrt{\sigma_2} \epsilon`.

    From :math:`x_0` and :math:`\bar y` it is :math:`x'_{t_2}`.
    """
    return bridge_state(start, estimate, m2, k * eps)


def return_estimate(
    network: Network, start: Tensor, estimate: Tensor, m2: Tensor, eps: Tensor, k: float
) -> Tensor:
    r"""Eq. 9: :math:`\bar{\bar y} = y'_{t_2} - \epsilon_{\theta_2}(y'_{t_2}, t_2)`, and likewise
    :math:`\bar{\bar x}`. Its gradient reaches the other network through ``estimate``."""
    return network(nested_state(start, estimate, m2, eps, k), m2, estimate)
