"""Hints for a magnitude image with a known mask, from an explicit model of its phase and coils."""

import torch
from torch import Tensor

from napari_scndb.methods.cascade.aliased_waves import N_WAVES, AliasedWaves
from napari_scndb.physics.coils.algebra import solve_from_right
from napari_scndb.physics.coils.power import real_inner
from napari_scndb.physics.smoothing import Smoother

_KNOTS_PER_WIDTH, _FIT_STRIDE = 12, 4
_REGULARISATION, _NORM_WEIGHT = 1e-5, 1.0
# Pixels darker than this count as this bright when the fit weighs them.
_DARK = 0.1
_FLOOR = 0.01
N_FITTED_HINTS = 2


class SensitivityGuide:
    r"""Explains the zero-filled image :math:`y` as :math:`\mathrm{rss}(F^{-1} M F (S x))`.

    Along a row, each coil's sensitivity times the object's phase is a sum of slow waves,
    :math:`S_c = \sum_k s_{ck} e_k`. With :math:`b_k = F^{-1} M F (e_k x)`,

    .. math:: y^2 = b^H G b, \qquad G_{kl} = \sum_c s_{ck}^* s_{cl}

    That is linear in the Gram matrix :math:`G`, whatever the number of coils. So least squares
    gives :math:`G` for each band of rows, where a search for :math:`S` takes hundreds of steps.
    """

    def __init__(self, zero_filled: Tensor, mask: Tensor, knots: Tensor | None = None) -> None:
        """``knots`` are those of an earlier fit to go on from."""
        self.zero_filled, self.n_fits = zero_filled[:, 0], 0
        self.waves = AliasedWaves(mask)
        self.to_knots, self.from_knots = Smoother(zero_filled, _KNOTS_PER_WIDTH).rows
        # Unrelated waves: ghosts from afar add in power, as they do on average over all coils.
        self.prior = torch.eye(N_WAVES, device=mask.device).flatten()
        start = self.prior.expand(len(zero_filled), len(self.to_knots), -1)
        self.knots = start if knots is None else knots
        norms = _products(self.waves.values)
        unit_norm = _NORM_WEIGHT * norms @ norms.T / mask.shape[-1]
        self.system = unit_norm + _REGULARISATION * torch.eye(len(norms), device=mask.device)

    def __call__(self, estimate: Tensor) -> Tensor:
        """The step that lessens the misfit, and the misfit: ``[batch, 2, row, column]``."""
        aliased = self.waves.forward(estimate[:, 0])
        with torch.no_grad():
            self._fit(aliased)
            mixed = self._gram() @ aliased
        power = real_inner(mixed, aliased, dim=2).squeeze(2)
        # A fitted G need not be positive.
        size = (self.zero_filled + power.detach().abs().sqrt()) / 2 + _FLOOR
        # y less its prediction. ``mixed`` has no gradient, so ``power`` counts twice for that.
        misfit = (self.zero_filled.square() + power.detach() - 2 * power) / (2 * size)
        step = self.waves.adjoint(mixed * (misfit / size)[:, :, None])
        # Under very few lines a fit can go astray, and unbounded hints would then grow and grow.
        return torch.stack([step, misfit], dim=1).clamp(-1, 1)

    def _gram(self) -> Tensor:
        """A real matrix holds a Hermitian one: its symmetric part is the real part."""
        packed = (self.from_knots @ self.knots).unflatten(-1, (N_WAVES, N_WAVES))
        return torch.complex(packed + packed.mT, packed - packed.mT) / 2

    def _fit(self, aliased: Tensor) -> None:
        """Corrects the knots from one row in a few. The next fit takes the rows after those."""
        rows = slice(self.n_fits % _FIT_STRIDE, None, _FIT_STRIDE)
        self.n_fits += 1
        measured = self.zero_filled[:, rows].square()
        weight = (measured.shape[-1] * (measured + _DARK**2)).rsqrt()
        products = _products(aliased[:, rows] * weight.sqrt()[:, :, None])
        fitted = (self.from_knots[rows] @ self.knots)[:, :, None] @ products
        misfit = (measured * weight)[:, :, None] - fitted
        to_knots = _FIT_STRIDE * self.to_knots[:, rows]
        curvature = to_knots @ (products @ products.mT).flatten(-2)
        system = curvature.unflatten(-1, self.system.shape) + self.system
        # The prior's sensitivities have a norm of one too, so both pull towards it.
        slope = to_knots @ (misfit @ products.mT)[:, :, 0] + (self.prior - self.knots) @ self.system
        self.knots = self.knots + solve_from_right(system, slope[:, :, None])[:, :, 0]


def _products(values: Tensor) -> Tensor:
    """``[..., wave², column]``: what each entry of a packed Gram matrix multiplies."""
    real, imaginary = values.real.contiguous(), values.imag.contiguous()
    plus, minus = (real + imaginary)[..., :, None, :], (imaginary - real)[..., :, None, :]
    products = (plus * real[..., None, :, :]).addcmul_(minus, imaginary[..., None, :, :])
    return products.flatten(-3, -2)
