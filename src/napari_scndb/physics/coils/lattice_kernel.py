"""GRAPPA's kernel for a 2-D lattice, such as CAIPIRINHA's (Blaimer et al., 2006).

Spectra are ``[batch, coil, row, column]`` in the order of ``torch.fft.fft2``.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.physics.coils.algebra import solve_from_right
from napari_scndb.physics.coils.plane_maps import balanced, take_block
from napari_scndb.physics.encoding import PlaneEncoding
from napari_scndb.physics.patterns import Lattice
from napari_scndb.physics.tensors import on_device

_FEWEST_SOURCES = 6
# So many targets' sources stay in a CPU's caches.
_TARGETS_AT_ONCE = 2048


@dataclass(frozen=True)
class _Coset:
    """The skipped samples that lie alike among the lattice's, with their normal equations."""

    targets: NDArray
    sources: NDArray
    gram: Tensor
    cross: Tensor


class LatticeCalibration:
    """The least-squares problem for the skipped samples, posed on the block ``spans``.

    Those whose neighbours do not fit into the block stay empty.
    """

    def __init__(self, spectrum: Tensor, encoding: PlaneEncoding, spans: tuple[slice, ...]) -> None:
        assert encoding.lattice
        lattice, (top, left) = encoding.lattice
        self.shape, self.device = encoding.measured.shape, spectrum.device
        block = take_block(spectrum, spans)
        rows, columns = np.nonzero(encoding.full_lines & ~encoding.measured)
        cosets = lattice.coset(rows - top, columns - left)
        self.cosets: list[_Coset] = []
        for coset in range(1, lattice.rate):
            offsets = _nearest_samples(lattice, coset)
            windows = _windows(block, offsets)
            if windows is None:
                continue
            own = np.stack([rows, columns])[:, cosets == coset]
            targets, sources = self._with_sources(own, offsets, encoding.measured)
            products = windows @ windows[:, spectrum.shape[1] :].mH / windows.shape[-1]
            cross, gram = products[:, : spectrum.shape[1]], products[:, spectrum.shape[1] :]
            self.cosets.append(_Coset(targets, sources, gram, cross))

    @property
    def n_filled(self) -> int:
        return sum(len(coset.targets) for coset in self.cosets)

    def kernel(self, regularisation: float | NDArray) -> "LatticeKernel":
        """``regularisation`` is a fraction of the block's power: one number, or one per sample."""
        strengths = np.fft.ifftshift(np.broadcast_to(regularisation, self.shape)).ravel()
        sources, weights, filled = [], [], [np.zeros(0, int)]
        for coset in self.cosets:
            own = strengths[coset.targets]
            identity = torch.eye(coset.gram.shape[-1], device=self.device)
            for value in np.unique(own):
                system = coset.gram + float(value) * identity
                weights.append(solve_from_right(system, coset.cross).mT.contiguous())
                sources.append(on_device(coset.sources[own == value], self.device))
                filled.append(coset.targets[own == value])
        targets = np.concatenate(filled)
        # Where each sample stands among the filled ones; the others take a zero from the end.
        order = np.full(len(strengths), len(targets))
        order[targets] = np.arange(len(targets))
        return LatticeKernel(sources, weights, on_device(order, self.device))

    def _with_sources(
        self, targets: NDArray, offsets: NDArray, measured: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Flat indices of the targets that have most of their sources, and of those sources.

        A source that was not measured is the target itself, which is zero.
        """
        places, size = targets[..., None] + offsets[:, None], np.reshape(self.shape, (2, 1, 1))
        rows, columns = places % size
        is_there = ((places >= 0) & (places < size)).all(axis=0) & measured[rows, columns]
        flat = np.fft.fftshift(np.arange(measured.size).reshape(self.shape))
        own = flat[targets[0], targets[1]]
        is_filled = is_there.mean(axis=1) >= 0.5
        return own[is_filled], np.where(is_there, flat[rows, columns], own[:, None])[is_filled]


@dataclass(frozen=True)
class LatticeKernel:
    sources: list[Tensor]
    weights: list[Tensor]
    order: Tensor

    def __call__(self, spectrum: Tensor) -> Tensor:
        """The skipped samples, from the measured ones of ``spectrum``; zero elsewhere."""
        batch, n_coils = spectrum.shape[:2]
        by_sample = spectrum.flatten(2).mT.contiguous()
        parts = [
            by_sample.index_select(1, some.flatten()).view(batch, len(some), -1) @ weights
            for sources, weights in zip(self.sources, self.weights, strict=True)
            for some in sources.split(_TARGETS_AT_ONCE)
        ]
        filled = torch.cat([*parts, spectrum.new_zeros(batch, 1, n_coils)], dim=1)
        return filled.index_select(1, self.order).mT.contiguous().view_as(spectrum)


def _nearest_samples(lattice: Lattice, coset: int) -> NDArray:
    """``[2, source]``: the rows and columns from a skipped sample to the nearest measured ones."""
    column, row = divmod(coset, lattice.partition_step)
    reach = 2 * max(lattice.line_step, lattice.partition_step)
    offsets = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    offsets = offsets[:, lattice.coset(offsets[0] + row, offsets[1] + column) == 0]
    # Under whole lines, the nearest few would all lie on one line.
    distances = np.hypot(
        offsets[0] / lattice.partition_step**0.5, offsets[1] / lattice.line_step**0.5
    )
    return offsets[:, distances <= np.sort(distances)[_FEWEST_SOURCES - 1] + 1e-9]


def _windows(block: Tensor, offsets: NDArray) -> Tensor | None:
    """``[batch, value, position]``: a target's coils and then its sources'. None if none fit."""
    offsets = np.pad(offsets, [(0, 0), (1, 0)])
    height, width = block.shape[-2:] - np.ptp(offsets, axis=1)
    if min(height, width) < 1 or height * width < 2 * offsets.shape[1]:
        return None
    starts = (offsets - offsets.min(axis=1, keepdims=True)).T.tolist()
    parts = [block[..., top : top + height, left : left + width] for top, left in starts]
    return balanced(torch.cat(parts, dim=1).flatten(2))
