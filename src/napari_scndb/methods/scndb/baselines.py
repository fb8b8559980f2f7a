"""DDPM and I2SB, the paper's other baselines. BBDM is the bridge without CDEM and θ2."""

import math

import torch
from torch import Tensor

from napari_scndb.methods.scndb.bridge import (
    BrownianBridge,
    Noise,
    bridge_state,
    reverse_step,
)


class SchrodingerBridge(BrownianBridge):
    r"""I2SB (Liu et al., 2023): the same bridge on a clock that runs fastest in the middle.

    The network adds :math:`(x_0 - x_t) / \sigma_t` to its state.
    """

    # The square root of the diffusion rate rises by this fraction until the middle, then falls.
    _RISE = 0.37
    _END_STD = 0.19

    def _clock(self, m: Tensor) -> Tensor:
        nearer_end = torch.minimum(m, 1 - m)
        elapsed = ((1 + 2 * self._RISE * nearer_end) ** 3 - 1) / ((1 + self._RISE) ** 3 - 1) / 2
        return torch.where(m <= 0.5, elapsed, 1 - elapsed)

    def _sigma(self, m: Tensor) -> Tensor:
        return self._END_STD * self._clock(m).sqrt()

    def state(self, start: Tensor, end: Tensor, m: Tensor, noise: Tensor) -> Tensor:
        return bridge_state(start, end, self._clock(m), noise)

    def target(self, start: Tensor, state: Tensor, m: Tensor, noise: Tensor) -> Tensor:
        return state + (start - state) / self._sigma(m)[:, None, None, None]

    def estimate(self, output: Tensor, state: Tensor, m: float) -> Tensor:
        return state + (output - state) * float(self._sigma(torch.tensor(m)))

    def step(
        self, state: Tensor, estimate: Tensor, m_now: float, m_next: float, noise: Tensor
    ) -> Tensor:
        now, then = self._clock(torch.tensor([m_now, m_next])).tolist()
        return reverse_step(state, estimate, now, then, noise)


class Diffusion(BrownianBridge):
    """DDPM (Ho et al., 2020): from pure noise, with a network that puts out the noise.

    States are on its scale, where images run from -1 to 1.
    """

    _BRIGHTEST = 2.0

    @staticmethod
    def _log_signal(m: Tensor | float) -> Tensor:
        """log ᾱ of the linear schedule from 1e-4 to 0.02 in 1,000 steps."""
        return torch.as_tensor(-0.1 * m - 9.95 * m * m)

    def state(self, start: Tensor, end: Tensor, m: Tensor, noise: Tensor) -> Tensor:
        signal = self._log_signal(m).exp()[:, None, None, None]
        return signal.sqrt() * (2 * start - 1) + (1 - signal).sqrt() * noise

    def target(self, start: Tensor, state: Tensor, m: Tensor, noise: Tensor) -> Tensor:
        return noise

    def estimate(self, output: Tensor, state: Tensor, m: float) -> Tensor:
        signal = math.exp(self._log_signal(m))
        clean = (state - (1 - signal) ** 0.5 * output) / signal**0.5
        return ((clean + 1) / 2).clamp(0, self._BRIGHTEST)

    def first_state(self, end: Tensor, draw_noise: Noise) -> Tensor:
        return draw_noise()

    def step(
        self, state: Tensor, estimate: Tensor, m_now: float, m_next: float, noise: Tensor
    ) -> Tensor:
        now, then = (math.exp(self._log_signal(m)) for m in (m_now, m_next))
        beta = 1 - now / then
        mean = then**0.5 * beta * (2 * estimate - 1) + (1 - beta) ** 0.5 * (1 - then) * state
        return mean / (1 - now) + (beta * (1 - then) / (1 - now)) ** 0.5 * noise


PROCESSES = {"bridge": BrownianBridge(), "i2sb": SchrodingerBridge(), "ddpm": Diffusion()}
