"""Whether a sweep's answer depends on its seed, and how long a default sweep takes.

Usage: OMP_NUM_THREADS=1 python benchmarks/answer.py CORPUS/kspace/brain_midas-1_t1.h5 [SEEDS]
With 0 seeds it only times the sweep.
"""

import sys
import tempfile
import time
from typing import Any

import numpy as np

from napari_scndb import Volume, load_model, open_volumes, sweep


def default_sweep(volume: Volume) -> None:
    with tempfile.TemporaryDirectory() as folder:
        found = sweep(volume, output=folder, device="cpu")
    placements = [row["placements"] for row in found.rows]
    print(f"{time.process_time():.0f} s of processor time from the start; placements {placements}")
    print(*found.answers, flush=True)


def over_seeds(volume: Volume, n_seeds: int) -> None:
    settings: dict[str, Any] = {"mask": "regular", "acceleration": [2, 3, 4, 5], "lesion_size": 3}
    model = load_model()
    runs = [sweep(volume, seed=seed, model=model, **settings).protocols for seed in range(n_seeds)]
    print("| Mask | Lesions | Pass | Kept | Seeds that call it safe | Intervals that cover |")
    for rows in zip(*runs, strict=True):
        counts = [row["lesions"] for row in rows]
        fraction, kept = (
            np.average([row[name] for row in rows], weights=counts)
            for name in ("lesions_passed", "lesion_contrast")
        )
        n_covering = sum(
            row["lesions_passed_low"] <= fraction <= row["lesions_passed_high"] for row in rows
        )
        print(
            f"| R{rows[0]['acceleration']:g} | {sum(counts):,} | {fraction:.1%} | {kept:.0%} | "
            f"{sum(row['safe'] for row in rows)} | {n_covering} |"
        )


if __name__ == "__main__":
    (scan,) = open_volumes(sys.argv[1])
    default_sweep(scan)
    if seeds := int(sys.argv[2]) if len(sys.argv) > 2 else 10:
        over_seeds(scan, seeds)
