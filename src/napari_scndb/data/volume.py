"""A stack of slices from a file, read when first needed."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.geometry import Geometry, spacing_of
from napari_scndb.errors import InputError
from napari_scndb.physics.arrays import as_numpy
from napari_scndb.physics.detection.found_sampling import FoundSampling, find_sampling
from napari_scndb.physics.detection.stated_sampling import StatedSampling
from napari_scndb.physics.lesion import Lesion
from napari_scndb.physics.masks import Lines, PhaseAxis

if TYPE_CHECKING:
    from nibabel import Nifti1Header

Source = Literal["kspace", "magnitude", "undersampled"]

MAX_SIDE = 2048
MAX_VOXELS = 2**29
MAX_VOLUMES = 10_000
FIELD_MAP = "unlabelled field map"
LESION_NOTICE = "LESIONS INSERTED"
# The axes of a 3-D scan that become those of its planes, by its phase axis.
_PLANE_AXES = {"last": (1, 0, 2), "first": (2, 0, 1)}
# Named as text, since readers and methods come after this package.
_IN_MEMORY = "napari_scndb.io.raw.arrays.memory:volume_in_memory"
_COMPLETION = "napari_scndb.pipeline.completion:completed_by_grappa"


@dataclass(frozen=True, eq=False)
class RawData:
    """K-space that stays on disk until a slice is needed.

    Attributes
    ----------
    read
        Gives one slice's centred complex ``[coil, row, column]`` k-space.
    shape
        The rows and columns of that k-space, before any crop.
    full_lines
        The phase-encoding lines that a full scan records; the others are padding.
    mask
        What an undersampled scan recorded: ``[slice, line]``, or ``[slice, row, column]`` under a
        2-D mask. None if it is fully sampled, and if only its ``planes`` have a mask.
    square_metrics
        Score the central square only, as fastMRI does for its files.
    noise_covariance
        ``[coil, coil]``, up to a factor, if there is a noise scan. ``read`` is not whitened.
    peak_offset
        The rows and columns by which the file has the peak beyond its own centre. ``read`` has
        moved it back.
    slice_phases
        For a 3-D scan: the radians that ``read`` has in each slice and the object has not.
    planes
        The ``[coil, partition, line]`` at each place along the readout, for a 3-D scan that skips
        partitions or is fully sampled.
    full_samples
        For those planes, whose rows are phase-encoded too: the ``[row, column]`` of a full scan.
    """

    read: Callable[[int], NDArray[np.complex64]]
    shape: tuple[int, int]
    full_lines: Lines
    mask: Lines | None = None
    square_metrics: bool = False
    noise_covariance: NDArray[np.complex128] | None = None
    peak_offset: tuple[int, int] = (0, 0)
    slice_phases: NDArray[np.float64] | None = None
    planes: "RawData | None" = None
    full_samples: NDArray[np.bool_] | None = None


@dataclass(frozen=True)
class DicomOrigin:
    """What a derived series takes from its source: its tags, and each slice's image."""

    read_tags: Callable[[], dict[str, Any]]
    """Gives the tags of patient and exam that an export copies, as text or lists of such tags."""
    images: tuple[tuple[str, str, int | None], ...]
    """Per slice: SOP class, SOP instance and, in a multi-frame file, the frame number."""
    read_sequence_tags: Callable[[], dict[str, Any]]
    """An export copies these too, but they are no part of the scan's identity."""
    read_window: Callable[[], tuple[float, float] | None]
    """Gives the black and the white that the middle slice was stored with."""
    patient_name: str = field(repr=False)
    date: str = field(repr=False)
    """The name and the exam's date are for the screen. They may be empty."""


@dataclass(frozen=True, eq=False)
class Volume:
    """One 3-D image. :func:`napari_scndb.open_volumes` and the two ``from_`` methods make them.

    Attributes
    ----------
    name
        For display. It may identify a patient, so it is never written to a result.
    shape
        Slices, rows and columns.
    source
        ``kspace`` (fully sampled raw data), ``magnitude`` (a fully sampled image) or
        ``undersampled``.
    phase_axis
        ``last`` if a mask has one entry per column, ``first`` if one per row.
    notes
        What the user should know about how the file was read.
    provenance
        The record in a file that this program wrote, or None.
    """

    name: str
    shape: tuple[int, int, int]
    load: Callable[[], NDArray] = field(repr=False)
    source: Source = "magnitude"
    geometry: Geometry = field(default_factory=Geometry, repr=False)
    phase_axis: PhaseAxis = "last"
    labelled_kind: str = "magnitude"
    signed: bool = True
    """Whether the stored type can hold negative values."""
    files: tuple[Path, ...] = field(default=(), repr=False)
    subject: str | None = field(default=None, repr=False)
    """The file's patient ID. It tells patients apart, on screen and in training splits."""
    notes: tuple[str, ...] = ()
    raw: RawData | None = field(default=None, repr=False)
    dicom: DicomOrigin | None = field(default=None, repr=False)
    stated_sampling: StatedSampling | None = field(default=None, repr=False)
    nifti_header: "Nifti1Header | None" = field(default=None, repr=False)
    provenance: dict[str, Any] | None = field(default=None, repr=False)
    exported_tags: Callable[[], str] = field(default=str, repr=False)
    """The values of the tags that an export copies from the file."""
    stored_values: Callable[[], Iterable[NDArray]] | None = field(default=None, repr=False)
    """What the file holds, where the pixels are computed from it. Processors round differently."""
    load_as_before: Callable[[], NDArray] | None = field(default=None, repr=False)
    """The pixels that releases up to 0.2.0 read, where they were others."""
    lesions: tuple[Lesion, ...] = ()
    """Those that :func:`napari_scndb.insert_lesions` put into ``without_lesions``."""
    without_lesions: "Volume | None" = field(default=None, repr=False)

    first_echo: "Volume | None" = field(default=None, repr=False)
    """For a later echo or frame of raw data: the one whose coil combination it shares."""
    cut_from: "Volume | None" = field(default=None, repr=False)
    """The 3-D scan whose ``planes`` these are."""
    completed_by: str | None = None
    """The method that filled in the skipped lines, if this is another volume's ``completed``."""

    @classmethod
    def from_array(
        cls, image: Any, spacing: Sequence[float] | float | None = None, name: str = "array"
    ) -> "Volume":
        """A fully sampled volume from ``[slice, row, column]`` or ``[row, column]``.

        A complex image becomes raw data of one coil; ``[slice, coil, row, column]`` has several.
        """
        pixels, geometry = as_numpy(image), _geometry(spacing)
        if pixels.dtype.kind == "c" and 2 <= pixels.ndim <= 4:
            axes = {2: "row,column", 3: "slice,row,column", 4: "slice,coil,row,column"}[pixels.ndim]
            return resolve_name(_IN_MEMORY)(pixels, name, "image", axes, geometry)
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif":
            raise InputError(
                f"{name}: expected a 2-D or 3-D image, not {pixels.dtype} {pixels.shape}"
            )
        pixels = pixels.reshape((1,) * (3 - pixels.ndim) + pixels.shape)
        check_size(name, pixels.shape)
        n_slices, rows, columns = pixels.shape
        return cls(name, (n_slices, rows, columns), pixels.copy, geometry=geometry)

    @classmethod
    def from_kspace(
        cls,
        kspace: Any,
        *,
        axes: str | Sequence[str] | None = None,
        spacing: Sequence[float] | float | None = None,
        noise: Any = None,
    ) -> "Volume":
        """Raw data from a NumPy array or a torch tensor, checked and centred as a file's are.

        Parameters
        ----------
        kspace
            Complex, and zero on any skipped lines or samples. It is copied.
        axes
            Such as ``"coil,row,column"``. They are inferred where the data make them clear, and
            four are otherwise ``slice,coil,row,column``.
        spacing
            Millimetres between slices, rows and columns, or the last two, or one for all.
        noise
            ``[coil, sample]`` of a noise scan, by which the coils are whitened.
        """
        return resolve_name(_IN_MEMORY)(
            kspace, "the k-space", "kspace", axes, _geometry(spacing), noise
        )

    def with_spacing(self, spacing: Sequence[float] | float) -> "Volume":
        """The same voxels, this many millimetres apart and nowhere in particular."""
        sizes = spacing_of(spacing, self.geometry.thickness)
        geometry = Geometry(sizes, thickness=self.geometry.thickness)
        return replace(self, geometry=geometry, nifti_header=None)

    @cached_property
    def image(self) -> NDArray[np.float32]:
        """``[slice, row, column]`` in the file's units, read-only. Zero-filled if undersampled."""
        with np.errstate(over="ignore"):
            image = np.ascontiguousarray(self.load(), dtype=np.float32).view()
        damaged = [index for index, plane in enumerate(image) if not np.isfinite(plane).all()]
        if damaged:
            raise InputError(f"{self.label}: slice {damaged[0]} has NaN or infinite pixels")
        image.flags.writeable = False
        return image

    @cached_property
    def kind(self) -> str:
        """``magnitude``, ``phase``, ``real``, ``imaginary`` or ``unlabelled field map``."""
        if self.labelled_kind == "magnitude" and self.n_negative:
            # Interpolation leaves a magnitude image faint negatives, and overflow a few deep ones.
            deep = self.image.min() < -0.1 * self.image.max()
            if deep and self.n_negative > 0.02 * np.count_nonzero(self.image):
                return FIELD_MAP
        return self.labelled_kind

    @cached_property
    def n_negative(self) -> int:
        return int(np.count_nonzero(self.image < 0)) if self.signed else 0

    @property
    def is_undersampled_image(self) -> bool:
        return self.source == "undersampled" and self.raw is None

    @property
    def is_accelerated_raw(self) -> bool:
        return self.source == "undersampled" and self.raw is not None

    @cached_property
    def planes(self) -> "Volume | None":
        """A 3-D scan cut across its readout, so that each slice is one (kz, ky) plane.

        Methods restore those where partitions are skipped. :func:`from_planes` turns them back.
        """
        if not (self.raw and self.raw.planes):
            return None
        order = _PLANE_AXES[self.phase_axis]
        n_planes, rows, columns = (self.shape[axis] for axis in order)
        return replace(
            self,
            name=f"{self.name}, planes",
            shape=(n_planes, rows, columns),
            load=partial(_plane_images, self),
            geometry=self.geometry.transposed(order, self.shape),
            phase_axis="last",
            raw=self.raw.planes,
            stored_values=partial(_plane_values, self),
            load_as_before=None,
            lesions=(),
            without_lesions=None,
            cut_from=self,
            first_echo=self.first_echo and self.first_echo.planes,
        )

    @property
    def skips_partitions(self) -> bool:
        """Whether it is a 3-D scan whose slices alias onto each other."""
        return self.is_accelerated_raw and self.planes is not None

    @property
    def has_2d_mask(self) -> bool:
        """Whether it is raw data that skip more than whole lines of a slice."""
        mask = self.raw.mask if self.raw else None
        return self.skips_partitions or (mask is not None and mask.ndim == 3)

    @property
    def completed(self) -> "Volume":
        """Of accelerated raw data, GRAPPA's image of all measured lines. Else this volume."""
        return self._completed if self.is_accelerated_raw else self

    @cached_property
    def _completed(self) -> "Volume":
        return resolve_name(_COMPLETION)(self)

    @property
    def reference_title(self) -> str:
        """What panes and figures call it where it is the reference."""
        return f"{self.completed_by} reference" if self.completed_by else "Reference"

    @cached_property
    def found_sampling(self) -> FoundSampling:
        """What the image and its header show of how it was sampled, along either axis."""
        return find_sampling(self.image, self.stated_sampling)

    @cached_property
    def digest(self) -> str:
        """A checksum of the pixels alone."""
        return hashlib.sha256(self.image.data).hexdigest()

    @cached_property
    def earlier_digest(self) -> str:
        """The checksum by which records up to 0.2.0 know this scan."""
        if self.load_as_before is None:
            return self.digest
        pixels = np.ascontiguousarray(self.load_as_before(), dtype=np.float32)
        return hashlib.sha256(pixels.data).hexdigest()

    @cached_property
    def checksum(self) -> str:
        """Of the values that the file holds: its pixels, or its raw data."""
        if self.stored_values is None:
            return self.digest
        checksum = hashlib.sha256()
        for values in self.stored_values():
            checksum.update(np.ascontiguousarray(values).data)
        return checksum.hexdigest()

    @cached_property
    def identity(self) -> str:
        """A checksum of the stored values, geometry and exported tags, but not of the name."""
        if self.without_lesions:
            facts = [self.without_lesions.identity, [*map(asdict, self.lesions)]]
            return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
        if self.stored_values is None:
            return self.pixel_identity()
        return hashlib.sha256(self._facts(self.checksum)).hexdigest()

    def pixel_identity(self, digest: str | None = None) -> str:
        """By the pixels and the assembled k-space, as release 0.3.0 knew every scan.

        ``digest`` stands for the pixels' own, which another processor computes otherwise.
        """
        digest = digest if digest and self.raw else self.digest
        if digest not in self._pixel_identities:
            checksum = hashlib.sha256(self._facts(digest))
            if self.raw:
                for index in range(self.shape[0]):
                    checksum.update(np.ascontiguousarray(self.raw.read(index), np.complex64).data)
            self._pixel_identities[digest] = checksum.hexdigest()
        return self._pixel_identities[digest]

    def is_known_as(self, identity: object, digest: str | None = None) -> bool:
        """Whether a stored identity, of any release, is this scan's."""
        return identity == self.identity or identity == self.pixel_identity(digest)

    @cached_property
    def _pixel_identities(self) -> dict[str, str]:
        return {}

    def _facts(self, checksum: str) -> bytes:
        geometry = self.geometry
        places = (geometry.spacing, geometry.orientation, geometry.positions, geometry.thickness)
        # Whole numbers, so that neither round-off nor the sign of a zero counts.
        rounded = [
            p if p is None else np.rint(np.multiply(p, 1e4)).astype(int).tolist() for p in places
        ]
        return json.dumps(
            [checksum, [*map(int, self.shape)], rounded, self.exported_tags()]
        ).encode()

    @property
    def recorded_lesions(self) -> list[dict[str, float]]:
        """All made-up lesions in the image, also those that its file's record lists."""
        earlier = self.provenance["settings"].get("lesions", []) if self.provenance else []
        if self.cut_from:
            earlier = self.cut_from.recorded_lesions
        return [*earlier, *map(asdict, self.lesions)]

    @property
    def lesion_notice(self) -> str:
        """What every pane and export must say; empty if there are no made-up lesions."""
        return LESION_NOTICE if self.recorded_lesions else ""

    @property
    def label(self) -> str:
        """How messages name this volume."""
        return str(self.files[0]) if len(self.files) == 1 else self.name

    def require_magnitude(self) -> None:
        if self.kind != "magnitude":
            what = (
                "it has negative values" if self.kind == FIELD_MAP else f"its kind is {self.kind}"
            )
            raise InputError(f"{self.label}: {what}; only magnitude images can be reconstructed")

    def as_undersampled(self) -> "Volume":
        """This image, marked as accelerated on the scanner: it gets no mask and no simulation."""
        if self.source == "kspace":
            raise InputError(f"{self.label} is fully sampled raw data, not an undersampled image")
        return replace(self, source="undersampled", load=lambda: self.image)


def from_planes(images: NDArray, phase_axis: PhaseAxis) -> NDArray:
    """A view of ``[plane, ..., partition, line]`` as ``[slice, ..., row, column]``."""
    slices = images.swapaxes(0, -2)
    return slices if phase_axis == "last" else slices.swapaxes(-1, -2)


def _plane_images(volume: Volume) -> NDArray[np.float32]:
    return volume.image.transpose(_PLANE_AXES[volume.phase_axis])


def _plane_values(volume: Volume) -> list[NDArray]:
    """They give the planes an identity that follows from the scan's, and is not the same."""
    return [np.frombuffer(volume.identity.encode(), np.uint8)]


def require_volume(given: object) -> None:
    """Tell a caller who has passed something else what to do with it."""
    if isinstance(given, Volume):
        return
    if isinstance(given, str | Path):
        advice = "open it with open_volumes(path)[0]"
    elif isinstance(given, list | tuple) and given and isinstance(given[0], Volume):
        advice = "pick one of them, or give them to reconstruct_all"
    else:
        advice = "make one with Volume.from_kspace(kspace) or Volume.from_array(image)"
    raise InputError(f"expected a Volume, not {type(given).__name__}; {advice}")


def _geometry(spacing: Sequence[float] | float | None) -> Geometry:
    return Geometry(None if spacing is None else spacing_of(spacing))


def spread_indices(n_slices: int, most: int) -> list[int]:
    """At most ``most`` evenly spread slices; the middle one if that is 1."""
    count = min(most, n_slices)
    return [(2 * place + 1) * n_slices // (2 * count) for place in range(count)]


def check_size(name: object, shape: tuple[int, ...]) -> None:
    """Refuse a ``(..., rows, columns)`` that is empty or beyond any real scan, before reading."""
    if min(shape) < 1:
        raise InputError(f"{name}: the image is empty {shape}")
    if max(shape[-2:]) > MAX_SIDE or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{name}: {shape} is too large; the limits are {MAX_SIDE} pixels a side and "
            f"{MAX_VOXELS:,} voxels"
        )
