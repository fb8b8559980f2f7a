"""GRAPPA's kernel, which fills each gap in k-space from the lines on either side of it.

It works after the inverse FFT along the readout, where it has weights of its own in every row.
Spectra are ``[batch, coil, row, line]`` in the order of ``torch.fft.fft``; masks are over centred
k-space, and one mask serves the batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.physics.coils.algebra import solve_from_right
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.masks import Lines
from napari_scndb.physics.smoothing import mix_rows
from napari_scndb.physics.tensors import on_device

_LONGEST_GAP = 20
_WEIGHTS_AT_ONCE = 4_000_000


class NearbyRows:
    """Weights fitted at knots, each on the rows around it. It suits strips as well as slices."""

    def __init__(self, height: int, spacing: float, device: torch.device) -> None:
        n_intervals = max(round((height - 1) / spacing), 1)
        distance = np.abs(np.arange(height) - np.linspace(0, height - 1, n_intervals + 1)[:, None])
        gaussian = np.exp(-0.5 * (distance / spacing) ** 2) * (distance < 3 * spacing)
        linear = np.maximum(1 - distance.T * n_intervals / max(height - 1, 1), 0)
        self.pooling, self.interpolation = (
            on_device((weights / weights.sum(axis=1, keepdims=True)).astype("f"), device)
            for weights in (gaussian, linear)
        )

    def smoothed(self, power: Tensor) -> Tensor:
        return self.interpolation @ (self.pooling @ power)

    def pooled(self, products: Tensor) -> Tensor:
        return _along_rows(self.pooling, products)

    def interpolated(self, knots: Tensor, rows: slice = slice(None)) -> Tensor:
        return _along_rows(self.interpolation[rows], knots)

    def solve(self, gram: Tensor, cross: Tensor, regularisation: float) -> Tensor:
        return _solve(gram, cross, regularisation)


class ReadoutPoints:
    """The classical kernel: a few points along the readout, so a few waves down a whole slice."""

    def __init__(self, height: int, n_points: int, device: torch.device) -> None:
        self.n_points = n_points
        lags = torch.arange(1 - n_points, n_points, device=device)
        self.waves = torch.exp(
            2j * torch.pi / height * lags[:, None] * torch.arange(height, device=device)
        )

    def smoothed(self, power: Tensor) -> Tensor:
        return power.mean(dim=1, keepdim=True)

    def pooled(self, products: Tensor) -> Tensor:
        return _mixed(self.waves / products.shape[1], products)

    def interpolated(self, by_point: Tensor, rows: slice = slice(None)) -> Tensor:
        first = self.n_points - 1 - self.n_points // 2
        return _mixed(self.waves[first : first + self.n_points, rows].T, by_point)

    def solve(self, gram: Tensor, cross: Tensor, regularisation: float) -> Tensor:
        no_lag = self.n_points - 1
        points = torch.arange(self.n_points, device=gram.device) - self.n_points // 2
        system = gram[:, no_lag + points[:, None] - points].transpose(2, 3).flatten(3).flatten(1, 2)
        solved = _solve(
            system, cross[:, no_lag - points].transpose(1, 2).flatten(2), regularisation
        )
        return solved.unflatten(2, (self.n_points, -1)).transpose(1, 2)


@dataclass(frozen=True)
class _Gaps:
    """All gaps of one length, with the normal equations of their weights."""

    length: int
    starts: NDArray
    gram: Tensor
    cross: Tensor


class Calibration:
    """The least-squares problem for the gaps in ``measured``, posed on the run of lines ``known``.

    Every position in the run counts alike, or the strong lines at the very centre would decide the
    weights alone. A gap that does not fit into the run so many times stays empty.
    """

    def __init__(
        self,
        spectrum: Tensor,
        measured: Lines,
        known: Lines,
        rows: NearbyRows | ReadoutPoints,
        fewest_positions: int = 3,
    ) -> None:
        self.width, self.device, self.rows = len(measured), spectrum.device, rows
        block = take_lines(spectrum.transpose(1, 2), np.flatnonzero(known))
        self.gaps: list[_Gaps] = []
        for length, starts in _gaps(measured):
            if block.shape[-1] - length < fewest_positions:
                continue
            # [batch, row, coil, offset in the gap, position in the run]
            windows = block.unfold(-1, block.shape[-1] - length, 1)
            weight = 1 / window_power(block, length + 1, rows)
            weight = weight * (block.shape[2] / weight.shape[-1])
            ends = windows[..., ::length, :].flatten(2, 3) * weight[:, :, None]
            products = windows.flatten(2, 3) @ ends.conj_physical_().mT
            products = rows.pooled(products).unflatten(2, (-1, length + 1))
            gram, cross = products[:, :, :, ::length], products[:, :, :, 1:-1]
            self.gaps.append(_Gaps(length, starts, gram.flatten(2, 3), cross.flatten(2, 3)))

    @property
    def n_filled(self) -> int:
        return sum((gaps.length - 1) * len(gaps.starts) for gaps in self.gaps)

    def kernel(self, regularisation: float | NDArray) -> "Kernel":
        """``regularisation`` is a fraction of the calibration lines' power: one number, or one for
        each line, of which a gap takes that of its middle."""
        regularisations = np.broadcast_to(regularisation, self.width)
        sources, weights, filled = [], [], [np.zeros(0, int)]
        for gaps in self.gaps:
            own = regularisations[gaps.starts + gaps.length // 2]
            for value in np.unique(own):
                starts = gaps.starts[own == value]
                ends = np.append(starts, starts + gaps.length)
                sources.append(_uncentred(ends, self.width, self.device))
                weights.append(self.rows.solve(gaps.gram, gaps.cross, float(value)).contiguous())
                filled.append((starts + np.arange(1, gaps.length)[:, None]).ravel())
        lines = np.concatenate(filled)
        # Where each line stands among the filled ones; the others take a zero from the end.
        order = np.full(self.width, len(lines))
        order[lines] = np.arange(len(lines))
        uncentred = on_device(np.fft.ifftshift(order), self.device)
        return Kernel(sources, weights, uncentred, self.rows)


@dataclass(frozen=True)
class Kernel:
    """Its weights are kept by knot or readout point. By row, 64 coils' would take gigabytes."""

    sources: list[Tensor]
    weights: list[Tensor]
    order: Tensor
    row_model: NearbyRows | ReadoutPoints

    def of_rows(self, rows: slice) -> "RowKernel":
        weights = [self.row_model.interpolated(own, rows) for own in self.weights]
        return RowKernel(self.sources, weights, self.order)

    def __call__(self, spectrum: Tensor) -> Tensor:
        """The lines in the gaps, from the measured lines of ``spectrum``; zero elsewhere."""
        in_a_row = sum(own[:, 0].numel() for own in self.weights)
        n_rows = max(_WEIGHTS_AT_ONCE // max(in_a_row, 1), 1)
        bands = (slice(top, top + n_rows) for top in range(0, spectrum.shape[2], n_rows))
        return torch.cat([self.of_rows(rows)(spectrum[:, :, rows]) for rows in bands], dim=2)


@dataclass(frozen=True)
class RowKernel:
    """The same for some rows, with each one's weights at hand."""

    sources: list[Tensor]
    weights: list[Tensor]
    order: Tensor

    def __call__(self, spectrum: Tensor) -> Tensor:
        batch, n_coils, height, _ = spectrum.shape
        by_row, parts = spectrum.transpose(1, 2), []
        for sources, weights in zip(self.sources, self.weights, strict=True):
            ends = _lines(by_row, sources).view(batch, height, 2 * n_coils, -1)
            parts.append((weights @ ends).view(batch, height, n_coils, -1))
        parts.append(spectrum.new_zeros(batch, height, n_coils, 1))
        return _lines(torch.cat(parts, dim=-1).transpose(1, 2), self.order)


def window_power(block: Tensor, n_lines: int, rows: NearbyRows | ReadoutPoints) -> Tensor:
    """The mean power of each run of ``n_lines`` in ``block``, ``[batch, row, coil, line]``."""
    power = rows.smoothed(coil_power(block, dim=2)[:, :, 0])
    power = power + 1e-6 * power.amax(dim=(1, 2), keepdim=True) + 1e-30
    return power.unfold(-1, n_lines, 1).mean(dim=-1)


def _solve(gram: Tensor, cross: Tensor, regularisation: float) -> Tensor:
    system = gram + regularisation * torch.eye(gram.shape[-1], device=gram.device)
    return solve_from_right(system, cross)


def take_lines(spectrum: Tensor, lines: NDArray) -> Tensor:
    """These lines, which are numbered as in centred k-space."""
    return _lines(spectrum, _uncentred(lines, spectrum.shape[-1], spectrum.device))


def _uncentred(lines: NDArray, width: int, device: torch.device) -> Tensor:
    return on_device((lines - width // 2) % width, device)


def _lines(spectrum: Tensor, indices: Tensor) -> Tensor:
    # Several times faster than indexing, forwards and backwards.
    return spectrum.gather(-1, indices.expand(*spectrum.shape[:-1], -1))


def _gaps(measured: Lines) -> Iterator[tuple[int, NDArray]]:
    """Each distance between neighbouring measured lines, with the first line of every such pair."""
    lines = np.flatnonzero(measured)
    distances = np.diff(lines)
    for length in np.unique(distances[(distances > 1) & (distances <= _LONGEST_GAP)]):
        yield int(length), lines[:-1][distances == length]


def _mixed(weights: Tensor, values: Tensor) -> Tensor:
    """Along the second axis, by complex ``weights``."""
    return (weights.expand(len(values), -1, -1) @ values.flatten(2)).unflatten(2, values.shape[2:])


def _along_rows(weights: Tensor, values: Tensor) -> Tensor:
    return mix_rows(weights, values.flatten(2)).unflatten(2, values.shape[2:])
