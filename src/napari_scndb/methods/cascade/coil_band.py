"""A part of the coil images during a step, which aliases with no other part."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor

from napari_scndb.physics.coils.power import coil_power


class CombinedCoils(NamedTuple):
    """Coil images combined by the maps, each ``[batch, 1, row, column]``."""

    image: Tensor
    mismatch: Tensor
    """What the last proposal lacked on the measured lines."""
    by_weak_kernel: Tensor
    by_sense: Tensor
    power: Tensor
    """The sum of squares, which includes what the maps do not explain."""


class CoilBand(ABC):
    to_spectrum: Callable[..., Tensor]
    to_images: Callable[..., Tensor]
    power_of: Callable[..., Tensor]
    """The sum of squares over all that aliases together."""

    coils: Tensor
    completed: Tensor
    """The spectrum of ``coils``, after the last stage."""
    solved: tuple[Tensor, Tensor] | None
    hints: tuple[Tensor, Tensor] | None

    def __init__(self, spectrum: Tensor, maps: Tensor, proposal: Tensor, missing: Tensor) -> None:
        """``spectrum`` is measured, and ``missing`` is one on the samples to be restored."""
        self.spectrum, self.missing, self.fixed = spectrum, missing, 1 - missing
        self._take_maps(maps)
        self._start(proposal)

    def continued(self) -> "CoilBand":
        """The next step's band, with these maps and kernels."""
        band = copy(self)
        band._start(self.proposal.detach())
        return band

    def combine(self, coils: Tensor) -> Tensor:
        return (self.conjugate * coils).sum(dim=1, keepdim=True)

    def combined(self, map_change: Tensor | None) -> CombinedCoils:
        if map_change is not None:
            self._take_maps(map_change.add_(self.maps))
        image, mismatch = self.combine(self.coils), self.combine(self.mismatch)
        with torch.no_grad():
            if self.solved is None:
                self.solved = self._solve(image)
            if self.hints is None or map_change is not None:
                self.hints = self.combine(self.solved[0]), self.combine(self.solved[1])
            return CombinedCoils(image, mismatch, *self.hints, coil_power(self.coils))

    @torch.no_grad()
    def unexplained(self, to_knots: Tensor) -> tuple[Tensor, Tensor]:
        """The slope and the curvature of the maps' misfit, averaged along each row."""
        image = self.combine(self.coils)
        rest = torch.addcmul(self.coils, self.maps, -image).mul_(image.conj_physical())
        return rest @ to_knots, coil_power(image).to(rest.dtype) @ to_knots

    def propose(self, keep: Tensor, change: Tensor, spread: Tensor, is_last: bool) -> None:
        """Go on from ``keep * coils + maps * change``, with ``spread`` of the kernel's fill."""
        proposal = (self.maps * change).addcmul_(keep.to(change.dtype), self.coils)
        if not is_last:
            self._correct(proposal, spread)
            return
        # A weight that varies across the image leaks into the measured lines, so they go in last.
        self.proposal, filled = proposal, self._filled(proposal, self._lacking(proposal), spread)
        self.completed = self.to_spectrum(filled).mul_(self.missing).add_(self.spectrum)
        self.coils = self.to_images(self.completed)

    def _start(self, proposal: Tensor) -> None:
        self.solved = self.hints = None
        self._correct(proposal, 0.7)

    def _correct(self, proposal: Tensor, spread: Tensor | float) -> None:
        lacking = self._lacking(proposal)
        self.proposal, self.mismatch = proposal, self.to_images(lacking)
        self.coils = self._filled(proposal, lacking, spread, self.mismatch).add_(self.mismatch)

    def _lacking(self, coils: Tensor) -> Tensor:
        return self.to_spectrum(coils).mul_(-self.fixed).add_(self.spectrum)

    def _filled(
        self,
        proposal: Tensor,
        lacking: Tensor,
        spread: Tensor | float,
        mismatch: Tensor | None = None,
    ) -> Tensor:
        fill = self._fill(lacking, mismatch)
        fraction = spread * self._limit(fill, lacking, 2.2)
        return torch.addcmul(proposal, self.to_images(fill), fraction.to(fill.dtype))

    def _take_maps(self, maps: Tensor) -> None:
        self.maps = maps * (coil_power(maps) + 1e-16).rsqrt()
        self.conjugate = self.maps.conj_physical()

    def _filled_by(self, kernel: Callable[[Tensor], Tensor], spectrum: Tensor) -> Tensor:
        fill = kernel(spectrum)
        return self.to_images(fill.mul_(self._limit(fill, spectrum, 0.8)).add_(spectrum))

    def _limit(self, values: Tensor, source: Tensor, most: float) -> Tensor:
        """The factor that leaves no part of ``values`` over ``most`` times that of ``source``.

        A kernel or maps from very few lines can amplify without bound, step after step.
        """
        ratio = most**2 * self.power_of(source) / (self.power_of(values) + 1e-30)
        return ratio.clamp_(max=1).sqrt_()

    @abstractmethod
    def _fill(self, lacking: Tensor, mismatch: Tensor | None) -> Tensor:
        """The missing samples that go with the spectrum ``lacking``, whose images may be known."""

    @abstractmethod
    def _solve(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The coil images of the two hints."""
