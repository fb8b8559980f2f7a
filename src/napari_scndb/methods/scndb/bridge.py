r"""The Brownian bridge between a start image (m = 0) and an end image (m = 1), with m = t / T."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor

Noise = Callable[[], Tensor]


def variance(m: Tensor) -> Tensor:
    r"""Eq. 2: :math:`\sigma = 2 (m - m^2)`, zero at both ends."""
    return 2 * (m - m * m)


def bridge_state(start: Tensor, end: Tensor, m: Tensor, noise: Tensor) -> Tensor:
    r"""Eq. 2: :math:`x_t = (1 - m) x_0 + m y_0 + \sqrt\sigma \epsilon`.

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


class BrownianBridge:
    """The network's output is its estimate of the start image."""

    def state(self, start: Tensor, end: Tensor, m: Tensor, noise: Tensor) -> Tensor:
        return bridge_state(start, end, m, noise)

    def target(self, start: Tensor, state: Tensor, m: Tensor, noise: Tensor) -> Tensor:
        """What the network should put out for this state."""
        return start

    def estimate(self, output: Tensor, state: Tensor, m: float) -> Tensor:
        return output

    def first_state(self, end: Tensor, draw_noise: Noise) -> Tensor:
        return end

    def step(
        self, state: Tensor, estimate: Tensor, m_now: float, m_next: float, noise: Tensor
    ) -> Tensor:
        return reverse_step(state, estimate, m_now, m_next, noise)

    def sample(
        self,
        network: Callable[[Tensor, Tensor], Tensor],
        end: Tensor,
        n_steps: int,
        n_times: int,
        draw_noise: Noise,
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Eq. 3 down to the start: each step's time, state and estimate. The last is the result.

        One step on a bridge draws no noise.
        """
        state = self.first_state(end, draw_noise)
        for m_now, m_next in step_times(n_steps, n_times):
            output = network(state, torch.full((len(end),), m_now, device=end.device))
            estimate = self.estimate(output, state, m_now)
            yield round(m_now * n_times), state, estimate
            if m_next > 0:
                state = self.step(state, estimate, m_now, m_next, draw_noise())
