"""A 1 GB twix and ISMRMRD file: opening beside the formats' own libraries, and reconstructing.

Each figure comes from a fresh process, in CPU seconds and without the imports. Linux only.
"""

import importlib
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ismrmrd
import numpy as np
import twixtools

import napari_scndb as scndb
from napari_scndb.physics.fourier import to_kspace
from napari_scndb.physics.simulate import sensitivities, unit_axis

_COILS, _ROWS, _LINES = 16, 640, 320
_SLICES = 40


def write_file(path: Path, n_slices: int, is_3d: bool) -> None:
    """The sample's middle slice under simulated coils, with an oversampled readout."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    builders = importlib.import_module("raw_builders")
    image = scndb.open_sample().image[12]
    margins = (np.subtract((_ROWS, _LINES), image.shape) // 2)[:, None].repeat(2, axis=1)
    maps = sensitivities(unit_axis(_ROWS), unit_axis(_LINES), np.random.default_rng(0), _COILS)
    kspace = np.asfortranarray(to_kspace(np.pad(image, margins) * maps))

    def readouts() -> Iterator[Any]:
        for index in range(n_slices):
            if is_3d:
                weight = 1 / (1 + abs(index - n_slices // 2))
                yield from builders.readouts_of(kspace * weight, partition=index)
            else:
                yield from builders.readouts_of(kspace, slice=index, position=(0, 0, 4 * index))

    write = builders.write_twix if path.suffix == ".dat" else builders.write_mrd
    write(path, builders.Protocol((_ROWS, _LINES), readouts=readouts()))


def library_read(path: Path) -> float:
    started = time.process_time()
    if path.suffix == ".dat":
        twixtools.read_twix(str(path), parse_pmu=False, parse_geometry=False, verbose=False)
    else:
        with ismrmrd.File(str(path), "r") as file:
            _ = file["dataset"].acquisitions[:]
    return time.process_time() - started


def open_and_show(path: Path) -> tuple[float, float]:
    importlib.import_module("napari_scndb.io.raw.scanner.readouts")
    started = time.process_time()
    (volume,) = scndb.open_volumes(path)
    opened = time.process_time()
    _ = volume.image
    return opened - started, time.process_time() - opened


def reconstruct(path: Path) -> tuple[float, float]:
    """Seconds, and the peak megabytes above the idle program."""
    model = scndb.load_model()
    idle = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    started = time.process_time()
    result = scndb.reconstruct(scndb.open_volumes(path)[0], model=model, device="cpu")
    scndb.save(result, path.with_name("result.h5"), overwrite=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return time.process_time() - started, (peak - idle) / 1e6


def fresh(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    for name in ("twix.dat", "ismrmrd.h5", "twix-3d.dat"):
        for n_slices in (_SLICES // 10, _SLICES):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, name)
                fresh(write_file, path, n_slices, "3d" in name)
                library = fresh(library_read, path)
                opening, showing = fresh(open_and_show, path)
                seconds, megabytes = fresh(reconstruct, path)
                print(
                    f"{path.name}, {path.stat().st_size / 1e9:.2f} GB: library {library:.2f} s, "
                    f"open {opening:.2f} s, all images {showing:.2f} s, "
                    f"reconstruct {seconds:.1f} s in {megabytes:.0f} MB"
                )


if __name__ == "__main__":
    main()
