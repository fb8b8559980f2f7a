"""A case's real lesions, from a mask that the user has drawn."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.data.reference import geometry_mismatch
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io import open_volumes
from napari_scndb.physics.lesion import Spacing

MAX_DRAWN_LESIONS = 500
_TOLERANCE_VOXELS = 0.25


@dataclass(frozen=True, eq=False)
class DrawnLesion:
    """``voxels`` is ``[voxel, 3]``: slices, rows and columns of the volume."""

    voxels: NDArray[np.int64]

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "DrawnLesion":
        box = np.frombuffer(zlib.decompress(base64.b64decode(stored["voxels"])), bool)
        return cls(np.argwhere(box.reshape(stored["shape"])) + stored["corner"])

    def stored(self) -> dict[str, Any]:
        corner, box = self.voxels.min(axis=0), np.zeros(np.ptp(self.voxels, axis=0) + 1, bool)
        box[*(self.voxels - corner).T] = True
        packed = base64.b64encode(zlib.compress(box.tobytes())).decode()
        return {"corner": corner.tolist(), "shape": box.shape, "voxels": packed}

    def gap(self, mark: Sequence[int], spacing: Spacing) -> float:
        """From a mark to the nearest of its pixels on that slice."""
        offsets = self.voxels[self.voxels[:, 0] == mark[0], 1:] - mark[1:]
        return float(np.linalg.norm(offsets * spacing, axis=1).min(initial=np.inf))

    def widest(self, spacing: Spacing) -> tuple[int, int, int, float]:
        """The slice, row and column of its largest section, and the diameter of as large a disc."""
        section = self.voxels[self.voxels[:, 0] == np.bincount(self.voxels[:, 0]).argmax()]
        index, row, column = np.rint(section.mean(axis=0)).astype(int).tolist()
        return index, row, column, float(np.sqrt(4 / np.pi * len(section) * np.prod(spacing)))


def read_lesions(path: Path, volume: Volume) -> list[DrawnLesion]:
    """Voxels that touch and have one value are one lesion."""
    mask, *others = open_volumes(path)
    if others:
        raise InputError(f"{path} holds {len(others) + 1} volumes; a lesion mask must be one")
    labels, lesions = np.rint(mask.image).astype(int), list[DrawnLesion]()
    if np.abs(mask.image - labels).max() > 1e-3 or labels.min() < 0:
        raise InputError(f"{path}: a lesion mask holds 0, and whole numbers above 0 for lesions")
    for value in np.unique(labels[labels > 0]):
        parts, count = ndimage.label(labels == value, np.ones((3, 3, 3)))
        if len(lesions) + count > MAX_DRAWN_LESIONS:
            raise InputError(f"{path}: more than {MAX_DRAWN_LESIONS} lesions; is it a mask?")
        for voxels in ndimage.value_indices(parts, ignore_value=0).values():
            lesions.append(DrawnLesion(np.column_stack(voxels)))
    if not (mismatch := geometry_mismatch(volume, mask)):
        return lesions
    if (transform := _between_grids(mask, volume)) is None:
        raise InputError(f"{path} is not a mask of {volume.label}: {mismatch}")
    return [DrawnLesion(lesion.voxels @ transform[:, :3].T + transform[:, 3]) for lesion in lesions]


def _between_grids(mask: Volume, volume: Volume) -> NDArray[np.int64] | None:
    """The 3 × 4 matrix from the mask's voxels to the scan's, if they are the same in another order.

    Programs that draw on a DICOM series save NIfTI files with their axes swapped or reversed.
    """
    if not all(
        v.geometry.orientation is not None and v.geometry.is_regular for v in (mask, volume)
    ):
        return None
    # An affine's axes are row, column and slice.
    of_mask, of_scan = (v.geometry.affine()[:, [2, 0, 1, 3]] for v in (mask, volume))
    exact = np.linalg.lstsq(of_scan, of_mask)[0][:3]
    whole = np.rint(exact).astype(int)
    corners = np.array([(*(np.subtract(mask.shape, 1) * on), 1) for on in np.ndindex(2, 2, 2)]).T
    is_same_grid = (
        np.abs((exact - whole) @ corners).max() <= _TOLERANCE_VOXELS
        and np.prod(mask.shape) == np.prod(volume.shape)
        and not (whole @ corners).min(axis=1).any()
        and tuple((whole @ corners).max(axis=1) + 1) == volume.shape
    )
    return whole if is_same_grid else None
