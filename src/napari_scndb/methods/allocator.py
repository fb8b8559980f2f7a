"""Keeps Linux from taking back the memory of each step's arrays."""

import ctypes
import platform
from functools import cache

# mallopt's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in bytes. The last is its maximum.
_SETTINGS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}


@cache
def keep_freed_memory() -> None:
    """glibc returns large arrays to the system, which then clears each page again on its next use.

    That takes a tenth of a slice's time. The setting holds for the whole process.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, n_bytes in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, n_bytes)
