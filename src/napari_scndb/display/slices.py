"""A stack of slices that are computed when they are looked at."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.display.view import View

_KEPT_BYTES = 2**28


class Slices:
    """Looks like a ``[slice, row, column]`` array to napari. Pending slices hold NaN.

    ``compute`` gives one slice for good, or None while it cannot yet. A ``slow`` one is never
    called from here: a worker calls :meth:`fetch` for the slices that are :meth:`missing`.
    """

    ndim, dtype = 3, np.dtype(np.float32)

    def __init__(
        self, shape: tuple[int, ...], compute: Callable[[int], NDArray | None], slow: bool = False
    ) -> None:
        self.shape, self.size, self.slow = tuple(shape), int(np.prod(shape)), slow
        self._compute = compute
        self._known: dict[int, NDArray] = {}
        self._reach = _KEPT_BYTES // (8 * shape[1] * shape[2]) if slow else 0

    @classmethod
    def pending(cls, shape: tuple[int, ...]) -> "Slices":
        return cls(shape, lambda index: None)

    def missing(self, index: int) -> list[int]:
        """The slices about ``index`` that are worth fetching ahead."""
        near = range(max(0, index - self._reach), min(self.shape[0], index + self._reach + 1))
        return [other for other in near if other not in self._known]

    def fetch(self, index: int) -> None:
        if (plane := self._compute(index)) is not None:
            known = self._known.copy().items()
            near = {other: kept for other, kept in known if abs(other - index) <= 2 * self._reach}
            self._known = near | {index: np.asarray(plane, np.float32)}

    def forget(self) -> None:
        """``compute`` now gives other slices."""
        self._known = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(first, slice):
            return np.stack([self[index] for index in range(len(self))[first]])[:, *rest]
        return self._plane(range(len(self))[first])[*rest, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self[:], dtype)

    def _plane(self, index: int) -> NDArray:
        if index not in self._known and not self.slow:
            self.fetch(index)
        plane = self._known.get(index)
        return np.full(self.shape[1:], np.nan, np.float32) if plane is None else plane


class Turned(Slices):
    """Other slices, as a view shows them."""

    def __init__(self, source: Slices, view: View) -> None:
        super().__init__(view.turned_shape(source.shape), lambda index: view(source[index]))

    def _plane(self, index: int) -> NDArray:
        return np.asarray(self._compute(index))
