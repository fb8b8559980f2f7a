"""How often the sampling is found from three 12-bit magnitude slices of each volume.

python benchmarks/found_sampling.py CORPUS [SPLIT ...]
"""

import csv
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb import Mask, Volume, acquire, open_volumes
from napari_scndb.data.volume import spread_indices
from napari_scndb.physics.detection.found_sampling import FoundSampling, find_sampling
from napari_scndb.physics.detection.stated_sampling import StatedSampling
from napari_scndb.physics.masks import Lines, overlap
from scndb_training.data.stored_images import clinic_image

HALF, SIX_EIGHTHS = (
    Mask("regular", 1, phase_resolution=0.5),
    Mask("regular", 1, partial_fourier=0.75),
)
MASKS = {
    **{f"regular {rate}": Mask("regular", rate) for rate in (2, 3, 4)},
    "equispaced 4": Mask("equispaced", 4),
    **{f"equispaced_fraction {rate}": Mask(acceleration=rate) for rate in (4, 8)},
    "random 4": Mask("random", 4),
    "resolution 1/2": HALF,
    "partial Fourier 6/8": SIX_EIGHTHS,
}

Trial = tuple[str, NDArray, Lines | None, StatedSampling | None]


def trials(volume: Volume, seed: int) -> Iterator[Trial]:
    indices = spread_indices(volume.shape[0], 3)
    yield "fully sampled", volume.image[indices], None, None
    for rate, noise in ((2, 0.0), (3, 0.0), (4, 0.0), (3, 0.06)):
        slices = np.stack([clinic_image(volume, rate, noise, seed, index) for index in indices])
        yield f"GRAPPA at R{rate}, noise {noise:.0%}", slices, None, None
    for name, mask in MASKS.items():
        scan = acquire(volume, mask, seed=seed, phase_axis="last")
        slices = np.stack([scan[index].zero_filled for index in indices])
        lines, (height, width) = scan[indices[0]].mask, slices.shape[1:]
        yield name, slices, lines, None
        if mask in (HALF, SIX_EIGHTHS):
            fraction = mask.phase_resolution
            header = ("last", round(width * fraction), height, 100 * fraction, 100, mask != HALF)
            yield f"{name}, with header", slices, lines, StatedSampling(*header)  # type: ignore[arg-type]


def outcome(found: FoundSampling, lines: Lines | None) -> str:
    """Right is an overlap of 85% with the true lines, or their mirror, moved by up to one line."""
    if found.lines is None:
        return found.verdict
    if lines is None or found.phase_axis != "last":
        return "wrong"
    return "right" if overlap(found.lines, lines) > 0.85 else "wrong"


def main(corpus: Path, splits: list[str]) -> None:
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    seconds = []
    with (corpus / "manifest.csv").open(encoding="utf-8") as file:
        rows = [
            r for r in csv.DictReader(file) if r["split"] in splits and r["fully_sampled"] != "no"
        ]
    for seed, row in enumerate(rows):
        (volume,) = open_volumes(corpus / row["file"])
        for name, slices, lines, stated in trials(volume, seed):
            started = time.process_time()
            found = find_sampling(np.rint(slices / slices.max() * 4095), stated)
            seconds.append(time.process_time() - started)
            counts[volume.source, name][outcome(found, lines)] += 1
    for (source, name), count in sorted(counts.items()):
        print(f"{source:10} {name:34} {dict(count.most_common())}")
    print(f"CPU seconds: median {np.median(seconds):.3f}, most {max(seconds):.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["test"])
