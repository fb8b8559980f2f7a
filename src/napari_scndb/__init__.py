"""Accelerated MRI reconstruction with SC-NDB. Research software, not a medical device.

Importing this package loads no torch, Qt or napari: each name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from napari_scndb.acquisition.acquire import acquire
    from napari_scndb.acquisition.masks import Mask
    from napari_scndb.errors import InputError
    from napari_scndb.io import open_sample, open_volumes, save
    from napari_scndb.io.mask_file import read_mask
    from napari_scndb.model.checkpoint import load_model
    from napari_scndb.pipeline import reconstruct
    from napari_scndb.result import Result
    from napari_scndb.subbands import contourlet, inverse_contourlet
    from napari_scndb.volume import Volume

_MODULES = {
    "InputError": "errors",
    "Mask": "acquisition.masks",
    "Result": "result",
    "Volume": "volume",
    "acquire": "acquisition.acquire",
    "contourlet": "subbands",
    "inverse_contourlet": "subbands",
    "load_model": "model.checkpoint",
    "open_sample": "io",
    "open_volumes": "io",
    "read_mask": "io.mask_file",
    "reconstruct": "pipeline",
    "save": "io",
}
__all__ = [
    "InputError",
    "Mask",
    "Result",
    "Volume",
    "acquire",
    "contourlet",
    "inverse_contourlet",
    "load_model",
    "open_sample",
    "open_volumes",
    "read_mask",
    "reconstruct",
    "save",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
