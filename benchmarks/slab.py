"""Time and memory for a twix file of 256 × 256 × 176 with 32 coils, under CAIPIRINHA 2 × 2.

Every plane is read and restored by zero-filling, and a few by SC-NDB while that result is held.
Each file is measured in a fresh process, in CPU seconds and without the imports. Linux only.
"""

import importlib
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from raw_files import fresh
from scipy import fft, ndimage

import napari_scndb as scndb
from napari_scndb.data.options import Options
from napari_scndb.physics.fourier import to_kspace
from napari_scndb.physics.simulate import sensitivities, unit_axis, with_noise
from napari_scndb.pipeline.run import Run

_SHAPE, _COILS = (176, 256, 256), 32
_NETWORK_PLANES = 3


def readouts_of(image: NDArray, n_coils: int, mask: NDArray, kind: str = "") -> Iterator[Any]:
    """Of ``[slice, row, column]`` under simulated coils, with noise and an oversampled readout."""
    builders, rng = importlib.import_module("raw_builders"), np.random.default_rng(0)
    n_slices, rows, columns = image.shape
    maps = sensitivities(unit_axis(n_slices), unit_axis(columns), rng, n_coils)
    noise, planes = 0.01 * np.percentile(image, 99), image.swapaxes(0, 1)
    samples = np.stack([to_kspace(with_noise(one * maps, noise, rng))[:, mask] for one in planes])
    for (partition, line), own in zip(np.argwhere(mask), samples.T, strict=True):
        padded = fft.ifftshift(np.pad(own, [(0, 0), (rows // 2, rows // 2)]), 1)
        yield builders.Readout(
            fft.fftshift(fft.fft(padded, norm="ortho"), 1),
            line,
            (rows, columns // 2),
            kind,
            partition=partition,
            center_partition=n_slices // 2,
        )


def write_file(
    path: Path, is_separate: bool, shape: tuple[int, ...] = _SHAPE, n_coils: int = _COILS
) -> None:
    """The sample, interpolated. A separate reference scan has another contrast."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    builders, sample = importlib.import_module("raw_builders"), scndb.open_sample().image
    image = ndimage.zoom(sample, np.divide(shape, sample.shape), order=1)
    rule = scndb.Mask("caipirinha", 4)
    mask = rule.plane(shape[::2])
    assert rule.lattice
    lattice = rule.lattice.mask(mask.shape)

    def readouts() -> Iterator[Any]:
        if is_separate:
            center = np.outer(*map(rule.center_lines_of, mask.shape))
            yield from readouts_of(np.sqrt(image), n_coils, center, "reference")
        yield from readouts_of(image, n_coils, lattice if is_separate else mask)

    matrix = (2 * shape[1], shape[2], shape[0])
    builders.write_twix(path, builders.Protocol(matrix, (200, 200, 162.5), readouts=readouts()))


def measure(path: Path) -> str:
    model = scndb.load_model()
    idle = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    times = [time.process_time()]
    (volume,) = scndb.open_volumes(path)
    times.append(time.process_time())
    _ = volume.image
    times.append(time.process_time())
    result = scndb.reconstruct(volume, method="zero-filled")
    scndb.save(result, path.with_name("result.nii"))
    times.append(time.process_time())
    planes = Run(volume, Options(model=model, device="cpu")).planes
    assert planes
    times.append(time.process_time())
    planes.complete(indices=[len(planes.scan) // 2 + i for i in range(_NETWORK_PLANES)])
    a_plane = (time.process_time() - times[-1]) / _NETWORK_PLANES
    opening, showing, zero_filling, _ = np.diff(times)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return (
        f"{path.stat().st_size / 1e9:.2f} GB: open {opening:.1f} s, all images {showing:.1f} s, "
        f"zero-filled and saved {zero_filling:.1f} s, SC-NDB {a_plane:.2f} s a plane "
        f"(so {a_plane * len(planes.scan) / 60:.1f} min for all), {(peak - idle) / 1e6:.0f} MB"
    )


def main() -> None:
    for name, is_separate in (("integrated", False), ("separate", True)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "scan.dat")
            fresh(write_file, path, is_separate)
            print(f"{name} calibration, {fresh(measure, path)}", flush=True)


if __name__ == "__main__":
    main()
