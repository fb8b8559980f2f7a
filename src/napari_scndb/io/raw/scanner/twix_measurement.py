"""One measurement of a twix file, read with twixtools' protocol parser and header layouts."""

import contextlib
import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from twixtools import hdr_def, mdh_def, twixprot

from napari_scndb.errors import InputError
from napari_scndb.io.raw.kspace import Header, Space, not_cartesian
from napari_scndb.io.raw.scanner.grid import lengths
from napari_scndb.io.raw.scanner.readouts import READOUT, Measurement, check_count
from napari_scndb.io.reading import reading

MAX_PROTOCOL_BYTES = 2**26
_COUNTERS = {"repetition": "Rep", "set": "Set", "phase": "Phs", "echo": "Eco"} | {
    name: name for name in ("Ida", "Idb", "Idc", "Idd", "Ide")
}
_NOT_IMAGING = (
    *("RTFEEDBACK", "HPFEEDBACK", "PHASCOR", "NOISEADJSCAN", "PHASESTABSCAN"),
    *("REFPHASESTABSCAN", "RETRO_DUMMYSCAN", "noname60"),
)
_PULSEQ_NOTE = "a Pulseq scan: the file has neither its spacing nor its place"
_TRAJECTORIES = {2: "radial", 4: "spiral", 8: "BLADE"}


@dataclass(frozen=True)
class Extent:
    """Where a measurement lies. From VD on, coils share one header and each adds a short one."""

    start: int
    end: int
    is_multi_raid: bool
    is_adjustment: bool = False

    @property
    def head(self) -> np.dtype:
        return np.dtype(mdh_def.Scan_header if self.is_multi_raid else mdh_def.VB17_header)

    @property
    def overhead(self) -> tuple[int, int]:
        """The bytes before a readout's first coil, and before each coil's samples."""
        if self.is_multi_raid:
            return self.head.itemsize, np.dtype(mdh_def.Channel_header).itemsize
        return 0, self.head.itemsize


def extents(path: Path, is_multi_raid: bool) -> list[Extent]:
    size = path.stat().st_size
    if not is_multi_raid:
        return [Extent(0, size, False)]
    (table,) = np.fromfile(path, hdr_def.MultiRaidFileHeader, count=1)
    found = []
    for entry in table["entry"][: table["hdr"]["count_"]]:
        start = int(entry["off_"])
        end = start + int(entry["len_"]) if entry["len_"] else size
        found.append(Extent(start, min(end, size), True, entry["protName_"].startswith(b"Adj")))
    return found


def measurement_at(path: Path, extent: Extent, name: str) -> Measurement:
    with path.open("rb", buffering=0) as file:
        file.seek(extent.start)
        length = int.from_bytes(file.read(4), "little")
        if not 0 < length <= extent.end - extent.start:
            raise _cut_short(path)
        if length > MAX_PROTOCOL_BYTES:
            raise InputError(f"{path}: a header's limit is {MAX_PROTOCOL_BYTES:,} bytes")
        sources, heads = _readout_headers(path, file, extent.start + length, extent)
        file.seek(extent.start)
        protocol = _protocol(path, file)

    def flagged(*names: str) -> NDArray[np.bool_]:
        return heads["EvalInfoMask"] & np.uint64(_bits(*names)) != 0

    if flagged("SLICE_ACCEL_REFSCAN").any():
        raise InputError(f"{path}: simultaneous slices (multiband) cannot be told apart")
    kept = ~flagged(*_NOT_IMAGING) & (heads["SamplesInScan"] > 0)
    sources, heads = sources[kept], heads[kept]
    counters = heads["Counter"]
    readouts = np.zeros(len(heads), READOUT)
    readouts["source"] = sources
    for ours, theirs in {"line": "Lin", "partition": "Par", "slice": "Sli"}.items():
        readouts[ours] = counters[theirs]
    readouts["average"], readouts["segment"] = counters["Ave"], counters["Seg"]
    readouts["coils"], readouts["samples"] = heads["UsedChannels"], heads["SamplesInScan"]
    readouts["cut_first"], readouts["cut_last"] = heads["CutOff"]["Pre"], heads["CutOff"]["Post"]
    readouts["center_sample"], readouts["center_line"] = heads["CenterCol"], heads["CenterLin"]
    readouts["center_partition"] = heads["CenterPar"]
    readouts["is_reference"] = flagged("PATREFSCAN", "PATREFANDIMASCAN")
    readouts["is_image"] = flagged("PATREFANDIMASCAN") | ~readouts["is_reference"]
    readouts["is_reversed"] = flagged("REFLECT")

    # Pulseq's protocol only starts the interpreter: the sequence file sets its own geometry.
    is_pulseq = "pulseq" in str(protocol["MeasYaps"].get("tSequenceFileName")).lower()
    if not is_pulseq:
        places = heads["SliceData"]
        for axis, side in enumerate(("Sag", "Cor", "Tra")):
            readouts["position"][:, axis] = places["SlicePos"][side]
        readouts["directions"] = _directions(places["Quaternion"])
    return Measurement(
        path,
        name,
        readouts,
        {label: counters[field] for label, field in _COUNTERS.items()},
        partial(_fetch, path, extent.overhead),
        (lambda _: Header()) if is_pulseq else partial(_header, protocol),
        is_siemens=True,
        notes=(_PULSEQ_NOTE,) if is_pulseq else (),
    )


def _bits(*flags: str) -> int:
    return sum(1 << mdh_def.mask_dict[flag] for flag in flags)


def _cut_short(path: Path) -> InputError:
    return InputError(f"{path}: the file is cut short or damaged; the scan does not reach its end")


def _readout_headers(
    path: Path, file: BinaryIO, place: int, extent: Extent
) -> tuple[NDArray, NDArray]:
    """Each readout's place and header. ``read_twix`` would also read all their samples."""
    head, (before, per_coil) = extent.head, extent.overhead
    assert head.fields
    facts, facts_at = struct.Struct("<QHH"), head.fields["EvalInfoMask"][1]
    end_bit, sync_bit, last_bit = map(_bits, ("ACQEND", "SYNCDATA", "LASTSCANINMEAS"))
    places, heads, flags = [], bytearray(), 0
    while place + head.itemsize <= extent.end:
        file.seek(place)
        raw = file.read(head.itemsize)
        flags, samples, coils = facts.unpack_from(raw, facts_at)
        if flags & end_bit:
            break
        if flags & sync_bit:
            length = int.from_bytes(raw[:4], "little") % 2**25
        else:
            length = coils and before + coils * (per_coil + 8 * samples)
            places.append(place)
            heads += raw
            check_count(path, len(places))
        if length < head.itemsize or place + length > extent.end:
            raise _cut_short(path)
        place += length
    # Without its closing mark, what is left of a cut scan would pass for partial Fourier.
    if not flags & (end_bit | last_bit):
        raise _cut_short(path)
    return np.array(places, np.int64), np.frombuffer(heads, head)


def _protocol(path: Path, file: BinaryIO) -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its complaints
        protocol = {"MeasYaps": {}, "Meas": {}, "Dicom": {}} | twixprot.parse_twix_hdr(file)
    settings = protocol["MeasYaps"]
    if trajectory := _TRAJECTORIES.get(settings.get("sKSpace", {}).get("ucTrajectory")):
        raise not_cartesian(path, trajectory)
    return protocol


def _directions(quaternions: NDArray) -> NDArray:
    """Readout, phase encoding and slice. Siemens' rotation has phase encoding first."""
    known = np.isclose(np.linalg.norm(quaternions, axis=1), 1, atol=1e-3)
    directions = np.zeros((len(quaternions), 3, 3))
    if known.any():
        rotations = Rotation.from_quat(quaternions[known], scalar_first=True).as_matrix()
        directions[known] = rotations.transpose(0, 2, 1)[:, [1, 0, 2]]
    return directions


def _header(protocol: dict[str, Any], image: NDArray) -> Header:
    """The protocol gives the fields of view. Its matrix counts where the readouts come close."""
    settings = protocol["MeasYaps"]
    matrix = settings.get("sKSpace", {})
    slices = settings.get("sSliceArray", {}).get("asSlice") or [{}]
    shown = [float(slices[0].get(key, 0)) for key in ("dReadoutFOV", "dPhaseFOV", "dThickness")]

    def number(key: str, default: float) -> float:
        values = (protocol[part].get(key) for part in ("Dicom", "Meas"))
        return next((value for value in values if isinstance(value, float) and value), default)

    factors = [
        number("flReadoutOSFactor", 2),
        1 + number("flPhaseOS", 0),
        1 + number("flSliceOS", 0),
    ]
    before, after = (int(part.max()) for part in lengths(image))
    sizes = [_full_size(before + after, before, factors[0] * matrix.get("lBaseResolution", 0))]
    for counter, key in (("line", "lPhaseEncodingLines"), ("partition", "lPartitions")):
        count, center = int(image[counter].max()) + 1, int(image[f"center_{counter}"].max())
        sizes.append(_full_size(count, center, matrix.get(key, 0)))
    return Header(
        Space(tuple(sizes), tuple(np.multiply(shown, factors).tolist())),
        Space(field_of_view=tuple(shown)),
        thickness=shown[2],
    )


def _full_size(count: int, center: int, planned: float) -> int:
    """With what partial Fourier left out. Acceleration can skip the last few lines as well."""
    symmetric = count if center in (0, count // 2) else 2 * max(center, count - center)
    return int(planned) if count <= planned <= 1.05 * symmetric + 1 else symmetric


def _fetch(path: Path, overhead: tuple[int, int], readouts: NDArray) -> Iterator[NDArray]:
    before, per_coil = overhead
    with reading(path, "the twix file that was opened"), path.open("rb", buffering=0) as file:
        for source, coils, samples in readouts[["source", "coils", "samples"]].tolist():
            file.seek(source + before)
            block = np.frombuffer(file.read(coils * (per_coil + 8 * samples)), "<c8")
            yield block.reshape(coils, -1)[:, per_coil // 8 :]
