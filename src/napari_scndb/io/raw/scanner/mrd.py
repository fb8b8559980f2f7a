"""ISMRMRD, also called MRD: an XML header and a list of readouts in HDF5."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.formats import Opening
from napari_scndb.io.raw.foreign import refuse_foreign
from napari_scndb.io.raw.ismrmrd_header import EncodingSpace, appended_protocols, parse_header
from napari_scndb.io.raw.kspace import Header
from napari_scndb.io.raw.scanner.converters import Siemens, converter_of
from napari_scndb.io.raw.scanner.gain import stated_gains
from napari_scndb.io.raw.scanner.readouts import READOUT, Measurement, check_count, noise_scans
from napari_scndb.io.raw.scanner.trajectory import PATH, on_its_trajectory, path_of
from napari_scndb.io.raw.scanner.volumes import volumes_of
from napari_scndb.io.reading import reading

_WHAT = "an ISMRMRD file"
_BYTES_AT_ONCE = 2**24
_COUNTERS = {"repetition": "repetition", "set": "set", "phase": "phase", "echo": "contrast"}
_NOT_IMAGING = (
    *("NOISE_MEASUREMENT", "NAVIGATION_DATA", "PHASECORR_DATA", "HPFEEDBACK_DATA"),
    *("DUMMYSCAN_DATA", "RTFEEDBACK_DATA"),
    *("PHASE_STABILIZATION_REFERENCE", "PHASE_STABILIZATION"),
)


def recognises(path: Path) -> bool:
    with h5py.File(path) as file:
        return any("data" in group for group in scan_groups(file))


def scan_groups(file: h5py.File) -> list[h5py.Group]:
    """Usually there is one, named ``dataset``."""
    return [group for group in file.values() if isinstance(group, h5py.Group) and "xml" in group]


def read(path: Path, opening: Opening) -> list[Volume]:
    refuse_foreign(path)
    with reading(path, _WHAT), h5py.File(path) as file:
        groups = [group for group in scan_groups(file) if "data" in group]
        if not groups:
            raise no_readouts(path)
        return [
            volume
            for group in groups
            for volume in volumes_of(
                _measurement(path, group, f", {group.name[1:]}" if len(groups) > 1 else "")
            )
        ]


def no_readouts(path: Path) -> InputError:
    return InputError(f"{path}: an ISMRMRD file needs a header and readouts, and this has not both")


def _measurement(path: Path, group: h5py.Group, label: str) -> Measurement:
    xml = np.ravel(group["xml"][()])[0]
    encodings, vendor = parse_header(xml)
    converter = converter_of(vendor)
    heads, paths = _heads(path, group["data"])
    readouts, fetch = _readouts(heads, encodings), partial(_fetch, path, group["data"].name)
    has_samples = (readouts["samples"] > 0) & (readouts["coils"] > 0)
    noise = noise_scans(readouts[has_samples & _flagged(heads, "NOISE_MEASUREMENT")], fetch)
    counters = {name: heads["idx"][field] for name, field in _COUNTERS.items()}
    counters = {"encoding": heads["encoding_space_ref"], **counters}
    kept = has_samples & ~_flagged(heads, *_NOT_IMAGING)
    kept &= ~converter.correction_scans(readouts, counters, kept)

    def describe(image: NDArray) -> Header:
        encoding = encodings[heads["encoding_space_ref"][image["source"][0]]]
        return converter.header(_header(path, encoding), image)

    measurement = Measurement(
        path,
        path.name + label,
        readouts[kept],
        {name: values[kept] for name, values in counters.items()},
        fetch,
        describe,
        is_siemens=isinstance(converter, Siemens),
        noise=noise,
        gains=stated_gains(appended_protocols(xml)) if readouts["is_gain_switched"].any() else None,
    )
    if not (images := readouts[kept & readouts["is_image"]]).size:
        return measurement
    header = describe(images)  # a refusal by the header names the trajectory best
    is_other = any(encoding.trajectory == "other" for encoding in encodings)
    measurement = on_its_trajectory(measurement, paths[kept], is_other)
    return converter.measurement(measurement, header, heads["idx"]["user"][kept])


def _flagged(heads: NDArray, *names: str) -> NDArray[np.bool_]:
    with warnings.catch_warnings():  # its import would reset the program's warning filters
        from ismrmrd import constants

    bits = sum(1 << getattr(constants, f"ACQ_IS_{name}") - 1 for name in names)
    return heads["flags"] & np.uint64(bits) != 0


def _readouts(heads: NDArray, encodings: list[EncodingSpace]) -> NDArray:
    readouts, counters = np.zeros(len(heads), READOUT), heads["idx"]
    readouts["source"] = np.arange(len(heads))
    readouts["line"] = counters["kspace_encode_step_1"]
    readouts["partition"] = counters["kspace_encode_step_2"]
    for name in ("slice", "average", "segment"):
        readouts[name] = counters[name]
    readouts["coils"], readouts["samples"] = heads["active_channels"], heads["number_of_samples"]
    readouts["cut_first"], readouts["cut_last"] = heads["discard_pre"], heads["discard_post"]
    readouts["center_sample"], readouts["position"] = heads["center_sample"], heads["position"]
    for step, name in enumerate(("center_line", "center_partition"), 1):
        centers = [encoding.limit("center", step) or 0 for encoding in encodings]
        readouts[name] = np.take(centers, heads["encoding_space_ref"], mode="clip")
    both = _flagged(heads, "PARALLEL_CALIBRATION_AND_IMAGING")
    readouts["is_reference"] = both | _flagged(heads, "PARALLEL_CALIBRATION")
    readouts["is_image"] = both | ~readouts["is_reference"]
    readouts["is_reversed"] = _flagged(heads, "REVERSE")
    readouts["is_gain_switched"] = _flagged(heads, "SURFACECOILCORRECTIONSCAN_DATA")
    readouts["directions"] = np.stack(
        [heads[f"{name}_dir"] for name in ("read", "phase", "slice")], axis=1
    )
    return readouts


def _header(path: Path, encoding: EncodingSpace) -> Header:
    last = encoding.limit("maximum")
    limits = (encoding.limit("minimum") or 0, last + 1) if last else None
    return replace(encoding.header(path), limits=limits)


def _heads(path: Path, dataset: h5py.Dataset) -> tuple[NDArray, NDArray]:
    """Each readout's header and its path through k-space.

    HDF5 reads a readout's samples along with its header, so this goes a few at a time.
    """
    check_count(path, len(dataset))
    if len(dataset) * dataset.dtype["head"].itemsize > 1000 * dataset.id.get_storage_size():
        raise InputError(f"{path}: the file is cut short; its readouts were never written")
    names = [name for name in dataset.dtype["head"].names if name != "channel_mask"]
    heads = np.zeros(len(dataset), [(name, dataset.dtype["head"][name]) for name in names])
    paths = np.zeros(len(dataset), PATH)
    step = max(1, _BYTES_AT_ONCE * len(dataset) // path.stat().st_size)
    for start in range(0, len(dataset), step):
        records = dataset[start : start + step]
        heads[start : start + step] = records["head"][names]
        for index, points in enumerate(records["traj"], start):
            if points.size:
                paths[index] = path_of(points, heads[index])
    return heads, paths


def _fetch(path: Path, name: str, readouts: NDArray) -> Iterator[NDArray]:
    if not readouts.size:
        return
    sources, order = np.unique(readouts["source"], return_inverse=True)
    with reading(path, _WHAT), h5py.File(path) as file:
        samples = file[name][sources]["data"][order]
        for values, shape in zip(samples, readouts[["coils", "samples"]].tolist(), strict=True):
            yield values.view(np.complex64).reshape(shape)
