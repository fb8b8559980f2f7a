"""fastMRI's HDF5 layout: raw data in, and the submission form. Other HDF5 is bare arrays."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.volume import Volume, check_size
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening
from napari_scndb.io.raw.arrays.bare import kspaces_in, open_array
from napari_scndb.io.raw.arrays.channels import with_complex_channels
from napari_scndb.io.raw.arrays.hdf5 import arrays_in
from napari_scndb.io.raw.arrays.layout import (
    Layout,
    kspace_planes,
    layout_of,
    pair_axis,
    parse_axes,
)
from napari_scndb.io.raw.arrays.saved_results import hdf5_record
from napari_scndb.io.raw.arrays.stored_array import SMALLEST_SIDE, Array, scans_among
from napari_scndb.io.raw.assembler import assemble
from napari_scndb.io.raw.foreign import refuse_foreign
from napari_scndb.io.raw.ismrmrd_header import parse_header
from napari_scndb.io.raw.kspace import Header, Kspace, Target, not_cartesian
from napari_scndb.io.raw.released import pixels_as_before
from napari_scndb.io.raw.scanner import mrd
from napari_scndb.io.reading import reading

_IMAGES = ("reconstruction", "reconstruction_rss", "reconstruction_esc")
_WHAT = "a fastMRI file or an ISMRMRD file"
_MOST_COILS = 128


def recognises(path: Path) -> bool:
    with h5py.File(path) as file:
        has_scan = any(name.startswith(("kspace", *_IMAGES)) for name in file)
        return has_scan and "calibration_data" not in file


def arrays(path: Path) -> dict[str, Array]:
    with reading(path, _WHAT), h5py.File(path) as file:
        return scans_among(arrays_in(path, file))


def read(path: Path, opening: Opening) -> list[Volume]:
    refuse_foreign(path)
    with reading(path, _WHAT), h5py.File(path) as file:
        if mrd.scan_groups(file):
            raise mrd.no_readouts(path)
        found = arrays_in(path, file)
        scans = scans_among(found)
        # The k-space beside a result of ours is no scan.
        order = _IMAGES if hdf5_record(file) else ("kspace", *_IMAGES)
        name = opening.variable or next((n for n in order if n in found | scans), "")
        if name == "kspace" and name in found | scans and opening.domain in (None, "kspace"):
            return _raw_volumes(file, _layout(file, (found | scans)[name], opening.axes), found)
        if name in _IMAGES and name in found and not (opening.axes or opening.domain):
            return _image_volumes(file, found[name], name)
    if not scans:
        raise InputError(f"{path}: not a fastMRI file; it has no 'kspace' or 'reconstruction'")
    return open_array(path, scans, replace(opening, variable=name))


def _image_volumes(file: h5py.File, array: Array, name: str) -> list[Volume]:
    """A result of ours may have a further, first axis of echoes or frames."""
    path, has_several = array.path, len(array.shape) == 4 and hdf5_record(file) is not None
    shape = array.shape[1:] if has_several else array.shape
    check_size(path, array.shape)
    if len(shape) != 3 or array.is_complex():
        raise InputError(f"{path}: '{name}' must be real [slices, rows, columns]")
    spacing = file.attrs.get("spacing_mm")
    return [
        Volume(
            name=f"{path.name}, volume {number}" if has_several else path.name,
            shape=(shape[0], shape[1], shape[2]),
            load=partial(array.take, (number,) if has_several else ()),
            geometry=Geometry(None if spacing is None else tuple(spacing.tolist())),
            files=(path,),
            provenance=hdf5_record(file, number),
        )
        for number in range(array.shape[0] if has_several else 1)
    ]


def _layout(file: h5py.File, stored: Array, axes: str | None) -> Layout:
    """fastMRI's order of axes, unless the data show that rows and columns lie elsewhere."""
    path = stored.path
    if "calibration_data" in file:
        raise InputError(f"{path}: fastMRI prostate data needs GRAPPA and averaging; not supported")
    if 0 in stored.shape:
        raise InputError(f"{path}: k-space is empty {stored.shape}")
    stored = with_complex_channels(stored)
    shape = stored.shape
    if axes:
        return layout_of(stored, parse_axes(axes, stored), "kspace")
    pair = pair_axis(stored)
    array = stored.paired(pair) if pair >= 0 else stored
    own = [axis for axis in range(len(shape)) if axis != pair]
    plane = tuple(own[-2:])
    if len(shape) == 5 and shape[0] == 2 and shape[-1] != 2:
        is_cartesian = pair >= 0 and kspace_planes(array)[:1] in ([plane], [tuple(own[-3:-1])])
        if not is_cartesian and not stored.is_complex():
            raise not_cartesian(path, "radial, like fastMRI's breast data")
    if not 2 <= len(own) <= 4 or not array.is_complex():
        raise InputError(
            f"{path}: 'kspace' must be complex [slices, rows, columns] or [slices, coils, rows, "
            f"columns], not {shape}; for another order, give its axes (--axes)"
        )
    if len(own) > 2 and shape[own[-1]] <= _MOST_COILS and shape[own[-3]] >= SMALLEST_SIDE:
        peaked, before_last = kspace_planes(array), (own[-3], own[-2])
        is_narrow = shape[own[-1]] < SMALLEST_SIDE
        if len(own) == 4 and (peaked[:1] == [before_last] or is_narrow):
            plane = before_last
        elif is_narrow or (peaked and plane not in peaked):
            return layout_of(stored, None, "kspace")
    names = dict(zip((axis for axis in own if axis not in plane), ("slice", "coil"), strict=False))
    names |= {plane[0]: "row", plane[1]: "column"}
    return Layout(array, tuple(names.get(axis, "complex") for axis in range(len(shape))), "kspace")


def _raw_volumes(file: h5py.File, layout: Layout, found: dict[str, Array]) -> list[Volume]:
    path, volumes = layout.array.path, []
    is_usual = [name for name in layout.names if name != "complex"][-2:] == ["row", "column"]
    notes = () if is_usual else (f"k-space is read with the axes {','.join(layout.names)}",)
    for number, kspace in enumerate(kspaces_in(layout, *notes)):
        if (
            "mask" in file
            and file["mask"].size > kspace.shape[0] * kspace.shape[2] * kspace.shape[3]
        ):
            raise InputError(f"{path}: the mask {file['mask'].shape} does not fit {kspace.shape}")
        kspace = replace(
            kspace,
            header=_header(file, kspace),
            mask=file["mask"][()] if "mask" in file else None,
            target=_target(found, has_coils=bool(layout.axes("coil"))),
        )
        volumes.append(
            replace(
                assemble(kspace),
                subject=str(file.attrs.get("patient_id", "")) or None,
                provenance=hdf5_record(file, number),
                load_as_before=partial(pixels_as_before, path),
            )
        )
    return volumes


def _target(found: dict[str, Array], has_coils: bool) -> Target | None:
    own = found.get("reconstruction_rss" if has_coils else "reconstruction_esc")
    # A single-coil file's reconstruction_rss comes from other data and gives the crop alone.
    array = own or found.get("reconstruction_esc") or found.get("reconstruction_rss")
    return Target(array.shape, own.take if own else None) if array else None


def _header(file: h5py.File, kspace: Kspace) -> Header:
    if "ismrmrd_header" not in file:
        return Header()
    encoding = parse_header(file["ismrmrd_header"][()])[0][0]
    header = replace(encoding.header(kspace.path), is_fastmri=True)
    encoded, center, last = header.encoded.matrix[1], *map(encoding.limit, ("center", "maximum"))
    if not encoded or not last or center is None:
        return header
    if last + 1 == kspace.shape[-1] < encoded:
        return replace(header, center=(None, center), limits=(0, last + 1))
    left = encoded // 2 - center
    return replace(header, limits=(max(left, 0), max(left + last + 1, 0)))
