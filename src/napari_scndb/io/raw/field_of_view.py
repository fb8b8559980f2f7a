"""The image's crop and its place in the patient."""

import numpy as np

from napari_scndb.data.geometry import Geometry
from napari_scndb.io.raw.kspace import Header

Size = tuple[int, int]


def pixel_size(header: Header, matrix: Size, axis: int) -> float:
    """Of the inverse FFT at this matrix, in millimetres; 0 if the header does not tell."""
    encoded, recon = header.encoded, header.recon
    size, claimed = matrix[axis], encoded.matrix[axis]
    if not encoded.step(axis):
        return recon.step(axis)
    if abs(size - claimed) <= 0.05 * claimed:
        step = encoded.field_of_view[axis] / size
    elif recon.matrix[axis] <= size < claimed:
        step = encoded.step(axis)
    else:
        return 0
    return recon.step(axis) if np.isclose(step, recon.step(axis), rtol=0.01) else step


def crop_of(header: Header, matrix: Size) -> Size:
    """The scanner's field of view. Its matrix counts only where it has the FFT's own pixels."""
    recon, crop, interpolated = header.recon, [], False
    for axis, size in enumerate(matrix):
        step = pixel_size(header, matrix, axis)
        if step and recon.field_of_view[axis]:
            crop.append(round(recon.field_of_view[axis] / step) or size)
            interpolated |= step != recon.step(axis)
        else:
            crop.append(size if header.encoded.step(axis) else recon.matrix[axis] or size)
    if header.is_fastmri and not interpolated and matrix[1] < crop[1]:
        crop = [matrix[1]] * 2  # the narrow FLAIR files
    return min(crop[0], matrix[0]), min(crop[1], matrix[1])


def geometry_of(header: Header, matrix: Size, crop: Size) -> Geometry:
    down, across = (pixel_size(header, matrix, axis) for axis in (0, 1))
    through, thickness = header.slice_step or header.thickness, header.thickness or None
    if not (through and down and across):
        return Geometry(thickness=thickness)
    spacing = (through, down, across)
    if header.directions is None or header.slice_centers is None:
        return Geometry(spacing, thickness=thickness)
    # The middle of the field of view is the pixel at half the matrix, before the crop.
    first_pixel = np.subtract(matrix, crop) // 2 - np.floor_divide(matrix, 2)
    positions = header.slice_centers + (first_pixel * (down, across)) @ header.directions
    return Geometry(spacing, header.directions[::-1].ravel(), positions, thickness)
