"""The pixels that releases up to 0.2.0 read from a fastMRI file. Their records know it by them."""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError
from napari_scndb.io.raw.ismrmrd_header import parse_header
from napari_scndb.io.raw.lines import span
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image
from napari_scndb.physics.masks import to_lines


def pixels_as_before(path: Path) -> NDArray:
    """Empty for a file that they refused."""
    with h5py.File(path) as file:
        kspace = file.get("kspace")
        if (
            not isinstance(kspace, h5py.Dataset)
            or kspace.ndim not in (3, 4)
            or kspace.dtype.kind != "c"
        ):
            return np.empty(0)
        try:
            return _pixels(file, kspace)
        except (InputError, ValueError):
            return np.empty(0)


def _pixels(file: h5py.File, kspace: h5py.Dataset) -> NDArray:
    shape = crop = kspace.shape[-2:]
    measured = (kspace[len(kspace) // 2] != 0).reshape(-1, *shape).any(axis=0)
    rows, columns = measured.any(axis=1), measured.any(axis=0)
    if "mask" in file:
        lines, axis = to_lines(file["mask"][()], "the mask")
    elif (span(rows) & ~rows).mean() > 0.1:
        lines, axis = rows, "first"
    else:
        lines, axis = columns | ((span(columns) & ~columns).mean() <= 0.1), None
    recorded = span(rows if axis == "first" else columns)
    full_lines = recorded | (not lines.all() or recorded.mean() < 0.5)
    if "ismrmrd_header" in file:
        encoding = parse_header(file["ismrmrd_header"][()])[0][0]
        header = encoding.header(Path(file.filename))
        center, last = encoding.limit("center"), encoding.limit("maximum")
        if header.encoded.matrix[1] and last and center is not None and axis != "first":
            place = np.arange(shape[1]) - header.encoded.matrix[1] // 2 + center
            full_lines = (place >= 0) & (place <= last)
        if all(recon := header.recon.matrix[:2]):
            crop = recon if recon[1] <= shape[1] else (shape[1], shape[1])
            crop = (min(crop[0], shape[0]), crop[1])
    own = "reconstruction_esc" if kspace.ndim == 3 else "reconstruction_rss"
    if own in file and (lines | ~full_lines).all():
        return file[own][()]
    for name in ("reconstruction_rss", "reconstruction_esc", own):
        crop = file[name].shape[1:] if name in file else crop
    keep = (lines & full_lines)[:, None] if axis == "first" else lines & full_lines
    planes = (plane.astype(np.complex64).reshape(-1, *shape) * keep for plane in kspace)
    return np.stack([root_sum_of_squares(center_crop(to_image(plane), crop)) for plane in planes])
