"""Frozen: a fastMRI file as releases up to 0.2.0 read it, for their records and reviews."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import RawData, Volume
from napari_scndb.errors import InputError
from napari_scndb.io.raw.ismrmrd_header import parse_header
from napari_scndb.io.raw.lines import span
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image
from napari_scndb.physics.masks import to_lines


def pixels_as_before(path: Path) -> NDArray:
    """Empty for a file that they refused."""
    try:
        return volume_as_before(path).load()
    except ValueError:
        return np.empty(0)


def volume_as_before(path: Path) -> Volume:
    """Without its geometry. They took k-space as it is stored, wherever its centre lies."""
    with h5py.File(path) as file:
        kspace = file.get("kspace")
        if (
            not isinstance(kspace, h5py.Dataset)
            or kspace.ndim not in (3, 4)
            or kspace.dtype.kind != "c"
        ):
            raise InputError(f"{path}: release 0.2.0 could not read it")
        return _volume(path, file, kspace)


def _volume(path: Path, file: h5py.File, kspace: h5py.Dataset) -> Volume:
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
    if has_header := "ismrmrd_header" in file:
        encoding = parse_header(file["ismrmrd_header"][()])[0][0]
        header = encoding.header(path)
        center, last = encoding.limit("center"), encoding.limit("maximum")
        if header.encoded.matrix[1] and last and center is not None and axis != "first":
            place = np.arange(shape[1]) - header.encoded.matrix[1] // 2 + center
            full_lines = (place >= 0) & (place <= last)
        if all(recon := header.recon.matrix[:2]):
            crop = recon if recon[1] <= shape[1] else (shape[1], shape[1])
            crop = (min(crop[0], shape[0]), crop[1])
    own = "reconstruction_esc" if kspace.ndim == 3 else "reconstruction_rss"
    for name in ("reconstruction_rss", "reconstruction_esc", own):
        crop = file[name].shape[1:] if name in file else crop
    is_full, keep = (lines | ~full_lines).all(), lines & full_lines
    if own in file and is_full:
        load = partial(_dataset, path, own, ())
    else:
        load = partial(_pixels, path, len(kspace), keep[:, None] if axis == "first" else keep, crop)
    read = partial(_coils, path)
    return Volume(
        name=path.name,
        shape=(len(kspace), crop[0], crop[1]),
        load=load,
        source="kspace" if is_full else "undersampled",
        phase_axis=axis or "last",
        signed=False,
        files=(path,),
        raw=RawData(read, shape, full_lines, None if is_full else keep, has_header),
    )


def _dataset(path: Path, name: str, selection: int | tuple[()]) -> NDArray:
    with h5py.File(path) as file:
        return file[name][selection]


def _coils(path: Path, index: int) -> NDArray[np.complex64]:
    plane = _dataset(path, "kspace", index)
    return plane.astype(np.complex64).reshape(-1, *plane.shape[-2:])


def _pixels(path: Path, n_slices: int, keep: NDArray, crop: tuple[int, int]) -> NDArray:
    planes = (_coils(path, index) * keep for index in range(n_slices))
    return np.stack([root_sum_of_squares(center_crop(to_image(plane), crop)) for plane in planes])
