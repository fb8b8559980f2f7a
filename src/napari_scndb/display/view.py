"""How a volume's slices are turned for the screen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.geometry import Geometry

# For sagittal, coronal and axial slices: the LPS directions of screen right and screen down.
_CONVENTIONS = np.array([[(0, 1, 0), (0, 0, -1)], [(1, 0, 0), (0, 0, -1)], [(1, 0, 0), (0, 1, 0)]])
_LETTERS = ("RL", "AP", "FH")


@dataclass(frozen=True, eq=False)
class View:
    """The radiological view where the file gives an orientation; otherwise the stored one."""

    geometry: Geometry
    transposed: bool = False
    down_sign: int = 1
    right_sign: int = 1

    @classmethod
    def of(cls, geometry: Geometry) -> "View":
        if geometry.orientation is None:
            return cls(geometry)
        across, down = geometry.orientation.reshape(2, 3)
        wanted_right, wanted_down = _CONVENTIONS[np.argmax(np.abs(np.cross(across, down)))]
        transposed = bool(abs(down @ wanted_right) > abs(across @ wanted_right))
        if transposed:
            across, down = down, across
        down_sign, right_sign = (
            1 if d >= 0 else -1 for d in (down @ wanted_down, across @ wanted_right)
        )
        return cls(geometry, transposed, down_sign, right_sign)

    def __call__(self, images: NDArray) -> NDArray:
        """``[..., row, column]`` as it is shown. It shares the input's memory."""
        turned = images.swapaxes(-1, -2) if self.transposed else images
        return turned[..., :: self.down_sign, :: self.right_sign]

    def to_screen(self, points: NDArray, shape: tuple[int, ...]) -> NDArray:
        """Where ``[point, 2]`` pixels of a slice of this ``shape`` are shown."""
        order = slice(None, None, -1 if self.transposed else 1)
        flipped = np.array([self.down_sign, self.right_sign]) < 0
        turned = np.asarray(points, float)[:, order]
        return np.where(flipped, np.array(shape[order]) - 1 - turned, turned)

    def from_screen(self, points: NDArray, shape: tuple[int, ...]) -> NDArray:
        """The inverse of :meth:`to_screen`."""
        order = slice(None, None, -1 if self.transposed else 1)
        flipped = np.array([self.down_sign, self.right_sign]) < 0
        shown = np.asarray(points, float)
        return np.where(flipped, np.array(shape[order]) - 1 - shown, shown)[:, order]

    def outline(self, region: tuple[slice, slice], shape: tuple[int, ...]) -> NDArray:
        """The top left and bottom right corners on screen, along the pixels' outer edges."""
        corners = np.array([(span.start, span.stop) for span in region]).T - 0.5
        return np.sort(self.to_screen(corners, shape), axis=0)

    def layer_geometry(self) -> dict[str, Any]:
        """Arguments that every layer of this volume must share."""
        labels = {"axis_labels": ("slice", "row", "column")}
        if self.geometry.spacing is None:
            return labels
        dz, dy, dx = self.geometry.spacing
        scale = (dz, dx, dy) if self.transposed else (dz, dy, dx)
        return {**labels, "scale": scale, "units": ("mm",) * 3}

    def letters(self) -> dict[str, str]:
        """The patient direction at each edge of the screen; none without a true orientation."""
        if self.geometry.orientation is None:
            return {}
        across, down = self.geometry.orientation.reshape(2, 3)[:: -1 if self.transposed else 1]
        right, down = across * self.right_sign, down * self.down_sign
        edges = {"middle_left": -right, "middle_right": right, "top_center": -down}
        return {edge: _letters(direction) for edge, direction in edges.items()}


def _letters(direction: NDArray) -> str:
    """The main direction, and a second one on a clearly oblique slice."""
    axes = [axis for axis in np.argsort(-np.abs(direction))[:2] if abs(direction[axis]) > 0.4]
    return "".join(_LETTERS[axis][int(direction[axis] > 0)] for axis in axes)


def scale_bar_length(field_of_view: float) -> float:
    """A round length of at most a fifth of the field of view."""
    decade = 10 ** np.floor(np.log10(field_of_view / 5))
    return float(max(step * decade for step in (1, 2, 5) if step * decade <= field_of_view / 4.99))


def window_of(image: NDArray) -> tuple[float, float]:
    """Contrast limits from a high percentile: the full range leaves a brain dark."""
    sample = image.ravel()[:: max(1, image.size // 2**20) | 1]
    low, high = min(float(sample.min()), 0.0), float(np.percentile(sample, 99.8))
    if high <= low:
        high = max(float(image.max()), low)
    return low, high if high > low else low + 1
