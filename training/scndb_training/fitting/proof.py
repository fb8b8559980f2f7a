"""Fits the judgement of whether an image is zero-filled, on a corpus's ``train`` split.

python -m scndb_training.fitting.proof CORPUS OUTPUT.json
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import nn

from napari_scndb.cli.terminal import warn
from napari_scndb.data.scan import acquire
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.io.atomic import write_atomically
from napari_scndb.physics.detection import proof
from napari_scndb.physics.detection.found_sampling import judged_slices, signs_of
from napari_scndb.physics.fourier import keep_lines
from napari_scndb.physics.masks import MAX_SEED, Lines, Mask, overlap
from scndb_training.data.augment import grid_phantom
from scndb_training.data.coil_arrays import coil_noise
from scndb_training.data.corpus import read_corpus
from scndb_training.data.slices import VolumeSlice
from scndb_training.data.stored_images import scanner_window, stored, unfolded
from scndb_training.data.strips import StripFormat, varied_strip

N_SCANS, N_CUT_SCANS = 1400, 250
_WIDTH, _STEPS = 24, 800
# In standard deviations. It keeps the network from leaning on any one measure.
_JITTER = 0.35
_RIGHT_OVERLAP = 0.85
_PHANTOM_SHARE = 0.12
_KINDS = (
    *["regular"] * 5,
    *["equispaced_fraction"] * 4,
    "equispaced",
    "random",
    "variable_density",
)

Example = tuple[NDArray, Lines | None]
"""``[slice, row, column]``, and its lines if it is zero-filled."""


def draw_lines(width: int, rng: Generator) -> Lines:
    kind, seed = str(rng.choice(_KINDS)), int(rng.integers(MAX_SEED))
    if kind == "regular":
        center = min(int(rng.choice([12, 16, 20, 24, 24, 24, 24, 32])), 3 * width // 8)
        return Mask(kind, int(rng.choice([2, 2, 3, 3, 4, 4, 5, 6])), center_lines=center).lines(
            width
        )
    rate = min(int(rng.choice([2, 3, 4, 4, 4, 4, 6, 8, 8, 8, 10, 12])), width // 8)
    fraction = 0.32 / rate * (rng.uniform(0.6, 1.8) if rng.random() < 0.25 else 1)
    return Mask(kind, rate, fraction, seed).lines(width)


def varied_examples(volume: Volume, rng: Generator) -> Iterator[Example]:
    """One slice under other coils, phase and noise: zero-filled, and as scanners store it."""
    source = VolumeSlice(volume, int(rng.integers(volume.shape[0])))
    height, width = (int(rng.integers(min(size, 64), size + 1)) for size in source.shape)
    width -= width % 12 if rng.random() < 0.5 else 0
    n_coils = int(rng.choice([1, 1, 4, 4, 6, 8, 8, 12]))
    scanned = grid_phantom(source.shape, rng) if rng.random() < _PHANTOM_SHARE else source.load()
    strip = varied_strip(scanned, StripFormat(height, width, n_coils, rng.random() < 0.1), rng)
    coils = torch.from_numpy(strip.astype(np.complex64))[None]

    def image(images: torch.Tensor, is_windowed: bool) -> NDArray:
        window = scanner_window((height, width), rng) if is_windowed else np.ones(1)
        return stored(images, window)[0].numpy()

    for _ in range(2):
        lines = draw_lines(width, rng)
        yield image(keep_lines(coils, torch.from_numpy(lines)), rng.random() < 0.25), lines
    noise = rng.choice([0, 0, 0.02, 0.06]) * coil_noise(strip, rng)
    noisy = coils + torch.from_numpy(noise.astype(np.complex64))
    rate = int(rng.integers(2, 5))
    if len(strip) >= rate:
        yield image(unfolded(noisy, rate, rng), rng.random() < 0.5), None
    else:  # EPI's ghost, at half the field of view
        yield image(noisy + rng.uniform(0, 0.12) * coils.roll(width // 2, -1), True), None


def whole_examples(volume: Volume, rng: Generator) -> Iterator[Example]:
    """Several slices as they are, and under the simulation that users get."""
    indices = spread_indices(volume.shape[0], int(rng.integers(1, 4)))
    yield volume.image[indices], None
    for axis in ("last", "first", "last", "first"):
        scan = acquire(volume, seed=int(rng.integers(MAX_SEED)), phase_axis=axis)
        assert scan.sampling
        lines = draw_lines(scan.sampling.width, rng)
        scan = acquire(volume, lines, seed=scan.seed, phase_axis=axis)
        yield np.stack([scan[index].zero_filled for index in indices]), lines


def cut_examples(volume: Volume, rng: Generator) -> Iterator[Example]:
    """Reduced resolution and partial Fourier ring, which can pass for ghosts."""
    indices = spread_indices(volume.shape[0], int(rng.integers(1, 4)))
    for axis in ("last", "first"):
        resolution, kept = [(0.5, 1), (rng.uniform(0.3, 0.9), 1), (1, 5 / 8), (1, 6 / 8)][
            rng.integers(4)
        ]
        mask = Mask("regular", 1, phase_resolution=resolution, partial_fourier=kept)
        scan = acquire(volume, mask, seed=int(rng.integers(MAX_SEED)), phase_axis=axis)
        yield np.stack([scan[index].zero_filled for index in indices]), None


def labelled_signs(volumes: list[Volume], seeds: range) -> tuple[NDArray, NDArray, NDArray]:
    """A row for each axis of each example: its measures, its verdict, and if it is the phase's."""
    groups = [[v for v in volumes if bool(v.raw) == is_raw] for is_raw in (False, True)]
    rows = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        group = groups[rng.random() < 0.2] or volumes
        make = whole_examples if rng.random() < 0.2 else varied_examples
        if seed >= N_SCANS:
            make = cut_examples
        for slices, lines in make(group[rng.integers(len(group))], rng):
            judged = judged_slices(np.rint(slices / slices.max() * 4095))
            for axis, signs in signs_of(judged, ["last", "first"]).items():
                verdict = proof.NOT_ZERO_FILLED
                if lines is not None and axis == "last":
                    is_right = overlap(signs.pattern.lines, lines) > _RIGHT_OVERLAP
                    verdict = proof.THESE_LINES if is_right else proof.OTHER_LINES
                rows.append((signs.measures, verdict, axis == "last"))
    measures, verdicts, is_phase = map(np.array, zip(*rows, strict=True))
    return measures, verdicts, is_phase


def fitted(measures: NDArray, verdicts: NDArray, is_phase: NDArray) -> dict[str, NDArray]:
    torch.manual_seed(0)
    mean, deviation = np.append(measures.mean(0), 0), np.append(measures.std(0) + 1e-6, 1)
    first, second = nn.Linear(len(mean), _WIDTH), nn.Linear(_WIDTH, 3)
    network = nn.Sequential(first, nn.ReLU(), second)
    optimizer = torch.optim.AdamW(network.parameters(), 0.02, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, _STEPS)
    loss, rng = nn.CrossEntropyLoss(), np.random.default_rng(0)
    for _ in range(_STEPS):
        # Half of the files have no header, and a few headers name the wrong axis.
        header = np.where(is_phase, 1, -1) * rng.choice(
            [0, 1, -1], len(is_phase), p=[0.5, 0.47, 0.03]
        )
        signs = (np.column_stack([measures, header]) - mean) / deviation
        signs = signs.clip(-proof.FARTHEST_SIGN, proof.FARTHEST_SIGN) + rng.normal(
            0, _JITTER, signs.shape
        )
        optimizer.zero_grad()
        loss(network(torch.from_numpy(signs).float()), torch.from_numpy(verdicts)).backward()
        optimizer.step()
        schedule.step()
    layers = {"first": first.weight, "first_bias": first.bias}
    layers |= {"second": second.weight, "second_bias": second.bias}
    weights = {name: part.detach().double().numpy() for name, part in layers.items()}
    return {"mean": mean, "deviation": deviation, **weights}


def main(corpus: Path, output: Path) -> None:
    volumes = [entry.volume for entry in read_corpus(corpus, ("train",), warn)]
    weights = fitted(*labelled_signs(volumes, range(N_SCANS + N_CUT_SCANS)))
    with write_atomically(output, overwrite=False) as draft:
        draft.write_text(json.dumps({k: part.round(4).tolist() for k, part in weights.items()}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
