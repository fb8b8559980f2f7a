"""What every method offers: acquisitions in, restored slices out. Nothing here needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.options import Options, from_text
from napari_scndb.data.sampling import Sampling
from napari_scndb.data.scan import Acquisition, Scan
from napari_scndb.errors import InputError
from napari_scndb.physics.arrays import as_numpy, library_of, stacked
from napari_scndb.physics.encoding import LineEncoding
from napari_scndb.physics.fourier import root_sum_of_squares

# Of the strongest sample's power over the usual one's. One coil's noise reaches about 20.
_CLEAR_PEAK = 50


class CannotCalibrate(InputError):
    """The centre of k-space says too little about the coils for this method."""


@dataclass(frozen=True)
class Step:
    """What a method received at time ``t`` and what it made of it, in the input's units."""

    t: int
    state: NDArray[np.float32]
    estimate: NDArray[np.float32]
    error_bound: NDArray[np.float32] | None = None
    """Per pixel: the estimate's absolute error should lie below it for 90% of the body."""
    coil_images: NDArray[np.complex64] | None = None
    """``[slice, coil, row, column]`` in the acquisition's coils, if that wants them."""
    cautions: tuple[str, ...] = ()
    """What the method found out about these slices that a user must know."""

    def mapped(self, change: Callable[[NDArray], NDArray]) -> "Step":
        changed: dict[str, Any] = {name: change(values) for name, values in self._arrays().items()}
        return replace(self, **changed)

    def of_slice(self, place: int) -> "Step":
        return self.mapped(lambda images: images[place])

    @classmethod
    def joined(cls, parts: Sequence["Step"]) -> "Step":
        """The same step of several batches, as one."""
        arrays = {
            name: library_of(first).vstack([getattr(part, name) for part in parts])
            for name, first in parts[0]._arrays().items()
        }
        cautions = tuple(dict.fromkeys(text for part in parts for text in part.cautions))
        return cls(parts[0].t, **arrays, cautions=cautions)

    def _arrays(self) -> dict[str, NDArray]:
        names = ("state", "estimate", "error_bound", "coil_images")
        return {name: values for name in names if (values := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Checkpoint:
    """Which weights a learned method has."""

    name: str
    sha256: str
    path: Path | None


class Loader(ABC):
    """A row of the table of methods. Most methods are their own loader."""

    is_learned: ClassVar[bool] = False
    """Whether it takes a checkpoint and a device."""

    @classmethod
    @abstractmethod
    def load(cls, options: Options) -> "Method":
        """With the parameters or the checkpoint that ``options`` names."""

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Its parameters. Flags, forms and study conditions follow from them."""
        return {}

    @classmethod
    def check_parameter_names(cls, options: Options) -> None:
        check_parameter_names(options.method, options.parameters, cls.defaults())


def check_parameter_names(method: str, given: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        hint = f"; it has {', '.join(known)}" if known else ""
        raise InputError(f"{method} has no setting '{unknown[0]}'{hint}")


class Method(ABC):
    """A subclass gives :meth:`restore`. For one slice at a time, :class:`SliceMethod` is easier."""

    is_learned: ClassVar[bool] = False
    """Whether it takes a checkpoint and a device."""
    fewest_calibration_lines: ClassVar[int] = 0
    finds_sampling: ClassVar[bool] = False
    """Whether, without a mask, it goes by the sampling that the image and its header show."""
    passes_data_through: ClassVar[bool] = False
    """Whether its coil images are the measured ones, so that it has them under any guide."""
    runs_side_by_side: ClassVar[bool] = False
    """Whether several threads may call :meth:`restore` at once, each for its own slices."""
    takes_tensors: ClassVar[bool] = False
    """Whether coil images may be tensors on its device. It then gives its own as such too."""

    @property
    def title(self) -> str:
        """What panes, figures and files call its results."""
        return type(self).__name__

    @property
    def label(self) -> str:
        """How messages name it."""
        return self.title

    @property
    def guides(self) -> tuple[str, ...]:
        """What it can work from: the image alone (``none``), its ``mask`` too, or ``raw`` data."""
        return ("raw",)

    @property
    def encodings(self) -> tuple[str, ...]:
        """The masks that it takes: whole ``lines``, or a 2-D ``plane``. Others are refused."""
        return (LineEncoding.kind,)

    @property
    def parameters(self) -> dict[str, Any]:
        return {}

    @property
    def checkpoint(self) -> Checkpoint | None:
        return None

    @property
    def max_steps(self) -> int:
        return 1

    def default_steps(self, scan: Scan, guide: str) -> int:
        return 1

    def cautions(self, sampling: Sampling) -> Iterator[str]:
        """What a user must know before trusting it under this sampling."""
        yield from ()

    def why_left_alone(
        self, sampling: Sampling | None, slices: Iterable[Acquisition]
    ) -> str | None:
        """A reason to return a scan as it is, judged by its sampling and a few of its slices."""
        return None

    @property
    def has_round_trip(self) -> bool:
        return False

    def round_trip(self, acquisition: Acquisition, image: NDArray, device: str) -> NDArray:
        """The zero-filled image that it expects of ``image``, its result for ``acquisition``."""
        raise InputError(f"{self.label} has no network for the way back")

    @abstractmethod
    def restore(
        self,
        acquisitions: Sequence[Acquisition],
        *,
        steps: int,
        sample: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        """Yield each step of one sample, as ``[slice, row, column]``. The last is the sample."""

    def checked(self, images: NDArray) -> NDArray:
        if not np.isfinite(images).all():
            raise InputError(f"{self.label} gave NaN or infinite pixels")
        return images


@dataclass(frozen=True)
class SliceMethod(Method, Loader):
    """A method without weights, steps or chance. A subclass's fields are its parameters."""

    @classmethod
    def load(cls, options: Options) -> Method:
        cls.check_parameter_names(options)
        return cls(**from_text(cls, options.parameters))

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {item.name: item.default for item in fields(cls)}

    @property
    def parameters(self) -> dict[str, Any]:
        """Those that a record can hold. A user's class may have an array or a network too."""
        values = {name: getattr(self, name) for name in self.defaults()}
        return {name: value for name, value in values.items() if _is_plain(value)}

    @abstractmethod
    def restore_slice(self, acquisition: Acquisition) -> NDArray:
        """An image shaped like ``acquisition.zero_filled``, or ``[coil, row, column]``."""

    def slice_cautions(self, acquisition: Acquisition, coil_images: NDArray) -> Iterator[str]:
        """What its own coil images of a slice show that a user must know."""
        yield from ()

    def restore(self, acquisitions: Sequence[Acquisition], **_: Any) -> Iterator[Step]:
        yield Step.joined([self._step(item) for item in acquisitions])

    def _step(self, acquisition: Acquisition) -> Step:
        zero_filled, measured = acquisition.zero_filled, acquisition.coil_images
        if not zero_filled.any():
            return unchanged_step(1, [acquisition])
        try:
            made = as_numpy(self.restore_slice(acquisition))
        except CannotCalibrate:
            if not _is_air(acquisition):
                raise
            return unchanged_step(1, [acquisition])
        if made.dtype.kind not in "fiuc":
            what = "None" if made.shape == () and made.item() is None else f"{made.dtype} values"
            raise InputError(f"{self.label} gave {what}, not an image")
        shapes = [zero_filled.shape] if measured is None else [zero_filled.shape, measured.shape]
        if made.shape not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise InputError(f"{self.label} gave the shape {made.shape}, not {wanted}")
        if made.ndim == 2 and not np.iscomplexobj(made):
            return Step(1, zero_filled[None], self.checked(made[None].astype(np.float32)))
        coils = made.reshape(1, -1, *zero_filled.shape)
        image = self.checked(root_sum_of_squares(coils))
        step = Step(
            1, zero_filled[None], image, cautions=(*self.slice_cautions(acquisition, coils[0]),)
        )
        return replace(step, coil_images=coils) if acquisition.wants_coil_images else step


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(np.isscalar, value))
    return value is None or np.isscalar(value)


def _is_air(acquisition: Acquisition) -> bool:
    """Whether its k-space is level like noise, as in a 3-D scan's planes beyond the body."""
    kspace, encoding = acquisition.kspace, acquisition.encoding
    if kspace is None or encoding is None or not encoding.calibration.any():
        return False
    power = np.square(root_sum_of_squares(kspace), dtype=np.float64)
    measured = power[np.broadcast_to(encoding.measured, power.shape)]
    return bool(measured.max() < _CLEAR_PEAK * np.median(measured))


def unchanged_step(t: int, acquisitions: Sequence[Acquisition]) -> Step:
    """For slices in which there is nothing to restore."""
    images = np.stack([item.zero_filled for item in acquisitions])
    if not acquisitions[0].wants_coil_images:
        return Step(t, images, images)
    return Step(t, images, images, None, stacked([item.coil_images for item in acquisitions]))
