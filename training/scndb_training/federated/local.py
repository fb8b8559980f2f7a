"""Self-supervised training at one site."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.data.scan import Scan
from napari_scndb.methods.unrolled import Unrolled
from napari_scndb.physics.fourier import keep_lines
from napari_scndb.physics.masks import MAX_SEED, Lines, Mask, calibration_lines
from scndb_training.federated.scans import Examples, lines_of, scaled

_STRIP_HEIGHT = 24


def hide_lines(lines: Lines, kept_share: float, rng: Generator) -> Lines:
    """Λ: the calibration lines, which the coil maps need, and a share of the others."""
    outer = np.flatnonzero(lines & ~calibration_lines(lines))
    kept = lines.copy()
    kept[rng.choice(outer, max(1, round((1 - kept_share) * len(outer))), replace=False)] = False
    return kept


def draw_strips(
    examples: list[Examples], n_pixels: int, rng: Generator
) -> tuple[NDArray[np.complex64], list[Lines]]:
    """Strips of whole rows from scans of one shape, each with its scan's lines."""

    def draw(pool: list[Examples]) -> Examples:
        sizes = np.array([len(scan.images) for scan in pool])
        return pool[rng.choice(len(pool), p=sizes / sizes.sum())]

    def layout(scan: Examples) -> tuple[int, int, int]:
        _, n_coils, rows, width = scan.images.shape
        return n_coils, min(rows, _STRIP_HEIGHT), width

    _, height, width = chosen = layout(draw(examples))
    pool = [scan for scan in examples if layout(scan) == chosen]
    scans = [draw(pool) for _ in range(max(1, round(n_pixels / (height * width))))]
    return np.stack([_draw_strip(scan.images, height, rng) for scan in scans]), [
        scan.lines for scan in scans
    ]


def _draw_strip(images: NDArray, height: int, rng: Generator) -> NDArray:
    coils = images[rng.integers(len(images))]
    tops = rng.integers(coils.shape[1] - height + 1, size=2)
    # The brighter of two, because many rows are empty.
    strip = max((coils[:, top : top + height] for top in tops), key=np.linalg.norm)
    strip = strip[:, :: rng.choice([1, -1])]
    # The conjugate keeps a mirrored image's k-space under the same mask.
    return strip[..., ::-1].conj() if rng.random() < 0.5 else strip


def measured_loss(
    network: Unrolled, measured: Tensor, masks: list[Lines], kept_share: float, rng: Generator
) -> Tensor:
    """Stage 1: the mean of |M_Ω (f(M_Λ y) − y)|², which only measured lines enter."""
    kept = _stacked((hide_lines(lines, kept_share, rng) for lines in masks), measured)
    error = network(keep_lines(measured, kept), kept) - measured
    return _mean_power(keep_lines(error, _stacked(masks, measured)))


def refined_loss(
    network: Unrolled,
    refined: Tensor,
    masks: list[Lines],
    rule: Mask,
    measured_weight: float,
    rng: Generator,
) -> Tensor:
    """Later stages: a fresh mask Ω' over the full grid, and the error on the full grid.

    Under Ω itself the refined data equal the measurements, so refinement would change nothing.
    The lines in ``masks`` count ``measured_weight`` times; the others are the network's own guess.
    """
    seeds = rng.integers(MAX_SEED, size=len(refined)).tolist()
    fresh = _stacked((replace(rule, seed=s).lines(refined.shape[-1]) for s in seeds), refined)
    error = network(keep_lines(refined, fresh), fresh) - refined
    on_measured = keep_lines(error, _stacked(masks, refined))
    return _mean_power(error) + (measured_weight - 1) * _mean_power(on_measured)


@torch.no_grad()
def refine(network: Unrolled, scan: Scan, index: int, device: str) -> NDArray[np.complex64]:
    """f(θ_p; y¹): always from the measurement itself, never from an earlier refinement."""
    measured = torch.from_numpy(scaled(scan[index])).to(device)[None]
    return network(measured, _stacked([lines_of(scan)], measured))[0].cpu().numpy()


@torch.no_grad()
def withheld_loss(network: Unrolled, scans: list[Scan], kept_share: float, device: str) -> float:
    """The stage-1 loss on the middle slices of scans that are not trained on, with fixed masks."""
    rng, losses = np.random.default_rng(0), []
    for scan in scans:
        measured = torch.from_numpy(scaled(scan[len(scan) // 2])).to(device)[None]
        losses.append(float(measured_loss(network, measured, [lines_of(scan)], kept_share, rng)))
    return float(np.mean(losses))


def _stacked(masks: Iterable[Lines], like: Tensor) -> Tensor:
    return torch.from_numpy(np.stack(list(masks))).to(like.device)


def _mean_power(error: Tensor) -> Tensor:
    return torch.view_as_real(error).square().sum(dim=(1, -1)).mean()
