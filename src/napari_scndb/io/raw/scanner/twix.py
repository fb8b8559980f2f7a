"""Siemens' raw files (twix): VB, with one measurement, and VD, VE and later, with several."""

import struct
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from numpy.typing import NDArray

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening
from napari_scndb.io.raw.foreign import refuse_foreign
from napari_scndb.io.raw.scanner.volumes import volumes_of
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
            refuse_foreign(path)
            raise InputError(f"{path}: damaged, cut short or not {_WHAT}")
        from napari_scndb.io.raw.scanner.twix_measurement import extents, measurement_at, noise_at

        with path.open("rb") as file:
            is_multi_raid = _is_multi_raid(file.read(24))
        found = extents(path, is_multi_raid)
        volumes: list[Volume] = []
        noise: dict[int, NDArray] = {}
        for number, extent in enumerate(found):
            is_last = number == len(found) - 1
            if extent.is_adjustment and not is_last:
                with suppress(InputError):  # the scan can do without it
                    noise |= noise_at(path, extent)
                continue
            name = path.name if is_last and not volumes else f"{path.name}, measurement {number}"
            try:
                measurement = measurement_at(path, extent, name)
                noise |= measurement.noise
                volumes += volumes_of(replace(measurement, noise=noise))
            except InputError as error:
                if is_last:
                    raise
                opening.on_skip(f"skipped measurement {number} of {error}")
        return volumes
