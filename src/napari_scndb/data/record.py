"""The record that saved results and reviews carry, and the one place that migrates it."""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError

FORMAT_VERSION = 3
RESEARCH_NOTICE = "Research reconstruction by napari-scndb. Not for clinical use."
OUTSIDE = "outside"
"""The ``method`` of a reconstruction that was made elsewhere."""

# Runs that agree in these give the same image. The device changes it by round-off only.
_IDENTITY = (
    *("source", "mask", "acceleration", "center_fraction", "center_lines", "partial_fourier"),
    *("phase_resolution", "sampled_lines", "phase_axis", "simulation", "seed"),
    *("method", "parameters", "guide", "steps", "samples", "model", "model_sha256"),
    "lesions",
)
_LATER_IDENTITY = ("method_version", "denoise", "denoiser_sha256", "sampled_plane")
# What releases 0.1.0 and 0.2.0 did without saying so.
_IMPLIED_BY_VERSION_1: dict[str, Any] = {
    "center_lines": None,
    "partial_fourier": 1.0,
    "phase_resolution": 1.0,
    "method": "scndb",
    "parameters": {},
    "lesions": [],
}


@dataclass(frozen=True)
class Settings:
    """The options as they turned out for one scan. They name no file and no patient."""

    source: str
    mask: str | None
    """A mask kind, ``custom`` (the user's), ``file`` (the scan's own), or None if unknown."""
    acceleration: float | None
    center_fraction: float | None
    center_lines: int | None
    partial_fourier: float
    phase_resolution: float
    sampled_lines: tuple[int, ...] | tuple[tuple[int, ...], ...] | None
    """The measured lines' indices; by slice if they differ. None under a 2-D mask."""
    phase_axis: str
    simulation: str | None
    seed: int
    method: str
    parameters: dict[str, Any]
    guide: str
    steps: int
    samples: int
    model: str | None
    model_sha256: str | None
    device: str
    lesions: list[dict[str, float]]
    """The fields of each lesion that was inserted before undersampling."""
    found_lines: tuple[int, ...] | None = None
    """The lines that the image showed, if the method was given those as its mask."""
    method_version: str | None = None
    """The package and version of a method that is not ours, or ``unversioned``."""
    reference: str | None = None
    """The method whose image of all measured lines stood in for a full scan."""
    complex_output: bool = False
    denoise: float = 0.0
    """The fraction of the estimated noise that was removed."""
    denoiser_sha256: str | None = None
    sampled_plane: str | None = None
    """A 2-D mask, as :func:`encode_plane` writes it."""
    factors: str | None = None
    shift: int | None = None

    def identity(self) -> dict[str, Any]:
        """Equal for runs that give the same image, whether stored or fresh."""
        # A later setting counts only where it is used, so that stored identities stay the same.
        later = [name for name in _LATER_IDENTITY if getattr(self, name)]
        return json.loads(json.dumps({name: getattr(self, name) for name in (*_IDENTITY, *later)}))

    def parameter_text(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.parameters.items())

    def columns(self) -> dict[str, Any]:
        """As a table's cells."""
        lists = ("sampled_lines", "found_lines", "sampled_plane")
        cells = {name: value for name, value in vars(self).items() if name not in lists}
        return cells | {"parameters": self.parameter_text(), "lesions": len(self.lesions)}


@dataclass(frozen=True)
class Record:
    """All that decided a result: its settings, its scan and any separate reference."""

    settings: Settings
    input_sha256: list[str]
    """Checksums of the inputs' pixels, or the first digits of them."""
    input_identity: list[str] | None
    """None up to release 0.2.0, which knew a scan by its pixels alone."""

    @classmethod
    def of(cls, settings: Settings, inputs: Sequence[Volume]) -> "Record":
        pixels = list(dict.fromkeys(volume.digest for volume in inputs))
        return cls(settings, pixels, [volume.identity for volume in inputs])

    @classmethod
    def from_stored(cls, stored: dict[str, Any], name: object) -> "Record":
        stored = _migrated(stored, name)
        return cls(Settings(**stored["settings"]), stored["input_sha256"], stored["input_identity"])

    def stored(self) -> dict[str, Any]:
        return {"scndb_format": FORMAT_VERSION, **asdict(self)}

    def is_of(self, inputs: Sequence[Volume]) -> bool:
        if self.input_identity is not None:
            return len(inputs) == len(self.input_identity) and all(
                any(volume.is_known_as(identity, digest) for digest in self.input_sha256)
                for volume, identity in zip(inputs, self.input_identity, strict=True)
            )
        pixels = list(dict.fromkeys(volume.earlier_digest for volume in inputs))
        same_count = len(pixels) == len(self.input_sha256)
        return same_count and all(map(str.startswith, pixels, self.input_sha256))

    def describes(self, settings: Settings, inputs: Sequence[Volume]) -> bool:
        return self.settings.identity() == settings.identity() and self.is_of(inputs)


def encode_plane(mask: NDArray[np.bool_]) -> str:
    """``ROWSxCOLUMNS:`` and the mask's bits, row by row, in Base64."""
    rows, columns = mask.shape
    return f"{rows}x{columns}:{base64.b64encode(np.packbits(mask).tobytes()).decode()}"


def decode_plane(text: str) -> NDArray[np.bool_]:
    shape, _, bits = text.partition(":")
    rows, columns = map(int, shape.split("x"))
    values = np.unpackbits(np.frombuffer(base64.b64decode(bits), np.uint8))
    return values[: rows * columns].reshape(rows, columns) != 0


def encode_record(record: Record, **more: object) -> str:
    return json.dumps({**record.stored(), "notice": RESEARCH_NOTICE, **more})


def decode_record(text: str, name: object) -> dict[str, Any] | None:
    """The record in ``text`` with today's keys, or None if that is some other program's."""
    return _migrated(json.loads(text), name) if text.startswith('{"scndb_format"') else None


def _migrated(stored: dict[str, Any], name: object) -> dict[str, Any]:
    version = stored.get("scndb_format", 1)  # the first reviews did not say
    if version > FORMAT_VERSION:
        raise InputError(f"{name} was written by a newer napari-scndb; upgrade to open it")
    if version == 1:
        stored = {
            **stored,
            "input_identity": None,
            "method": stored.get("method", "SC-NDB"),
            "settings": _IMPLIED_BY_VERSION_1 | stored["settings"],
        }
        if metrics := stored.get("metrics"):
            unknown = dict.fromkeys(SCORE_NAMES)
            stored["metrics"] = {image: unknown | scores for image, scores in metrics.items()}
    return stored
