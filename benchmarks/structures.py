"""Where two known inventions rank among their slices' structures, and what fresh noise gives.

Usage: python benchmarks/structures.py CORPUS/magnitude [CHECKPOINT]
They are inventions of the checkpoint that release 0.3.0 packaged.
"""

import sys
from pathlib import Path

import numpy as np

from napari_scndb import open_volumes
from napari_scndb.data.differences import find_differences
from napari_scndb.data.options import Options
from napari_scndb.pipeline.run import Run

# The file, the rate, and the slice, row and column.
EXAMPLES = {
    "fracture": ("knee_pymskt-1_pd", 4, (17, 155, 163)),
    "streak": ("brain_ms-12_1_flair", 8, (8, 213, 190)),
}

if __name__ == "__main__":
    rng, model = np.random.default_rng(0), next(iter(sys.argv[2:]), None)
    for name, (file, rate, (index, *place)) in EXAMPLES.items():
        (volume,) = open_volumes(Path(sys.argv[1], f"{file}.nii.gz"))
        result = Run(volume, Options.of(acceleration=rate, model=model)).complete(indices=[index])
        invented = [own for own in result.slice_differences(index) if own.kind == "invented"]
        ranks = [n for n, own in enumerate(invented, 1) if abs(own.pixels - place).sum(1).min() < 3]
        print(f"the {name} is number {ranks or 'none'} of {len(invented)} invented structures")
        truth, body = volume.image[index], result.body(index)
        for fraction in (0.03, 0.06, 0.1, 0.2):
            noise = rng.normal(0, fraction * np.median(truth[body]), (10, *truth.shape))
            count = sum(len(find_differences(truth, truth + own, body, 0)) for own in noise)
            print(f"  noise of {fraction:.0%} of the body's median: {count} in 10 draws")
