"""How a volume's slices are turned for the screen."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.geometry import POSITION_TOLERANCE_MM, Geometry
from napari_scndb.data.volume import Volume

# For sagittal, coronal and axial slices: the LPS directions of screen right and screen down.
_CONVENTIONS = np.array([[(0, 1, 0), (0, 0, -1)], [(1, 0, 0), (0, 0, -1)], [(1, 0, 0), (0, 1, 0)]])
_LETTERS = ("RL", "AP", "FH")
_DIRECTIONS = ("left–right", "front–back", "head–foot")
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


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

    def turned_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-2], shape[-1], shape[-2]) if self.transposed else tuple(shape)

    @property
    def spacing(self) -> tuple[float, float, float]:
        """Between slices, screen rows and screen columns: in millimetres, or else ones."""
        dz, dy, dx = self.geometry.spacing or (1, 1, 1)
        return (dz, dx, dy) if self.transposed else (dz, dy, dx)

    def placement(self, shape: tuple[int, ...]) -> NDArray:
        """The 4 × 4 matrix from voxels on screen to the patient, along the screen's own axes.

        Scans in one plane then lie on each other as they do in the patient.
        """
        matrix, geometry = np.diag([*self.spacing, 1.0]), self.geometry
        if geometry.orientation is None or geometry.positions is None:
            return matrix
        right, down = self._screen_directions()
        axes = np.array([np.cross(right, down), down, right])
        row, column = self.from_screen(np.zeros((1, 2)), shape[1:])[0]
        to_patient = _RAS_TO_LPS @ geometry.affine()
        matrix[:3, 3] = axes @ (to_patient @ (row, column, 0, 1))[:3]
        # Negative where the file's slices run against the usual direction.
        step = axes[0] @ to_patient[:3, 2]
        matrix[0, 0] = step if abs(step) > POSITION_TOLERANCE_MM else matrix[0, 0]
        return matrix

    def letters(self) -> dict[str, str]:
        """The patient direction at each edge of the screen; none without a true orientation."""
        if self.geometry.orientation is None:
            return {}
        right, down = self._screen_directions()
        edges = {"middle_left": -right, "middle_right": right, "top_center": -down}
        return {edge: _letters(direction) for edge, direction in edges.items()}

    def direction_name(self, phase_axis: str) -> str:
        """Where a phase axis runs: in the patient if that is known, and else on the screen."""
        is_last = phase_axis == "last"
        if self.geometry.orientation is None:
            return "horizontal" if is_last else "vertical"
        direction = self.geometry.orientation[:3] if is_last else self.geometry.orientation[3:]
        return _DIRECTIONS[int(np.argmax(np.abs(direction)))]

    def _screen_directions(self) -> tuple[NDArray, NDArray]:
        """Screen right and screen down, in LPS."""
        assert self.geometry.orientation is not None
        across, down = self.geometry.orientation.reshape(2, 3)[:: -1 if self.transposed else 1]
        return across * self.right_sign, down * self.down_sign


def _letters(direction: NDArray) -> str:
    """The main direction, and a second one on a clearly oblique slice."""
    axes = [axis for axis in np.argsort(-np.abs(direction))[:2] if abs(direction[axis]) > 0.4]
    return "".join(_LETTERS[axis][int(direction[axis] > 0)] for axis in axes)


def scale_bar_length(field_of_view: float) -> float:
    """A round length of at most a fifth of the field of view."""
    decade = 10 ** np.floor(np.log10(field_of_view / 5))
    return float(max(step * decade for step in (1, 2, 5) if step * decade <= field_of_view / 4.99))


def window_of(image: NDArray) -> tuple[float, float]:
    """Contrast limits whose white is the brightest structure, so that no lesion is burnt out.

    A lone bright pixel does not count. Nor may fat push typical tissue below a third of white,
    unless the 99.8th percentile already does.
    """
    sample = image.ravel()[:: max(1, image.size // 2**20) | 1]
    low, bright = min(float(sample.min()), 0.0), float(np.percentile(sample, 99.8))
    high = bright
    for plane in image.reshape(-1, *image.shape[-2:]):
        if plane.max() > high:
            pairs = np.minimum(plane[1:], plane[:-1])
            high = float(np.minimum(pairs[:, 1:], pairs[:, :-1]).max(initial=high))
    if (tissue := sample[sample > 0.15 * bright]).size:
        high = min(high, max(bright, 3 * float(np.median(tissue))))
    if high <= low:
        high = max(float(image.max()), low)
    return low, high if high > low else low + 1


def starting_window(volume: Volume, reference: Volume | None = None) -> tuple[float, float]:
    """The DICOM's own window, unless that leaves the image all but black or white."""
    low, high = fitted = window_of((reference or volume).image)
    if stored := volume.dicom and volume.dicom.read_window():
        black, white = (np.subtract(stored, low) / (high - low)).tolist()
        if black < 0.9 and 0.1 < white < 10:
            return stored
    return fitted
