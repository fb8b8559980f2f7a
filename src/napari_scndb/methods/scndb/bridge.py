r"""The Brownian bridge between a start image (m = 0) and an end image (m = 1), with m = t / T."""

from collections.abc import Iterator
from itertools import pairwise

from torch import Tensor


def variance(m: Tensor) -> Tensor:
    r""":math:`\sigma = 2 (m - m^2)`, zero at both ends."""
    return 2 * (m - m * m)


def bridge_state(start: Tensor, end: Tensor, m: Tensor, noise: Tensor) -> Tensor:
    r"""Eq. 2 and 8: :math:`x_t = (1 - m) x_0 + m y_0 + \sqrt\sigma \epsilon`.

    ``m`` is ``[batch]``; ``noise`` is :math:`\epsilon` times any scale.
    """
    m = m[:, None, None, None]
    return (1 - m) * start + m * end + variance(m).sqrt() * noise


def step_times(n_steps: int, n_times: int) -> Iterator[tuple[float, float]]:
    """Each step's m and the next one's, evenly spaced from 1 down to 0."""
    return pairwise(round(n_times * step / n_steps) / n_times for step in range(n_steps, -1, -1))


def reverse_step(
    state: Tensor, estimate: Tensor, m_now: float, m_next: float, noise: Tensor
) -> Tensor:
    r"""Eq. 3 for any step, with :math:`r = m_s / m_t`.

    .. math:: x_s = \hat x_0 + r (x_t - \hat x_0) + \sqrt{2 m_s (1 - r)} z
    """
    ratio = m_next / m_now
    return estimate + ratio * (state - estimate) + (2 * m_next * (1 - ratio)) ** 0.5 * noise
