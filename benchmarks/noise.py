"""The noise maps against theory and against repeated scans, and what noise does to the scores.

Usage: python benchmarks/noise.py CORPUS/kspace EXTRA/phantom_pulseq-3_repeats.npz
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb import Mask, Result, Volume, acquire, noise_maps, open_volumes, reconstruct, sweep
from napari_scndb.data.differences import find_differences
from napari_scndb.data.scan import Acquisition
from napari_scndb.physics.coils.espirit import espirit_maps
from napari_scndb.physics.fourier import root_sum_of_squares, to_image
from napari_scndb.physics.simulate import with_noise


def analytic_g_factor(acquisition: Acquisition, covariance: NDArray | None = None) -> NDArray:
    """Of unregularised SENSE under whole lines, calibration lines included, row by row."""
    encoding = acquisition.encoding
    assert encoding and acquisition.coil_images is not None
    maps = espirit_maps(acquisition.coil_images / acquisition.scale, encoding).astype(complex)
    covariance = np.eye(len(maps)) if covariance is None else covariance
    aliasing = encoding.normal(np.eye(maps.shape[-1], dtype=complex)).T
    g_factor = np.full(maps.shape[1:], np.nan)
    for row, own in enumerate(maps.swapaxes(0, 1)):
        seen = np.flatnonzero(own.any(axis=0))
        own, among = own[:, seen], aliasing[np.ix_(seen, seen)]
        inverse, full = np.linalg.inv(own.conj().T @ own * among), own.conj().T @ covariance @ own
        variance = (inverse @ (full * among) @ inverse).diagonal().real
        g_factor[row, seen] = np.sqrt(variance / full.diagonal().real / encoding.true_acceleration)
    return g_factor


def against_theory(volume: Volume) -> None:
    """With white noise added until it outweighs the scan's own, whose covariance is unknown."""
    assert volume.raw
    kspace = with_noise(volume.raw.read(0), 0.03 * volume.image.max(), np.random.default_rng(0))
    volume = Volume.from_kspace(kspace, axes="coil,row,column")
    for mask in (Mask("regular", 2), Mask("regular", 3)):
        maps = noise_maps(volume, mask, method="sense")
        theory, body = analytic_g_factor(acquire(volume, mask)[0]), maps.result.body(0)
        ratio = (maps.g_factor[0] / theory)[body]
        print(
            f"SENSE at R{mask.acceleration}: analytic g {np.nanmedian(theory[body]):.2f}, median "
            f"ratio {np.nanmedian(ratio):.3f}, median deviation {np.nanmedian(abs(ratio - 1)):.1%}"
        )


def snr_of_repeats(images: NDArray, inside: NDArray) -> NDArray:
    """Each is first scaled to one brightness: the second scan is 3% darker, which is no noise."""
    images = images / images[:, inside].mean(axis=1)[:, None, None]
    return images[0] / np.sqrt(ndimage.gaussian_filter(images.var(axis=0, ddof=1), 3))


def against_repeats(repeats: NDArray) -> None:
    volumes = [Volume.from_kspace(kspace, axes="coil,row,column") for kspace in repeats]
    for method, rate in (("zero-filled", 1), ("sense", 2), ("grappa", 2), ("scndb", 2)):
        mask = Mask("regular", rate)
        images = np.stack([reconstruct(own, mask, method=method).image[0] for own in volumes])
        maps = noise_maps(volumes[0], mask, method=method, replicas=8)
        inside = ndimage.binary_erosion(maps.result.body(0), iterations=4)
        snr = snr_of_repeats(images, inside)
        ratio = (maps.snr[0] / snr)[inside]
        print(
            f"{method} at R{rate}: SNR {np.median(snr[inside]):.1f} by repeats, median ratio "
            f"{np.median(ratio):.2f}, within 20% in {np.mean(abs(ratio - 1) < 0.2):.0%}"
        )
    first, *others = root_sum_of_squares(to_image(repeats))
    counts = [len(find_differences(first, other, maps.result.body(0), 0)) for other in others]
    print(f"structures between the repeats: {counts}")


def with_known_truth(volume: Volume) -> None:
    assert volume.raw
    rms = 0.12 * float(np.percentile(volume.image, 99))
    kspace = with_noise(volume.raw.read(0), rms, np.random.default_rng(0))
    noisy, mask = Volume.from_kspace(kspace, axes="coil,row,column"), Mask("regular", 2)
    rows = sweep(noisy, method="scndb,grappa", mask=mask, acceleration=2, lesions=False).rows
    for row in rows:
        result = reconstruct(noisy, mask, method=row["method"])
        print(
            f"{row['title']}: scored {row['tissue_psnr']:.1f} dB; without noise, estimated "
            f"{row['noise_free_psnr']:.1f} and truly {true_psnr(result, volume):.1f}"
        )
    truly = result.tissue_psnr_of(0, volume.image[0])
    print(f"noise alone allows {row['noise_psnr']:.1f} dB by the estimate, and truly {truly:.1f}")


def true_psnr(result: Result, truth: Volume) -> float:
    """Over the same body, and relative to the same peak, as the result's own score."""
    error = (result.image - truth.image)[0][result.body(0)] / result.data_range
    return float(-10 * np.log10(np.mean(error**2)))


if __name__ == "__main__":
    (brain,) = open_volumes(Path(sys.argv[1], "brain_midas-1_t1.h5"))
    against_theory(brain)
    against_repeats(np.load(sys.argv[2])["kspace"])
    with_known_truth(brain)
