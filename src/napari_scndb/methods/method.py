"""What every method offers: acquisitions in, magnitude slices out. Nothing here needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.options import Options, from_text
from napari_scndb.data.sampling import Sampling
from napari_scndb.data.scan import Acquisition
from napari_scndb.errors import InputError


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

    def mapped(self, change: Callable[[NDArray], NDArray]) -> "Step":
        bound = None if self.error_bound is None else change(self.error_bound)
        return Step(self.t, change(self.state), change(self.estimate), bound)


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
        if unknown := [name for name in options.parameters if name not in cls.defaults()]:
            known = f"; it has {', '.join(cls.defaults())}" if cls.defaults() else ""
            raise InputError(f"{options.method} has no setting '{unknown[0]}'{known}")


class Method(ABC):
    is_learned: ClassVar[bool] = False
    """Whether it takes a checkpoint and a device."""
    fewest_calibration_lines: ClassVar[int] = 0
    finds_sampling: ClassVar[bool] = False
    """Whether, without a mask, it goes by the sampling that the image and its header show."""

    @property
    @abstractmethod
    def title(self) -> str:
        """What panes, figures and files call its results."""

    @property
    def label(self) -> str:
        """How messages name it."""
        return self.title

    @property
    def guides(self) -> tuple[str, ...]:
        """What it can work from: the image alone (``none``), its ``mask`` too, or ``raw`` data."""
        return ("raw",)

    @property
    def parameters(self) -> dict[str, Any]:
        return {}

    @property
    def checkpoint(self) -> Checkpoint | None:
        return None

    @property
    def max_steps(self) -> int:
        return 1

    def default_steps(self, guide: str) -> int:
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

    def _checked(self, images: NDArray[np.float32]) -> NDArray[np.float32]:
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
        return {name: getattr(self, name) for name in self.defaults()}

    @abstractmethod
    def restore_slice(self, acquisition: Acquisition) -> NDArray[np.float32]:
        """A magnitude image, shaped like ``acquisition.zero_filled``."""

    def restore(self, acquisitions: Sequence[Acquisition], **_: Any) -> Iterator[Step]:
        images = [
            self.restore_slice(item) if item.zero_filled.any() else item.zero_filled
            for item in acquisitions
        ]
        inputs = np.stack([item.zero_filled for item in acquisitions])
        yield Step(1, inputs, self._checked(np.stack(images)))
