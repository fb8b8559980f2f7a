"""Frozen: which stored records come from a scan that their release read otherwise than we do."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.record import Record
from napari_scndb.data.volume import Volume
from napari_scndb.physics.lesion import Lesion


def is_before_0_4_0(stored: dict[str, Any]) -> bool:
    return bool(stored.get("scndb_format", 1) < 3)


def fixed_lesions(sweep: dict[str, Any], volume: Volume) -> list[Lesion] | None:
    """Those of a stored sweep's identity, if 0.3.0 made it: it scattered one set, for all rows."""
    if sweep.get("scndb_sweep_format") != 1:
        return None
    n_in_file = len((volume.without_lesions or volume).recorded_lesions)
    return [Lesion(**own) for own in sweep["lesions"][n_in_file:]]


def as_recorded(volume: Volume, record: Record) -> Volume:
    """The scan of a record up to 0.2.0 as it was read then; ``volume`` itself if that is alike."""
    if record.input_identity is not None or volume.load_as_before is None:
        return volume
    if volume.raw:
        from napari_scndb.io.raw.released import volume_as_before

        before = volume_as_before(volume.files[0])
        if _is_read_alike(before, volume):
            return volume
        return replace(before, geometry=Geometry(volume.geometry.spacing))
    if volume.earlier_digest == volume.digest:
        return volume
    if volume.nifti_header is not None:  # it was cut along its third axis, whatever it said
        volume = replace(volume, geometry=Geometry(), nifti_header=None)
    assert volume.load_as_before
    pixels = volume.load_as_before()
    return replace(volume, shape=pixels.shape, load=pixels.view, load_as_before=None)


def may_be_misread(stored: dict[str, Any], inputs: list[Volume]) -> bool:
    """Whether a result is from an earlier reading of these inputs, as far as that can be told."""
    record, scan = Record.from_stored(stored, "a result"), inputs[0]
    if record.is_of(inputs):
        return as_recorded(scan, record) is not scan
    # No reader of 0.3.0 is kept, so its misreading of a raw file looks like any other scan.
    return is_before_0_4_0(stored) and any(volume.raw for volume in inputs)


def _is_read_alike(before: Volume, now: Volume) -> bool:
    def facts(volume: Volume) -> list[Any]:
        assert volume.raw
        lines = volume.raw.full_lines if volume.raw.mask is None else volume.raw.mask
        kspace = volume.raw.read(volume.shape[0] // 2)
        by_slice = np.broadcast_to(lines, (volume.shape[0], lines.shape[-1]))
        return [volume.source, volume.phase_axis, volume.shape, by_slice, kspace]

    return now.earlier_digest == now.digest and all(map(np.array_equal, facts(before), facts(now)))
