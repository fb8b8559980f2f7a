"""Draws the model card's enlarged crops: python docs/crops.py CORPUS [CHECKPOINT]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_scndb import open_volumes
from napari_scndb.data.options import Options
from napari_scndb.pipeline.run import Run

REACH = 32
# The file, the rate, the slice and the place. Without a place, the strongest invention is shown.
CASES = (
    ("magnitude/knee_pymskt-1_pd.nii.gz", 4, 17, (155, 163)),
    ("magnitude/brain_ms-12_1_flair.nii.gz", 8, 8, (213, 190)),
    ("kspace/brain_midas-1_t1.h5", 4, 0, None),
    ("kspace/brain_midas-1_t1.h5", 8, 0, None),
)


def main(corpus: Path, model: str | None) -> None:
    figure = Figure(figsize=(9, 2.3 * len(CASES)), layout="constrained")
    for row, (file, rate, index, place) in zip(figure.subplots(len(CASES), 4), CASES, strict=True):
        (volume,) = open_volumes(corpus / file)
        options = Options.of(acceleration=rate, model=model, guide="mask")
        result = Run(volume, options).complete(indices=[index])
        assert result.error_bound is not None
        strongest = result.slice_differences(index)[0]
        place = place or (strongest.row, strongest.column)
        top, left = np.clip(np.subtract(place, REACH), 0, np.subtract(volume.shape[1:], 2 * REACH))
        crop = index, slice(top, top + 2 * REACH), slice(left, left + 2 * REACH)
        white = np.percentile(volume.image[crop], 99)
        panes = {
            "Reference": volume.image[crop],
            f"Zero-filled, {result.true_acceleration:.1f}×": result.zero_filled[crop],
            "Result": result.image[crop],
            "Error bound × 3": 3 * result.error_bound[crop],
        }
        for axes, (title, pixels) in zip(row, panes.items(), strict=True):
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=white, interpolation="nearest")
            axes.scatter(place[1] - left, place[0] - top, 1100, "none", edgecolors="gold", lw=0.6)
            axes.set(title=title, xticks=[], yticks=[])
        row[0].set_ylabel(Path(file).name.partition(".")[0])
    figure.savefig(Path(__file__).parent / "images/crops.png", dpi=100)


if __name__ == "__main__":
    main(Path(sys.argv[1]), next(iter(sys.argv[2:]), None))
