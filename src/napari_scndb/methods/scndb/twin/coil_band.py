"""Some rows of the coil images during a step. Rows are independent in all that happens here."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import fft, ifft

from napari_scndb.physics.kernel import Kernel

_SOLVER_ITERATIONS, _SOLVER_RIDGE = 6, 0.005


class Evidence(NamedTuple):
    """Coil images combined by the maps, each ``[batch, 1, row, column]``."""

    image: Tensor
    mismatch: Tensor
    """What the last proposal lacked on the measured lines."""
    by_weak_kernel: Tensor
    by_sense: Tensor
    power: Tensor
    """The sum of squares, which includes what the maps do not explain."""


class CoilBand:
    coils: Tensor

    def __init__(
        self,
        spectrum: Tensor,
        maps: Tensor,
        proposal: Tensor,
        missing: Tensor,
        kernel: Kernel,
        weak_kernel: Kernel,
    ) -> None:
        """``spectrum`` is measured, and ``missing`` is one on the lines to be restored."""
        self.spectrum, self.kernel = spectrum, kernel
        self.missing, self.fixed = missing, 1 - missing
        self.weakly_filled = ifft(_limited(weak_kernel(spectrum), spectrum, 0.8).add_(spectrum))
        self.solved: Tensor | None = None
        self._take_maps(maps)
        self._correct(proposal, 0.7)

    def combine(self, coils: Tensor) -> Tensor:
        return (self.conjugate * coils).sum(dim=1, keepdim=True)

    def evidence(self, map_change: Tensor | None) -> Evidence:
        if map_change is not None:
            self._take_maps(map_change.add_(self.maps))
        image, mismatch = self.combine(self.coils), self.combine(self.mismatch)
        with torch.no_grad():
            if self.solved is None:
                self.solved = self.maps * self._solve(image)
            weak, sense = self.combine(self.weakly_filled), self.combine(self.solved)
            return Evidence(image, mismatch, weak, sense, coil_power(self.coils))

    @torch.no_grad()
    def unexplained(self, to_knots: Tensor) -> tuple[Tensor, Tensor]:
        """The slope and the curvature of the maps' misfit, averaged along each row."""
        image = self.combine(self.coils)
        rest = (self.coils - self.maps * image).mul_(image.conj_physical())
        return rest @ to_knots, coil_power(image).to(rest.dtype) @ to_knots

    def propose(self, keep: Tensor, change: Tensor, spread: Tensor, is_last: bool) -> None:
        """Go on from ``keep * coils + maps * change``, with ``spread`` of the kernel's fill."""
        proposal = (self.maps * change).add_(keep * self.coils)
        if not is_last:
            self._correct(proposal, spread)
            return
        # A gate that varies along a row leaks into the measured lines, so they go in last.
        self.proposal, filled = proposal, (self._fill(self._lacking(proposal)) * spread) + proposal
        self.coils = ifft((fft(filled) * self.missing).add_(self.spectrum))

    def _correct(self, proposal: Tensor, spread: Tensor | float) -> None:
        lacking = self._lacking(proposal)
        self.proposal, self.mismatch = proposal, ifft(lacking)
        self.coils = (self._fill(lacking) * spread).add_(self.mismatch).add_(proposal)

    def _lacking(self, coils: Tensor) -> Tensor:
        return self.spectrum - fft(coils) * self.fixed

    def _fill(self, lacking: Tensor) -> Tensor:
        return ifft(_limited(self.kernel(lacking), lacking, 2.2))

    def _take_maps(self, maps: Tensor) -> None:
        self.maps = maps * (coil_power(maps) + 1e-16).rsqrt()
        self.conjugate = self.maps.conj_physical()

    def _solve(self, image: Tensor) -> Tensor:
        """``image`` after conjugate gradients on SENSE's equations, each row for itself."""
        if self.maps.shape[1] == 1:
            return image
        direction = slope = self.combine(ifft(self._lacking(self.maps * image)))
        norm, change = _dot(slope, slope), torch.zeros_like(image)
        for _ in range(_SOLVER_ITERATIONS):
            bent = self.combine(ifft(fft(self.maps * direction).mul_(self.fixed)))
            bent.add_(direction, alpha=_SOLVER_RIDGE)
            length = norm / (_dot(direction, bent) + 1e-20)
            change, slope = change + length * direction, slope - length * bent
            earlier, norm = norm, _dot(slope, slope)
            direction = slope + norm / (earlier + 1e-20) * direction
        return image + _limited(change, image, 0.7)


def coil_power(coils: Tensor) -> Tensor:
    """The sum of squares over coils, ``[batch, 1, row, column]``."""
    parts = torch.view_as_real(coils)
    squares = (parts * parts).sum(dim=1, keepdim=True)
    return squares[..., 0] + squares[..., 1]


def _dot(one: Tensor, other: Tensor) -> Tensor:
    """The real inner product of each row, over all coils."""
    products = (torch.view_as_real(one) * torch.view_as_real(other)).flatten(3)
    return products.sum(dim=3, keepdim=True).sum(dim=1, keepdim=True)


def _limited(values: Tensor, source: Tensor, most: float) -> Tensor:
    """``values``, with no row over ``most`` times as large as that of ``source``.

    A kernel or maps from very few lines can amplify without bound, step after step.
    """
    ours, theirs = (_dot(rows, rows) for rows in (values.detach(), source.detach()))
    return values * (most**2 * theirs / (ours + 1e-30)).clamp(max=1).sqrt()
