"""One measurement of a twix file, read with twixtools' header layouts."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from twixtools import hdr_def, mdh_def

from napari_scndb.errors import InputError
from napari_scndb.io.raw.kspace import multiband
from napari_scndb.io.raw.scanner.readouts import READOUT, Measurement, check_count, noise_scans
from napari_scndb.io.raw.scanner.twix_protocol import TwixProtocol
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
    readouts, heads = _readouts(path, extent)
    with path.open("rb") as file:
        file.seek(extent.start)
        protocol = TwixProtocol.read(path, file)
    if _flagged(heads, "SLICE_ACCEL_REFSCAN").any():
        raise multiband(path)
    fetch = partial(_fetch, path, extent.overhead)
    noise = noise_scans(readouts[_flagged(heads, "NOISEADJSCAN")], fetch)
    kept = ~_flagged(heads, *_NOT_IMAGING)
    readouts, heads = readouts[kept], heads[kept]
    if not protocol.is_pulseq:
        places = heads["SliceData"]
        for axis, side in enumerate(("Sag", "Cor", "Tra")):
            readouts["position"][:, axis] = places["SlicePos"][side]
        readouts["directions"] = _directions(places["Quaternion"])
    return Measurement(
        path,
        name,
        readouts,
        {label: heads["Counter"][field] for label, field in _COUNTERS.items()},
        fetch,
        protocol.header,
        is_siemens=True,
        noise=noise,
        gains=protocol.gains() if readouts["is_gain_switched"].any() else None,
        may_lack_labels=protocol.is_pulseq,
        notes=(_PULSEQ_NOTE,) if protocol.is_pulseq else (),
    )


def noise_at(path: Path, extent: Extent) -> dict[int, NDArray]:
    """The noise scans of an adjustment, which from VD on serve the measurements after it."""
    readouts, heads = _readouts(path, extent)
    fetch = partial(_fetch, path, extent.overhead)
    return noise_scans(readouts[_flagged(heads, "NOISEADJSCAN")], fetch)


def _readouts(path: Path, extent: Extent) -> tuple[NDArray, NDArray]:
    """All that have samples, and their own headers."""
    with path.open("rb", buffering=0) as file:
        file.seek(extent.start)
        length = int.from_bytes(file.read(4), "little")
        if not 0 < length <= extent.end - extent.start:
            raise _cut_short(path)
        if length > MAX_PROTOCOL_BYTES:
            raise InputError(f"{path}: a header's limit is {MAX_PROTOCOL_BYTES:,} bytes")
        sources, heads = _readout_headers(path, file, extent.start + length, extent)
    kept = (heads["SamplesInScan"] > 0) & (heads["UsedChannels"] > 0)
    sources, heads = sources[kept], heads[kept]
    flagged = partial(_flagged, heads)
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
    readouts["is_gain_switched"] = flagged("RAWDATACORRECTION")
    return readouts, heads


def _flagged(heads: NDArray, *names: str) -> NDArray[np.bool_]:
    return heads["EvalInfoMask"] & np.uint64(_bits(*names)) != 0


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


def _directions(quaternions: NDArray) -> NDArray:
    """Readout, phase encoding and slice. Siemens' rotation has phase encoding first."""
    known = np.isclose(np.linalg.norm(quaternions, axis=1), 1, atol=1e-3)
    directions = np.zeros((len(quaternions), 3, 3))
    if known.any():
        rotations = Rotation.from_quat(quaternions[known], scalar_first=True).as_matrix()
        directions[known] = rotations.transpose(0, 2, 1)[:, [1, 0, 2]]
    return directions


def _fetch(path: Path, overhead: tuple[int, int], readouts: NDArray) -> Iterator[NDArray]:
    before, per_coil = overhead
    with reading(path, "the twix file that was opened"), path.open("rb", buffering=0) as file:
        for source, coils, samples in readouts[["source", "coils", "samples"]].tolist():
            file.seek(source + before)
            block = np.frombuffer(file.read(coils * (per_coil + 8 * samples)), "<c8")
            yield block.reshape(coils, -1)[:, per_coil // 8 :]
