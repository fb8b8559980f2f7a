"""How far the phase of restored coil images lies from the full scan's.

python benchmarks/phase.py ../shared/mri/kspace
"""

import sys
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

import napari_scndb as scndb
from napari_scndb.physics.fourier import to_image, to_kspace
from napari_scndb.physics.scaling import intensity_scale
from napari_scndb.physics.simulate import sensitivities, unit_axis, with_noise

METHODS = ("zero-filled", "grappa", "scndb")
R2 = scndb.Mask("regular", 2)


def stored(path: Path) -> NDArray:
    with h5py.File(path) as file:
        return file["kspace"][()]


def echoes(folder: Path, noise: float) -> list[NDArray]:
    """The coil images of two real echoes under eight simulated coils, in every other slice."""
    files = (folder / f"abdomen_dbdicom-1_e{number}_complex.h5" for number in (1, 2))
    images, rng = [to_image(stored(file))[::2] for file in files], np.random.default_rng(0)
    rows, columns = map(unit_axis, images[0].shape[-2:])
    maps = sensitivities(rows, columns, rng)
    rms = noise * intensity_scale(np.abs(images[0]))
    return [np.stack([with_noise(plane * maps, rms, rng) for plane in echo]) for echo in images]


def degrees(angles: NDArray, result: scndb.Result) -> str:
    """The mean absolute angle in the body, and the root of its mean square."""
    body = np.stack([result.body(index) for index in range(len(angles))])
    errors = np.degrees(np.angle(np.exp(1j * angles[body])))
    return f"{np.abs(errors).mean():.2f}° (RMS {np.sqrt(np.square(errors).mean()):.2f}°)"


def between(first: NDArray | None, second: NDArray | None) -> NDArray:
    assert first is not None and second is not None
    return np.angle((first.conj() * second).sum(axis=1))


def main(folder: Path) -> None:
    for noise in (0, 0.01):
        full = echoes(folder, noise)
        volumes = [scndb.Volume.from_kspace(to_kspace(coils)) for coils in full]
        for method in METHODS:
            first, second = scndb.reconstruct_all(volumes, R2, method=method, complex_output=True)
            error = between(first.coil_images, second.coil_images) - between(*full)
            print(f"between echoes, noise {noise:.0%}, {method}: {degrees(error, first)}")
    kspace = stored(folder / "brain_midas-1_t1.h5")
    for method in METHODS:
        volume = scndb.Volume.from_kspace(kspace)
        result = scndb.reconstruct(volume, R2, method=method, complex_output=True)
        error = between(to_image(kspace), result.coil_images)
        print(f"held-out brain, {method}: {degrees(error, result)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
