"""Images that hold a whole stack as tiles: Siemens' mosaics and UIH's grids."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pydicom import Dataset

from napari_scndb.errors import InputError
from napari_scndb.io.dicom.frames import Frame
from napari_scndb.io.dicom.pixels import read_pixels
from napari_scndb.io.dicom.tags import numbers, unsigneds

_TILE_COUNT, _UIH_TILES = 0x0019100A, 0x00651051


def siemens_tiles(mosaic: Frame, header: Dataset) -> list[Frame]:
    count, normal = _csa_count_and_normal(header)
    count = count or _stored_count(header) or _count_tiles(mosaic, header)
    n_across = math.ceil(math.sqrt(count))
    shape = _tile_shape(mosaic, n_across, n_across)
    step = mosaic.slice_gap or mosaic.thickness
    if normal is None or not (
        step and mosaic.position and mosaic.orientation and mosaic.pixel_spacing
    ):
        # The tiles may run either way, and a guess could mirror the patient. These places only
        # keep them in order.
        nominal = replace(mosaic, orientation=(1, 0, 0, 0, 1, 0), has_direction=False)
        return _tiles(nominal, shape, n_across, [(0, 0, tile) for tile in range(count)])
    across, down = np.reshape(mosaic.orientation, (2, 3))
    # The stored position is that of the whole mosaic, centred on the first tile.
    shift_down, shift_across = np.subtract(mosaic.shape, shape) * mosaic.pixel_spacing / 2
    first = mosaic.position + down * shift_down + across * shift_across
    positions = [tuple(first + normal * step * tile) for tile in range(count)]
    return _tiles(mosaic, shape, n_across, positions)


def _csa_count_and_normal(header: Dataset) -> tuple[int | None, Any]:
    from nibabel.nicom import csareader

    try:
        csa = csareader.get_csa_header(header, "image")
        return csareader.get_n_mosaic(csa), csareader.get_slice_normal(csa)
    except Exception:  # anonymisers remove it, empty it or overwrite it
        return None, None


def _stored_count(header: Dataset) -> int | None:
    stored = header[_TILE_COUNT].value if _TILE_COUNT in header else None
    return int.from_bytes(stored, "little") if isinstance(stored, bytes) else stored


def _count_tiles(mosaic: Frame, header: Dataset) -> int:
    """Without private tags: the acquisition matrix gives the tiles' size, and spare ones are 0."""
    across, down = (*unsigneds(header, "AcquisitionMatrix"), 0, 0)[:2]
    side, n_readout = (mosaic.shape[1], across) if across else (mosaic.shape[0], down)
    counts = {}
    for interpolation in (1, 2) if n_readout else ():
        n, rest = divmod(side, n_readout * interpolation)
        if n < 2 or rest or mosaic.shape[0] % n or mosaic.shape[1] % n:
            continue
        (pixels,) = np.nan_to_num(read_pixels(mosaic.file, [0]))
        tiles = pixels.reshape(n, len(pixels) // n, n, -1).swapaxes(1, 2).reshape(n * n, -1)
        count = len(np.trim_zeros(tiles.any(axis=1), "b"))
        if count > (n - 1) ** 2:
            # Whole slices resemble their neighbours, and quarters of slices do not.
            counts[count] = np.abs(np.diff(tiles[:count].astype(np.float32), axis=0)).mean()
    if not counts:
        raise InputError(f"{mosaic.path}: a mosaic whose slice count and matrix were removed")
    return min(counts, key=counts.__getitem__)


def uih_tiles(grid: Frame, header: Dataset) -> list[Frame]:
    if _UIH_TILES not in header or header[_UIH_TILES].VR != "SQ":
        raise InputError(f"{grid.path}: a UIH grid whose tile positions were removed")
    items = header[_UIH_TILES].value
    n_across = math.ceil(math.sqrt(len(items)))
    shape = _tile_shape(grid, math.ceil(len(items) / n_across), n_across)
    grid.orientation = grid.orientation or numbers(items[0], "ImageOrientationPatient")
    return _tiles(grid, shape, n_across, [numbers(item, "ImagePositionPatient") for item in items])


def _tile_shape(grid: Frame, n_down: int, n_across: int) -> tuple[int, int]:
    rows, columns = grid.shape
    if rows % n_down or columns % n_across:
        raise InputError(f"{grid.path}: {n_down} × {n_across} tiles do not fit {rows} × {columns}")
    return rows // n_down, columns // n_across


def _tiles(
    grid: Frame, shape: tuple[int, int], n_across: int, positions: list[tuple[float, ...]]
) -> list[Frame]:
    corners = ((i // n_across * shape[0], i % n_across * shape[1]) for i in range(len(positions)))
    return [
        replace(grid, shape=shape, position=position, corner=corner)
        for position, corner in zip(positions, corners, strict=True)
    ]
