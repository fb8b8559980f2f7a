"""Siemens' raw files (twix): VB, with one measurement, and VD, VE and later, with several."""

import struct
from pathlib import Path

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening
from napari_scndb.io.raw.scanner.readouts import volumes_of
from napari_scndb.io.reading import reading

_WHAT = "a Siemens twix file"
_MOST_MEASUREMENTS = 64


def recognises(path: Path) -> bool:
    """A measurement opens with its header's length, a count of protocols and the first's name."""
    with path.open("rb") as file:
        start = file.read(24).ljust(24, b"\0")
        if _is_multi_raid(start):
            (offset,) = struct.unpack_from("<Q", start, 16)
            file.seek(min(offset, path.stat().st_size))
            start = file.read(24)
    return start[8:].startswith((b"Config\0", b"Dicom\0", b"Meas\0", b"MeasYaps\0"))


def _is_multi_raid(start: bytes) -> bool:
    size, count = struct.unpack_from("<II", start)
    return bool(size < 10_000 and 0 < count <= _MOST_MEASUREMENTS and not start[8:12].isalpha())


def read(path: Path, opening: Opening) -> list[Volume]:
    """Every measurement with images, but the scanner's own adjustments."""
    with reading(path, _WHAT):
        if not recognises(path):
            raise InputError(f"{path}: damaged, cut short or not {_WHAT}")
        from napari_scndb.io.raw.scanner.twix_measurement import extents, measurement_at

        with path.open("rb") as file:
            is_multi_raid = _is_multi_raid(file.read(24))
        *earlier, last = extents(path, is_multi_raid)
        volumes = []
        for number, extent in enumerate(earlier):
            if extent.is_adjustment:
                continue
            try:
                name = f"{path.name}, measurement {number}"
                volumes += volumes_of(measurement_at(path, extent, name))
            except InputError as error:
                opening.on_skip(f"skipped measurement {number} of {error}")
        name = f"{path.name}, measurement {len(earlier)}" if volumes else path.name
        return volumes + volumes_of(measurement_at(path, last, name))
