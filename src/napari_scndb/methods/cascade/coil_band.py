"""Some rows of the coil images during a step. Rows are independent in all that happens here."""

from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import fft, ifft

from napari_scndb.physics.coils.kernel import Kernel
from napari_scndb.physics.coils.power import coil_power, row_power

_SENSE_REGULARISATION = 0.005


class CombinedCoils(NamedTuple):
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
    completed: Tensor
    """The spectrum of ``coils``, after the last stage."""
    solved: Tensor | None
    hints: tuple[Tensor, Tensor] | None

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
        weak = weak_kernel(spectrum)
        self.weakly_filled = ifft(weak.mul_(_limit(weak, spectrum, 0.8)).add_(spectrum))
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
                self.solved = self.maps * self._solve(image)
            if self.hints is None or map_change is not None:
                self.hints = self.combine(self.weakly_filled), self.combine(self.solved)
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
        # A weight that varies along a row leaks into the measured lines, so they go in last.
        self.proposal, filled = proposal, self._filled(proposal, self._lacking(proposal), spread)
        self.completed = fft(filled).mul_(self.missing).add_(self.spectrum)
        self.coils = ifft(self.completed)

    def _start(self, proposal: Tensor) -> None:
        self.solved = self.hints = None
        self._correct(proposal, 0.7)

    def _correct(self, proposal: Tensor, spread: Tensor | float) -> None:
        lacking = self._lacking(proposal)
        self.proposal, self.mismatch = proposal, ifft(lacking)
        self.coils = self._filled(proposal, lacking, spread).add_(self.mismatch)

    def _lacking(self, coils: Tensor) -> Tensor:
        return fft(coils).mul_(-self.fixed).add_(self.spectrum)

    def _filled(self, proposal: Tensor, lacking: Tensor, spread: Tensor | float) -> Tensor:
        fill = self.kernel(lacking)
        fraction = spread * _limit(fill, lacking, 2.2)
        return torch.addcmul(proposal, ifft(fill), fraction.to(fill.dtype))

    def _take_maps(self, maps: Tensor) -> None:
        self.maps = maps * (coil_power(maps) + 1e-16).rsqrt()
        self.conjugate = self.maps.conj_physical()

    def _solve(self, image: Tensor) -> Tensor:
        """``image`` after the best step down SENSE's misfit, each row for itself."""
        if self.maps.shape[1] == 1:
            return image
        slope = self.combine(ifft(self._lacking(self.maps * image)))
        norm = row_power(slope)
        seen = row_power(fft(self.maps * slope, norm="ortho").mul_(self.fixed))
        change = slope * (norm / (seen + _SENSE_REGULARISATION * norm + 1e-20))
        return image + change * _limit(change, image, 0.7)


def _limit(values: Tensor, source: Tensor, most: float) -> Tensor:
    """The factor that leaves no row of ``values`` over ``most`` times that of ``source``.

    A kernel or maps from very few lines can amplify without bound, step after step.
    """
    return (most**2 * row_power(source) / (row_power(values) + 1e-30)).clamp_(max=1).sqrt_()
