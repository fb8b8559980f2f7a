"""Which processors torch can use here. It loads late, for the methods that do without it."""

import logging
from functools import cache
from typing import TYPE_CHECKING

from napari_scndb.data.scan import Scan
from napari_scndb.errors import InputError, describe

if TYPE_CHECKING:
    from torch import Tensor

# 36 slices of 320 × 320 with up to 8 coils.
_GPU_BATCH_PIXELS, _USUAL_COILS = 3_700_000, 8
# Above the rounding of a GPU's shortened floats, and far below a wrong result.
_TRIAL_TOLERANCE = 0.01

_log = logging.getLogger("napari_scndb")


def available_devices() -> list[str]:
    """Best first; the CPU is always last."""
    import torch

    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cuda = ["cuda"] if n_gpus == 1 else [f"cuda:{index}" for index in range(n_gpus)]
    return [*cuda, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def pick_device(name: str | None = None, *, with_coils: bool = True) -> str:
    """Check a device's name; None or ``auto`` picks the best that passes a trial.

    A run on magnitude images needs fewer operations than one ``with_coils``.
    """
    devices = available_devices()
    if name is None or name.lower() == "auto":
        return next(own for own in devices if own == "cpu" or _works(own, with_coils))
    for device in devices:
        if name.lower().removesuffix(":0") == device.removesuffix(":0"):
            return device
    raise InputError(f"device '{name}' is not available; this machine has: {', '.join(devices)}")


def batch_size_for(device: str, scan: Scan) -> int:
    """A CPU is fastest on one slice, which stays in its caches. A GPU needs many to be busy."""
    return 1 if device == "cpu" else max(int(_GPU_BATCH_PIXELS / slice_load(scan)), 1)


def array_device(device: str) -> str | None:
    """For a run's masks, simulation and scores; None means NumPy. MPS lacks their float64."""
    return device if device.startswith("cuda") else None


def slice_load(scan: Scan) -> float:
    """A slice's pixels, which count more with many coils. Memory follows this number."""
    rows, columns = scan.turned_shape
    n_coils = scan.n_coils if "raw" in scan.guides else 1
    width = scan.sampling.width if scan.sampling else columns
    return rows * width * max(n_coils / _USUAL_COILS, 1)


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA's allocator has an exception of its own.
    signs = ("OutOfMemoryError", "out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(
        sign in f"{type(error).__name__} {error}" for sign in (*signs, "ALLOC_FAILED")
    )


@cache
def _works(device: str, with_coils: bool) -> bool:
    """torch also lists cards that its build cannot drive, and devices that lack an operation."""
    try:
        for ours, exact in zip(_trial(device, with_coils), _trial("cpu", with_coils), strict=True):
            if not (ours - exact).abs().max() <= _TRIAL_TOLERANCE * exact.abs().max():
                raise ArithmeticError("its results differ from the CPU's")
    except Exception as error:
        _log.warning("%s is not used, because a trial failed: %.200s", device, describe(error))
        return False
    return True


def _trial(device: str, with_coils: bool) -> list["Tensor"]:
    """Each kind of operation that the networks need, on small arrays."""
    import torch

    from napari_scndb.physics.coils import algebra

    generator = torch.Generator().manual_seed(0)
    coils = torch.randn(2, 4, 8, 23, dtype=torch.complex64, generator=generator).to(device)
    results = [
        torch.fft.fft(coils) * coils.conj_physical(),
        coils.mT @ coils,
        torch.conv2d(coils.real, coils.imag[..., :3, :3]),
    ]
    if with_coils:
        covariance = coils @ coils.mH
        results += [
            coils.gather(-1, torch.arange(5, device=device).expand(2, 4, 8, -1)).sgn(),
            algebra.solve_from_right(covariance, coils.mT),
            algebra.inverse(covariance),
            algebra.eigenvectors(covariance).abs(),
            algebra.orthonormal(coils.mT),
        ]
    return [result.cpu() for result in results]
