"""Denoising of GRAPPA's images of real scans, beside BM3D at its best if that is installed.

python benchmarks/stored_images.py CORPUS [SPLIT ...]
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb import (
    Lesion,
    Result,
    Volume,
    insert_lesions,
    load_model,
    reconstruct,
    scatter_lesions,
)
from napari_scndb.cli.terminal import markdown_table
from napari_scndb.data.differences import find_differences
from napari_scndb.data.metrics import score
from napari_scndb.data.noise import DEFAULT_DENOISE
from scndb_training.data.corpus import read_corpus
from scndb_training.data.stored_images import CLINIC_NOISE, clinic_image

CASES = ((1, CLINIC_NOISE), (2, CLINIC_NOISE), (3, CLINIC_NOISE), (2, 0.0), (3, 0.0), (4, 0.0))
TITLES = [
    *("file", "rate", "noise", "input, dB", "gain by default", "gain at 1", "over BM3D at 1"),
    *("invented: input", "result", "lesions' contrast", "mask found"),
]
MODEL = load_model()


def psnr(truth: NDArray, image: NDArray) -> float:
    scores = score(truth, image)
    assert scores and scores.tissue_psnr
    return scores.tissue_psnr


def restored(volume: Volume, rate: int, noise: float) -> Result:
    stored = Volume.from_array(clinic_image(volume, rate, noise, seed=0))
    return reconstruct(stored.as_undersampled(), model=MODEL)


def best_bm3d(truth: NDArray, image: NDArray) -> float:
    """The reference picks the strength: from the error's own size, up or down while that helps."""
    bm3d, peak = import_module("bm3d").bm3d, truth.max()
    sigma = 10 ** (-psnr(truth, image) / 20)
    tried = {0: psnr(truth, peak * bm3d(image / peak, sigma))}
    for direction in (-1, 1):
        power = 0
        while tried[power] == max(tried.values()) and abs(power) < 8:
            power += direction
            tried[power] = psnr(truth, peak * bm3d(image / peak, sigma * 1.2**power))
    return max(tried.values())


def kept_contrast(volume: Volume, clean: Result, rate: int, noise: float) -> float:
    """Of lesions four pixels wide, 50% brighter or darker, against what the input showed."""
    lesions: list[Lesion] = scatter_lesions(volume, (4,))
    sick_volume = insert_lesions(volume, lesions)
    sick, change = restored(sick_volume, rate, noise), sick_volume.image - volume.image
    weight = change * (np.abs(change) > 0.3 * volume.image)
    before, after = sick.zero_filled - clean.zero_filled, sick.image - clean.image
    return float((after * weight).sum() / (before * weight).sum())


def row_of(volume: Volume, rate: int, noise: float) -> list[str]:
    truth, result = volume.image[0], restored(volume, rate, noise)
    assert result.settings.denoise == DEFAULT_DENOISE
    given, default, full = (
        psnr(truth, image[0])
        for image in (result.zero_filled, result.image, result.with_denoise(1).image)
    )
    body = reconstruct(volume, method="zero-filled").body(0)
    counts = [
        sum(own.kind == "invented" for own in find_differences(truth, image[0], body, 0))
        for image in (result.zero_filled, result.image)
    ]
    has_rival = noise and find_spec("bm3d")
    return [
        *(volume.files[0].stem, f"R{rate}", f"{noise:.0%}", f"{given:.1f}"),
        *(f"{default - given:+.2f}", f"{full - given:+.2f}"),
        f"{full - best_bm3d(truth, result.zero_filled[0]):+.2f}" if has_rival else "–",
        *map(str, counts),
        f"{kept_contrast(volume, result, rate, noise):.0%}",
        "no" if result.settings.found_lines is None else "yes",
    ]


def main(corpus: Path, splits: list[str]) -> None:
    volumes = [entry.volume for entry in read_corpus(corpus, tuple(splits), lambda _: None)]
    multi_coil = [volume for volume in volumes if volume.raw and len(volume.raw.read(0)) > 1]
    print(
        markdown_table(TITLES, [row_of(volume, *case) for case in CASES for volume in multi_coil])
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["val", "test"])
