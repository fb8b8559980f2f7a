"""A reconstruction with its settings and its metrics."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb import __version__
from napari_scndb.data.metrics import Scores, SliceError, combine, slice_error
from napari_scndb.data.record import encode_record
from napari_scndb.data.volume import Volume
from napari_scndb.physics.fourier import center_crop

Region = tuple[slice, slice]
"""The rows and the columns of a rectangle."""

_SOURCES = {
    "magnitude": "SIMULATED ({}) from a magnitude image",
    "kspace": "raw k-space, masked",
    "undersampled": "undersampled as acquired",
}


@dataclass(frozen=True)
class Settings:
    """Everything that decided a result. It names no file and no patient."""

    source: str
    mask: str | None
    """A mask kind, ``custom`` (the user's), ``file`` (the scan's own), or None if unknown."""
    acceleration: float | None
    center_fraction: float | None
    sampled_lines: tuple[int, ...] | None
    phase_axis: str
    simulation: str | None
    seed: int
    guide: str
    steps: int
    samples: int
    model: str
    model_sha256: str
    device: str

    def identity(self) -> dict[str, Any]:
        """Equal for runs that give the same image; the device changes it by round-off only."""
        lines = self.sampled_lines
        return {**asdict(self), "device": None, "sampled_lines": lines and list(lines)}


@dataclass(frozen=True)
class Metrics:
    zero_filled: Scores
    reconstruction: Scores


@dataclass(eq=False)
class Result:
    """Arrays are ``[slice, row, column]`` in the input's units; unfinished slices hold NaN.

    Attributes
    ----------
    spread
        How far several samples disagree, as a standard deviation; None for one sample, and for
        a scan that was left as it is.
    reference
        What the metrics compare with, or None.
    warnings
        Ways in which this run lies outside what the model was trained for.
    method
        ``SC-NDB``, ``Federated`` or a baseline's name.
    """

    volume: Volume = field(repr=False)
    reference: Volume | None = field(repr=False)
    settings: Settings
    true_acceleration: float | None
    warnings: tuple[str, ...] = ()
    model_file: Path | None = field(default=None, repr=False)
    mask_file: Path | None = field(default=None, repr=False)
    seconds: float = 0.0
    method: str = "SC-NDB"

    def __post_init__(self) -> None:
        self.image = np.full(self.volume.shape, np.nan, np.float32)
        self.zero_filled = np.full(self.volume.shape, np.nan, np.float32)
        self.spread = self.image.copy() if self.settings.samples > 1 else None
        self.finished = np.zeros(self.volume.shape[0], bool)
        self._errors: dict[int, tuple[SliceError, SliceError]] = {}

    def add_slice(
        self, index: int, zero_filled: NDArray, image: NDArray, spread: NDArray | None = None
    ) -> None:
        if self.spread is not None:
            self.spread[index] = spread
        self.zero_filled[index], self.image[index] = zero_filled, image
        if self.reference and self.data_range:
            truth = self._scored_region(self.reference.image[index])
            before, after = (
                slice_error(truth, self._scored_region(plane), self.data_range)
                for plane in (zero_filled, image)
            )
            self._errors[index] = before, after
        self.finished[index] = True

    @cached_property
    def data_range(self) -> float | None:
        """The reference volume's peak; None without a reference or for an all-zero one."""
        peak = float(self._scored_region(self.reference.image).max()) if self.reference else 0.0
        return peak if peak > 0 else None

    @property
    def metrics(self) -> Metrics | None:
        """Over the finished slices, taken as one volume."""
        return self._metrics(np.flatnonzero(self.finished).tolist())

    def slice_metrics(self, index: int) -> Metrics | None:
        """One slice's scores, still relative to the whole volume's peak."""
        return self._metrics([index] if self.finished[index] else [])

    def region_metrics(self, index: int, region: Region) -> Metrics | None:
        """The scores within a rectangle of one slice, relative to the whole volume's peak."""
        if not (self.finished[index] and self.reference and self.data_range):
            return None
        truth = self.reference.image[index][region]
        planes = (self.zero_filled[index][region], self.image[index][region])
        return Metrics(*(combine([slice_error(truth, p, self.data_range)]) for p in planes))

    @cached_property
    def nearly_empty(self) -> NDArray[np.bool_]:
        """Slices with under a tenth of the fullest one's energy. Any method scores well there."""
        image = (self.reference or self.volume).image
        energy = np.array([np.square(plane, dtype=np.float64).sum() for plane in image])
        return energy <= 0.1 * energy.max()

    def worst_slice(self) -> int | None:
        """The finished slice with the lowest PSNR."""
        errors = {index: after.squared_error for index, (_, after) in self._errors.copy().items()}
        return max(errors, key=errors.__getitem__, default=None)

    @property
    def input_files(self) -> tuple[Path, ...]:
        reference_files = self.reference.files if self.reference else ()
        return (
            self.volume.files
            + reference_files
            + tuple(filter(None, (self.model_file, self.mask_file)))
        )

    def summary(self) -> dict[str, Any]:
        """What ``scndb reconstruct --json`` prints."""
        metrics = self.metrics
        return {
            "method": self.method,
            "settings": asdict(self.settings),
            "true_acceleration": self.true_acceleration,
            "guide": self.settings.guide,
            "seconds": self.seconds,
            "metrics": asdict(metrics) if metrics else None,
            "warnings": list(self.warnings),
        }

    def record_text(self, **more: object) -> str:
        """The summary as it is stored inside a saved result."""
        origin = {"version": __version__, "input_sha256": self.input_digests()}
        return encode_record({**origin, "shape": self.volume.shape, **self.summary(), **more})

    def input_digests(self) -> list[str]:
        """Checksums of the scan and of a separate reference."""
        return list(dict.fromkeys(v.digest for v in (self.volume, self.reference) if v))

    def short_name(self) -> str:
        """Enough to tell this run from the others of a scan."""
        settings = self.settings
        parts = [
            f"{self.true_acceleration:.1f}× {settings.mask}" if settings.mask else "as acquired"
        ]
        parts += [settings.model, f"guide {settings.guide}"]
        parts += [f"{settings.steps} steps"] * (settings.steps > 1)
        parts += [f"{settings.samples} samples"] * (settings.samples > 1)
        parts += [f"seed {settings.seed}"] * bool(settings.seed)
        return ", ".join(parts + ["plain"] * (settings.simulation == "plain"))

    def caption(self) -> str:
        """The settings in one line."""
        settings = self.settings
        parts = [_SOURCES[settings.source].format(settings.simulation)]
        if self.true_acceleration:
            parts.append(f"{settings.mask} mask, true acceleration {self.true_acceleration:.2f}x")
        parts.append(f"seed {settings.seed}, guide {settings.guide}, steps {settings.steps}")
        if settings.samples > 1:
            parts.append(f"mean of {settings.samples} samples")
        return ", ".join([*parts, f"model {settings.model} ({settings.model_sha256[:8]})"])

    def _metrics(self, indices: list[int]) -> Metrics | None:
        if not indices or not self.data_range:
            return None
        before, after = zip(*(self._errors[index] for index in indices), strict=True)
        return Metrics(combine(before), combine(after))

    def _scored_region(self, images: NDArray) -> NDArray:
        if self.volume.raw and self.volume.raw.square_metrics:
            return center_crop(images, (min(images.shape[-2:]), images.shape[-1]))
        return images
