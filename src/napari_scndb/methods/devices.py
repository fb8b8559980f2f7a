"""Which processors torch can use here."""

from napari_scndb.errors import InputError

# 36 slices of 320 × 320.
_GPU_BATCH_PIXELS = 3_700_000


def available_devices() -> list[str]:
    """Best first; the CPU is always last."""
    import torch  # late, for the methods that do without it

    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cuda = ["cuda"] if n_gpus == 1 else [f"cuda:{index}" for index in range(n_gpus)]
    return [*cuda, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def pick_device(name: str | None = None) -> str:
    """Check a device's name; None or ``auto`` picks the best."""
    devices = available_devices()
    if name is None or name.lower() == "auto":
        return devices[0]
    for device in devices:
        if name.lower().removesuffix(":0") == device.removesuffix(":0"):
            return device
    raise InputError(f"device '{name}' is not available; this machine has: {', '.join(devices)}")


def batch_size_for(device: str, shape: tuple[int, int]) -> int:
    """A CPU is fastest on one slice, which stays in its caches. A GPU needs many to be busy."""
    return 1 if device == "cpu" else max(1, _GPU_BATCH_PIXELS // (shape[0] * shape[1]))


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA's allocator has an exception of its own.
    signs = ("OutOfMemoryError", "out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(
        sign in f"{type(error).__name__} {error}" for sign in (*signs, "ALLOC_FAILED")
    )
