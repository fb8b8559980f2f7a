"""Accelerated MRI reconstruction with SC-NDB. Research software, not a medical device.

Importing this package loads no torch, Qt or napari: each name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from napari_scndb.data.lesions import insert_lesions, scatter_lesions
    from napari_scndb.data.result import Result
    from napari_scndb.data.scan import Acquisition, acquire
    from napari_scndb.data.volume import Volume
    from napari_scndb.display.sweep_result import SweepResult, sweep
    from napari_scndb.errors import InputError
    from napari_scndb.io import open_sample, open_volumes, save
    from napari_scndb.io.mask_file import read_mask
    from napari_scndb.methods.checkpoints import load_model
    from napari_scndb.methods.method import Method, SliceMethod, Step
    from napari_scndb.physics.lesion import Lesion
    from napari_scndb.physics.masks import Mask
    from napari_scndb.physics.subbands import contourlet, inverse_contourlet
    from napari_scndb.pipeline.replicas import NoiseMaps, noise_maps
    from napari_scndb.pipeline.run import reconstruct, reconstruct_all

_MODULES = {
    "Acquisition": "data.scan",
    "InputError": "errors",
    "Lesion": "physics.lesion",
    "Mask": "physics.masks",
    "Method": "methods.method",
    "NoiseMaps": "pipeline.replicas",
    "Result": "data.result",
    "SliceMethod": "methods.method",
    "Step": "methods.method",
    "SweepResult": "display.sweep_result",
    "Volume": "data.volume",
    "acquire": "data.scan",
    "contourlet": "physics.subbands",
    "insert_lesions": "data.lesions",
    "inverse_contourlet": "physics.subbands",
    "load_model": "methods.checkpoints",
    "noise_maps": "pipeline.replicas",
    "open_sample": "io",
    "open_volumes": "io",
    "read_mask": "io.mask_file",
    "reconstruct": "pipeline.run",
    "reconstruct_all": "pipeline.run",
    "save": "io",
    "scatter_lesions": "data.lesions",
    "sweep": "display.sweep_result",
}
__all__ = [
    "Acquisition",
    "InputError",
    "Lesion",
    "Mask",
    "Method",
    "NoiseMaps",
    "Result",
    "SliceMethod",
    "Step",
    "SweepResult",
    "Volume",
    "acquire",
    "contourlet",
    "insert_lesions",
    "inverse_contourlet",
    "load_model",
    "noise_maps",
    "open_sample",
    "open_volumes",
    "read_mask",
    "reconstruct",
    "reconstruct_all",
    "save",
    "scatter_lesions",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
