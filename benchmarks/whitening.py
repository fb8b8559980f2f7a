"""What whitening gains at R3, in PSNR of the body, on each fully sampled raw file's first slice.

python benchmarks/whitening.py FILE ...

The noise scan is the fine detail in the emptiest rows of the image. The first file is also given
one coil with 20 times the typical noise. Scores are against the file as it is.
"""

import sys

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_scndb import Mask, Volume, open_volumes, reconstruct
from napari_scndb.physics.fourier import root_sum_of_squares, to_image

METHODS = ("scndb", "grappa", "bart")


def noise_of(kspace: NDArray) -> NDArray:
    images = to_image(kspace)
    n_coils, rows, columns = images.shape
    air = np.argsort(root_sum_of_squares(images).sum(axis=1))[: rows // 16]
    fine = fft.fft(images[:, air], norm="ortho")[..., columns // 4 : -columns // 4]
    return fine.reshape(n_coils, -1)


def report(name: str, kspace: NDArray, noise: NDArray, truth: NDArray) -> None:
    measured = kspace * Mask("regular", 3).lines(kspace.shape[-1])
    body = truth > 0.15 * np.quantile(truth, 0.99)

    def psnr(method: str, noise: NDArray | None) -> float:
        volume = Volume.from_kspace(measured, axes="coil,row,column", noise=noise)
        error = reconstruct(volume, method=method).image[0] - truth
        return float(10 * np.log10(truth.max() ** 2 / np.mean(error[body] ** 2)))

    cells = (f"{method} {psnr(method, None):.1f} → {psnr(method, noise):.1f}" for method in METHODS)
    print(name, *cells, sep=" | ", flush=True)


def main(paths: list[str]) -> None:
    for path in paths:
        (volume,) = open_volumes(path)
        assert volume.raw
        kspace = volume.raw.read(0)
        noise, truth = noise_of(kspace), root_sum_of_squares(to_image(kspace))
        report(f"{volume.name}, {len(kspace)} coils", kspace, noise, truth)
        if path == paths[0]:
            rng, level = np.random.default_rng(0), 20 * np.median(noise.std(axis=1)) / np.sqrt(2)
            for values in (kspace, noise):
                values[0] += level * rng.normal(size=(*values[0].shape, 2)) @ [1, 1j]
            report("with one noisy coil", kspace, noise, truth)


if __name__ == "__main__":
    main(sys.argv[1:])
