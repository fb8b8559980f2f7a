"""A reconstruction with its settings and its metrics."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb import __version__
from napari_scndb.data.differences import Difference, find_differences, strongest_first
from napari_scndb.data.metrics import (
    Scores,
    SliceError,
    body_of,
    body_threshold,
    combine,
    slice_error,
    slice_errors,
)
from napari_scndb.data.noise import NoiseEstimate, check_denoise
from napari_scndb.data.record import Record, Settings, encode_record
from napari_scndb.data.trust import BEYOND_TRUST, SliceTrust, is_beyond_trust, slice_trust
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.physics.arrays import placed
from napari_scndb.physics.fourier import center_crop

# For an image whose mask is unknown.
_USUAL_RATE = 4
Region = tuple[slice, slice]
"""The rows and the columns of a rectangle."""


@dataclass(frozen=True)
class Metrics:
    zero_filled: Scores
    reconstruction: Scores


@dataclass
class NewSlice:
    """One slice on its way into a result."""

    index: int
    zero_filled: NDArray[np.float32]
    image: NDArray[np.float32]
    spread: NDArray[np.float32] | None = None
    error_bound: NDArray[np.float32] | None = None


@dataclass(eq=False)
class Result:
    """Arrays are ``[slice, row, column]`` in the input's units; unfinished slices hold NaN.

    Attributes
    ----------
    image
        The reconstruction.
    zero_filled
        The image that the method started from.
    true_acceleration
        A full scan's lines over the measured ones; None if the mask is unknown.
    spread
        How far several samples disagree, as a standard deviation; None for one sample, and for
        a scan that was left as it is.
    error_bound
        The absolute error should lie below it for 90% of the body. It needs no reference. None
        for a method that has none, and until the first slice is finished.
    coil_images
        With ``complex_output``, from the first finished slice on: the restored complex
        ``[slice, coil, row, column]`` in the file's own coils.
    phase
        Their combined phase, in radians.
    reference
        What the metrics compare with, or None.
    warnings
        What to know before trusting it, such as a mask that the model was not trained for.
    method
        The method's title, such as ``SC-NDB`` or ``BART``.
    is_whitened
        Whether the method was given whitened coils, as the file has a noise scan.
    planes
        For a 3-D scan under a 2-D mask: the result for ``volume.planes``, before any denoising.
    is_left_alone
        Whether no line was found to be missing, so that at most its noise is removed.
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
    outside_files: tuple[Path, ...] = field(default=(), repr=False)
    is_whitened: bool = False
    denoiser_file: Path | None = field(default=None, repr=False)
    planes: "Result | None" = field(default=None, repr=False)
    is_left_alone: bool = False

    def __post_init__(self) -> None:
        self.image = np.full(self.volume.shape, np.nan, np.float32)
        self.zero_filled = np.full(self.volume.shape, np.nan, np.float32)
        self.spread = self.image.copy() if self.settings.samples > 1 else None
        self.error_bound: NDArray[np.float32] | None = None
        self.coil_images: NDArray[np.complex64] | None = None
        self.phase: NDArray[np.float32] | None = None
        self.noise: dict[int, NoiseEstimate] = {}
        self._trust: dict[int, SliceTrust] = {}
        self.finished = np.zeros(self.volume.shape[0], bool)
        self._errors: dict[int, tuple[SliceError, SliceError]] = {}
        self._differences: dict[int, list[Difference]] = {}

    def add_slices(
        self, slices: Sequence[NewSlice], device: str | None = None, each: Callable[..., Any] = map
    ) -> None:
        """Keep and score them. Those that :attr:`noise` has lose the settings' fraction of it.

        The scores are computed on ``device``, if any. ``each`` may be a pool of threads' ``map``.
        """
        indices, slices = [own.index for own in slices], list(each(self._denoised, slices))
        if self.error_bound is None and any(own.error_bound is not None for own in slices):
            self.error_bound = np.full(self.volume.shape, np.nan, np.float32)
        trusts = list(each(self._keep, slices))
        if self.reference and self.data_range:
            truths = self._scored_region(self.reference.image[indices])
            bodies = np.stack([*each(partial(body_of, threshold=self._body_threshold), truths)])
            truths, bodies = placed(truths, device), placed(bodies, device)
            before, after = (
                slice_errors(truths, placed(images, device), self.data_range, bodies)
                for images in (
                    self._scored_region(x[indices]) for x in (self.zero_filled, self.image)
                )
            )
            self._errors.update(zip(indices, zip(before, after, strict=True), strict=True))
        self._trust.update(pair for pair in zip(indices, trusts, strict=True) if pair[1])
        if self._trust:
            self.set_caution(BEYOND_TRUST, is_beyond_trust(self._trust.values()))
        for index in indices:
            self._differences.pop(index, None)
        self.finished[indices] = True

    def _denoised(self, new: NewSlice) -> NewSlice:
        if not (noise := self.noise.get(new.index)):
            return new
        strength = self.settings.denoise
        return replace(new, image=noise.image(strength), error_bound=noise.error_bound(strength))

    def _keep(self, new: NewSlice) -> SliceTrust | None:
        index, bound = new.index, new.error_bound
        if self.spread is not None:
            self.spread[index] = new.spread
        self.zero_filled[index], self.image[index] = new.zero_filled, new.image
        if bound is None or self.error_bound is None:
            return None
        self.error_bound[index] = bound
        rate = 1 if self.is_left_alone else self.true_acceleration or _USUAL_RATE
        return slice_trust(self.image[index], bound, rate)

    def add_coil_images(self, index: int, coil_images: NDArray, phase: NDArray) -> None:
        """Before :meth:`add_slices`, which marks the slice as finished."""
        if self.coil_images is None or self.phase is None:
            self.phase = np.full(self.volume.shape, np.nan, np.float32)
            self.coil_images = np.full((len(self.phase), *coil_images.shape), np.nan, np.complex64)
        self.coil_images[index], self.phase[index] = coil_images, phase

    def set_caution(self, text: str, holds: bool = True) -> None:
        """Add a warning that the finished slices show, or take it back."""
        others = tuple(warning for warning in self.warnings if warning != text)
        self.warnings = (*others, text) if holds else others

    @property
    def is_below_zero_filled(self) -> bool:
        """In PSNR over the finished slices, of the whole image or of the body."""
        if not (metrics := self.metrics):
            return False
        ours, theirs = metrics.reconstruction, metrics.zero_filled
        pairs = (ours.psnr, theirs.psnr), (ours.tissue_psnr, theirs.tissue_psnr)
        return any(a is not None and b is not None and a < b - 0.01 for a, b in pairs)

    @property
    def can_denoise(self) -> bool:
        """Whether the noise of every finished slice was estimated."""
        return bool(self.noise) and all(index in self.noise for index in self._finished_slices)

    def with_denoise(self, strength: float) -> "Result":
        """This result at another ``denoise``, without running a network."""
        check_denoise(strength)
        if not self.can_denoise:
            raise InputError("this result's noise was not estimated; reconstruct it with denoise")
        checksum = next(iter(self.noise.values())).denoiser_sha256 if strength else None
        other = replace(
            self,
            settings=replace(self.settings, denoise=float(strength), denoiser_sha256=checksum),
            warnings=tuple(warning for warning in self.warnings if warning != BEYOND_TRUST),
        )
        other.spread, other.coil_images, other.phase = None, self.coil_images, self.phase
        other.noise = dict(self.noise)
        for index in self._finished_slices:
            other.add_slices([NewSlice(index, self.zero_filled[index], self.image[index])])
        other.spread = self.spread
        return other

    @property
    def differences(self) -> list[Difference] | None:
        """Invented and then lost structures, strongest first; None without a reference."""
        if self.reference is None:
            return None
        return strongest_first(chain(*map(self.slice_differences, self._finished_slices)))

    def slice_differences(self, index: int) -> list[Difference]:
        """Those of one slice; none before it is finished."""
        if self.reference is None or not self.finished[index]:
            return []
        if index not in self._differences:
            planes = (self.reference.image[index], self.image[index], self.body(index))
            self._differences[index] = find_differences(*planes, index)
        return self._differences[index]

    def difference_counts(self) -> dict[str, float]:
        """Invented structures for each slice, and the fraction of the body whose detail is lost."""
        differences, indices = self.differences, self._finished_slices
        if differences is None or not (n_body := sum(int(self.body(i).sum()) for i in indices)):
            return {}
        n_invented = sum(own.kind == "invented" for own in differences)
        return {
            "invented_structures": n_invented / len(indices),
            "lost_fraction": sum(own.size for own in differences if own.kind == "lost") / n_body,
        }

    @property
    def _finished_slices(self) -> list[int]:
        return np.flatnonzero(self.finished).tolist()

    @property
    def notices(self) -> list[str]:
        """What every picture and file of this result must say, in a few words each."""
        distrust = "MOSTLY BEYOND TRUST" if BEYOND_TRUST in self.warnings else ""
        return list(filter(None, [self.volume.lesion_notice, distrust]))

    @property
    def has_further_mask(self) -> bool:
        """Whether a mask left out further lines of raw data that were already accelerated."""
        return self.volume.is_accelerated_raw and self.settings.mask not in (None, "file")

    def body(self, index: int) -> NDArray[np.bool_]:
        """The pixels that tissue scores cover. Without a reference, the input's own body."""
        return body_of((self.reference or self.volume).image[index], self._body_threshold)

    @cached_property
    def _body_threshold(self) -> float:
        return body_threshold(self._scored_region((self.reference or self.volume).image))

    @cached_property
    def data_range(self) -> float | None:
        """The reference volume's peak; None without a reference or for an all-zero one."""
        peak = float(self._scored_region(self.reference.image).max()) if self.reference else 0.0
        return peak if peak > 0 else None

    @property
    def metrics(self) -> Metrics | None:
        """Over the finished slices, taken as one volume."""
        return self._metrics(self._finished_slices)

    def slice_metrics(self, index: int) -> Metrics | None:
        """One slice's scores, still relative to the whole volume's peak."""
        return self._metrics([index] if self.finished[index] else [])

    def tissue_psnr_of(self, index: int, image: NDArray) -> float | None:
        """The score of any image of this slice, such as an earlier step's estimate."""
        if not (self.reference and self.data_range):
            return None
        truth, image = map(self._scored_region, (self.reference.image[index], image))
        body = body_of(truth, self._body_threshold)
        return combine([slice_error(truth, image, self.data_range, body)]).tissue_psnr

    def region_metrics(self, index: int, region: Region) -> Metrics | None:
        """The scores within a rectangle of one slice, relative to the whole volume's peak."""
        if not (self.finished[index] and self.reference and self.data_range):
            return None
        truth, body = self.reference.image[index][region], self.body(index)[region]
        planes = (self.zero_filled[index][region], self.image[index][region])
        return Metrics(*(combine([slice_error(truth, p, self.data_range, body)]) for p in planes))

    @cached_property
    def nearly_empty(self) -> NDArray[np.bool_]:
        """Slices with under a tenth of the fullest one's energy. Any method scores well there."""
        image = (self.reference or self.volume).image
        energy = np.array([np.square(plane, dtype=np.float64).sum() for plane in image])
        return energy <= 0.1 * energy.max()

    def worst_slice(self) -> int | None:
        """The finished slice with the lowest tissue PSNR."""
        scored = self._errors.copy().items()
        errors = {index: after.tissue_squared_error for index, (_, after) in scored}
        return max(errors, key=errors.__getitem__, default=None)

    @property
    def input_files(self) -> tuple[Path, ...]:
        reference_files = self.reference.files if self.reference else ()
        return (
            self.volume.files
            + reference_files
            + self.outside_files
            + tuple(filter(None, (self.model_file, self.denoiser_file, self.mask_file)))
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
            **self.difference_counts(),
            "whitened": self.is_whitened,
            "notes": list(self.volume.notes),
            "warnings": list(self.warnings),
        }

    def record_text(self, **more: object) -> str:
        """The summary as it is stored inside a saved result."""
        record = Record.of(self.settings, self.inputs)
        origin = {"version": __version__, "shape": self.volume.shape}
        return encode_record(record, **{**origin, **self.summary(), **more})

    @property
    def inputs(self) -> list[Volume]:
        """The scan, and a separate reference."""
        reference = None if self.settings.reference else self.reference  # it follows from the scan
        return list(dict.fromkeys(filter(None, (self.volume, reference))))

    def _repr_html_(self) -> str:
        """For notebooks. Named as text, since drawing comes after this package."""
        return resolve_name("napari_scndb.display.notebook:result_html")(self)

    def _metrics(self, indices: list[int]) -> Metrics | None:
        if not indices or not self.data_range:
            return None
        before, after = zip(*(self._errors[index] for index in indices), strict=True)
        return Metrics(combine(before), combine(after))

    def _scored_region(self, images: NDArray) -> NDArray:
        if self.volume.raw and self.volume.raw.square_metrics:
            return center_crop(images, (min(images.shape[-2:]), images.shape[-1]))
        return images
