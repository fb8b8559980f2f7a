"""A user's function or class as a method. Whatever goes wrong in it becomes one line."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from napari_scndb.data.options import GUIDES, Options, from_text, read_value
from napari_scndb.data.scan import Acquisition
from napari_scndb.errors import InputError, describe
from napari_scndb.methods.devices import is_out_of_memory
from napari_scndb.methods.method import Loader, Method, SliceMethod, Step, check_parameter_names
from napari_scndb.physics.arrays import as_numpy
from napari_scndb.physics.encoding import ENCODINGS

UNVERSIONED = "unversioned"
"""The version of a method that comes from no package. Its name does not tell what it does."""


@dataclass(frozen=True, eq=False)
class FunctionMethod(SliceMethod):
    function: Callable[..., Any]
    name: str
    keywords: dict[str, Any]

    guides = GUIDES
    encodings = ENCODINGS

    @property
    def title(self) -> str:
        return self.name

    @property
    def parameters(self) -> dict[str, Any]:
        return self.keywords

    def restore_slice(self, acquisition: Acquisition) -> NDArray:
        return self.function(acquisition, **self.keywords)


@dataclass(frozen=True, eq=False)
class OwnLoader:
    """Does for a function, a :class:`Method` or its class what a :class:`Loader` does."""

    source: Any
    name: str
    version: str = UNVERSIONED

    def __post_init__(self) -> None:
        if not (callable(self.source) or isinstance(self.source, Method)):
            kind = type(self.source).__name__
            raise InputError(f"a method must be a name, a function or a Method, not {kind}")

    @classmethod
    def of(cls, source: Any) -> "OwnLoader":
        named = source.func if isinstance(source, partial) else source
        return cls(source, getattr(named, "__name__", type(named).__name__))

    @property
    def is_learned(self) -> bool:
        return getattr(self.source, "is_learned", False)

    @property
    def is_function(self) -> bool:
        return not isinstance(self.source, Method | type)

    def defaults(self) -> dict[str, Any]:
        source = self.source
        if self.is_function:
            return {name: keyword.default for name, keyword in _keywords(source).items()}
        if isinstance(source, SliceMethod):
            return source.parameters
        return source.defaults() if isinstance(source, type) and issubclass(source, Loader) else {}

    def load(self, options: Options) -> Method:
        source, given = self.source, options.parameters
        with failure_as_one_line(self.name):
            check_parameter_names(self.name, given, self.defaults())
            if self.is_function:
                return FunctionMethod(source, self.name, self.defaults() | _typed(source, given))
            if not isinstance(source, type):
                return replace(source, **from_text(type(source), given)) if given else source
            method = source.load(options) if issubclass(source, Loader) else source()
        if not isinstance(method, Method):
            raise InputError(f"the class {source.__name__} is no Method; give an instance of it")
        return method


def guarded_steps(
    method: Method, acquisitions: Sequence[Acquisition], **settings: Any
) -> Iterator[Step]:
    """Those of ``method.restore``, checked. It gets copies, which it may change."""
    shape, step = (len(acquisitions), *acquisitions[0].zero_filled.shape), None
    hint = " (it was given no coil images)" if acquisitions[0].coil_images is None else ""
    with failure_as_one_line(method.label, hint):
        for step in method.restore(deepcopy(acquisitions), **settings):
            if not isinstance(step, Step):
                raise InputError(f"{method.label} must yield a Step, not {type(step).__name__}")
            step = step.mapped(as_numpy)
            if step.estimate.shape != shape or step.estimate.dtype.kind not in "fiu":
                raise InputError(
                    f"{method.label} gave {step.estimate.dtype} {step.estimate.shape}, "
                    f"not magnitude images {shape}"
                )
            method.checked(step.estimate)
            yield step
    if step is None:
        raise InputError(f"{method.label} gave no image")


@contextmanager
def failure_as_one_line(name: str, hint: str = "") -> Iterator[None]:
    """The traceback stays, as the error's cause."""
    try:
        yield
    except (Exception, SystemExit) as error:
        # The caller answers a lack of memory with a smaller batch.
        if isinstance(error, InputError) or (
            isinstance(error, RuntimeError | MemoryError) and is_out_of_memory(error)
        ):
            raise
        raise InputError(f"{name} failed: {describe(error)}{hint}") from error


def _keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those after the acquisition whose default is a number, a yes or no, or text."""
    others = list(inspect.signature(function).parameters.values())[1:]
    return {p.name: p for p in others if isinstance(p.default, int | float | str)}


def _typed(function: Callable[..., Any], given: Any) -> dict[str, Any]:
    kinds = {
        name: float if keyword.annotation in (float, "float") else type(keyword.default)
        for name, keyword in _keywords(function).items()
    }
    return {name: read_value(name, value, kinds[name]) for name, value in given.items()}
