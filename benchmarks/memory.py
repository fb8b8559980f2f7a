"""Peak memory for a knee-sized 1 GB multi-coil file, beyond the idle program's. Linux only."""

import resource
import tempfile
from pathlib import Path

import h5py
import numpy as np

from napari_scndb import load_model, open_volumes, reconstruct, save

_SHAPE = (36, 15, 640, 368)
_HEADER = (
    "<ismrmrdHeader><encoding><reconSpace><matrixSize><x>320</x><y>320</y></matrixSize>"
    "</reconSpace></encoding></ismrmrdHeader>"
)


def write_file(path: Path) -> None:
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["ismrmrd_header"] = _HEADER
        kspace = file.create_dataset("kspace", _SHAPE, np.complex64)
        for index, coil in np.ndindex(_SHAPE[:2]):
            noise = rng.standard_normal((_SHAPE[2], 2 * _SHAPE[3]), np.float32)
            kspace[index, coil] = noise.view(np.complex64)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "knee.h5")
        write_file(path)
        model = load_model()
        idle = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        result = reconstruct(open_volumes(path)[0], model=model, device="cpu")
        save(result, Path(folder, "result.h5"))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(
            f"{path.stat().st_size / 1e9:.2f} GB file, guide {result.settings.guide}: "
            f"{(peak - idle) / 1e6:.0f} MB above the idle {idle / 1e6:.0f} MB, "
            f"{result.seconds / _SHAPE[0]:.2f} s a slice"
        )


if __name__ == "__main__":
    main()
