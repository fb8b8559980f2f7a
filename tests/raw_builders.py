"""Scanner files from k-space, laid out with the field's own libraries."""

import base64
import itertools
import struct
from dataclasses import dataclass, field, replace

import h5py
import ismrmrd
import numpy as np
from ismrmrd.hdf5 import acquisition_dtype
from scipy.spatial.transform import Rotation
from twixtools import hdr_def, mdh_def

PATIENT = "Secret^Sally"
# Readout, phase encoding and slice, as a Siemens scanner gives them for an axial slice.
AXIAL = ((-1, 0, 0), (0, 1, 0), (0, 0, 1))
_TWIX_FLAGS = {
    "noise": ["NOISEADJSCAN"],
    "navigator": ["PHASCOR"],
    "reference": ["PATREFSCAN"],
    "both": ["PATREFSCAN", "PATREFANDIMASCAN"],
    "reversed": ["REFLECT"],
    "switched": ["RAWDATACORRECTION"],
}
_MRD_FLAGS = {
    "noise": ismrmrd.ACQ_IS_NOISE_MEASUREMENT,
    "navigator": ismrmrd.ACQ_IS_PHASECORR_DATA,
    "reference": ismrmrd.ACQ_IS_PARALLEL_CALIBRATION,
    "both": ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING,
    "reversed": ismrmrd.ACQ_IS_REVERSE,
    "switched": ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
}


@dataclass
class Readout:
    samples: np.ndarray
    line: int = 0
    center: tuple = (0, 0)
    kind: str = ""
    slice: int = 0
    partition: int = 0
    center_partition: int = 0
    average: int = 0
    echo: int = 0
    repetition: int = 0
    position: tuple = (0, 0, 0)
    directions: tuple = AXIAL
    user: tuple = (0,) * 8
    trajectory: np.ndarray | None = None


@dataclass
class Protocol:
    """The readout is oversampled twofold. ``field_of_view`` is without any oversampling."""

    matrix: tuple
    field_of_view: tuple = (96, 96, 4)
    oversampling: tuple = (2, 1, 1)
    trajectory: str = "cartesian"
    name: str = "gre"
    readouts: list = field(default_factory=list)
    acceleration: int = 1
    partition_acceleration: int = 1
    multiband: int = 1
    gains: tuple = ()


def close(found, wanted, fraction=1e-5):
    np.testing.assert_allclose(found, wanted, atol=fraction * np.abs(wanted).max(), rtol=0)


def complex_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def readouts_of(plane, lines=None, **others):
    """The columns of ``[coil, row, column]`` k-space that ``lines`` has."""
    _, rows, columns = plane.shape
    template = Readout(None, **{"center": (rows // 2, columns // 2), **others})
    chosen = range(columns) if lines is None else np.flatnonzero(lines)
    return [replace(template, samples=plane[..., line], line=line) for line in chosen]


def write_twix(path, *protocols, version="ve"):
    with path.open("wb") as file:
        table = np.zeros((), hdr_def.MultiRaidFileHeader)
        table["hdr"]["count_"] = len(protocols)
        file.seek(10240 * (version == "ve"))
        for entry, protocol in zip(table["entry"], protocols, strict=False):
            entry["off_"], entry["protName_"], entry["patName_"] = (
                file.tell(),
                protocol.name,
                PATIENT,
            )
            file.write(_twix_header(protocol, version))
            for readout in protocol.readouts:
                file.write(_twix_readout(readout, version))
            end = _head(version)
            mdh_def.add_flag(end, "ACQEND")
            file.write(bytes(end) + bytes(160))
            entry["len_"] = file.tell() - entry["off_"]
        if version == "ve":
            file.seek(0)
            file.write(table.tobytes())
    return path


def _twix_header(protocol, version):
    rows, lines, partitions = (*protocol.matrix, 1)[:3]
    read, phase, through = protocol.oversampling
    sizes = dict(zip(("ReadoutFOV", "PhaseFOV", "Thickness"), protocol.field_of_view, strict=True))
    settings = {
        "sKSpace.lBaseResolution": rows // read,
        "sKSpace.lPhaseEncodingLines": lines,
        "sKSpace.lPartitions": partitions,
        "sKSpace.ucTrajectory": {"cartesian": "0x1", "radial": "0x2"}[protocol.trajectory],
        "sPat.lAccelFactPE": protocol.acceleration,
        "sPat.lAccelFact3D": protocol.partition_acceleration,
        "sSliceAcceleration.lMultiBandFactor": protocol.multiband,
        "tSequenceFileName": f'"%CustomerSeq%/{protocol.name}"',
        **{f"sSliceArray.asSlice[0].d{name}": size for name, size in sizes.items()},
    }
    numbers = {"flReadoutOSFactor": read, "flPhaseOS": phase - 1, "flSliceOS": through - 1}
    if version == "vb":
        numbers = {"flReadoutOSFactor": read, "phaseOversampling": phase - 1}
        settings["sKSpace.dSliceOversamplingForDialog"] = through - 1
    texts = {
        "Meas": _coil_table(protocol),
        "Config": f'<ParamString."tPatientName"> {{ "{PATIENT}" }}',
        "Dicom": "".join(f'<ParamDouble."{key}"> {{ {n} }}\n' for key, n in numbers.items()),
        "MeasYaps": "### ASCCONV BEGIN ###\n"
        + "".join(f"{key} = {value}\n" for key, value in settings.items())
        + "### ASCCONV END ###",
    }
    body = b"".join(
        name.encode() + b"\0" + struct.pack("<I", len(text)) + text.encode()
        for name, text in texts.items()
    )
    return struct.pack("<II", 8 + len(body), len(texts)) + body


def _coil_table(protocol):
    coils = (
        f'{{ {{ "C{number}" }} {{ 1.5 }} {{ {gain.real} }} {{ {gain.imag or ""} }} }}'
        for number, gain in enumerate(protocol.gains)
    )
    return f'<ParamDouble."dRawDataCorrectionFactorIm"> {{ }} }} {{ {" ".join(coils)} }}'


def _head(version):
    return mdh_def.Scan_header() if version == "ve" else mdh_def.VB17_header()


def _twix_readout(readout, version):
    head = _head(version)
    head.UsedChannels, head.SamplesInScan = readout.samples.shape
    head.CenterCol, head.CenterLin = readout.center
    head.CenterPar = readout.center_partition
    counter = head.Counter
    counter.Lin, counter.Sli, counter.Par = readout.line, readout.slice, readout.partition
    counter.Ave, counter.Eco, counter.Rep = readout.average, readout.echo, readout.repetition
    head.SliceData.SlicePos = mdh_def.SlicePos(*readout.position)
    rotation = Rotation.from_matrix(np.array(readout.directions)[[1, 0, 2]].T)
    head.SliceData.Quaternion[:] = rotation.as_quat(scalar_first=True)
    for flag in _TWIX_FLAGS.get(readout.kind, ()):
        mdh_def.add_flag(head, flag)
    first, each = (head, mdh_def.Channel_header()) if version == "ve" else (b"", head)
    coils = readout.samples.astype("<c8")
    return bytes(first) + b"".join(bytes(each) + coil.tobytes() for coil in coils)


def write_mrd(path, protocol, vendor="Siemens", encoded=None):
    """``encoded`` is the matrix and field of view that a converter claims."""

    def space(name, matrix, sizes):
        parts = (
            f"<{tag}>"
            + "".join(f"<{a}>{n}</{a}>" for a, n in zip("xyz", values, strict=True))
            + f"</{tag}>"
            for tag, values in (("matrixSize", matrix), ("fieldOfView_mm", sizes))
        )
        return f"<{name}>{''.join(parts)}</{name}>"

    matrix, readouts = np.array((*protocol.matrix, 1)[:3]), iter(protocol.readouts)
    oversampling, sizes = np.array(protocol.oversampling), protocol.field_of_view
    with h5py.File(path, "w") as file:
        rows = file.create_dataset(
            "dataset/data", (0,), acquisition_dtype, maxshape=(None,), chunks=(1,)
        )
        centers = [0, 0]
        while batch := list(itertools.islice(readouts, 200)):
            rows.resize(len(rows) + len(batch), 0)
            rows[-len(batch) :] = np.array([*map(_mrd_readout, batch)], acquisition_dtype)
            own = [(r.center[1], r.center_partition) for r in batch if r.kind != "reference"]
            centers = np.max([centers, *own], axis=0)
    with ismrmrd.Dataset(path) as dataset:
        dataset.write_xml_header(
            f"""<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
            <subjectInformation><patientName>{PATIENT}</patientName></subjectInformation>
            <acquisitionSystemInformation><systemVendor>{vendor}</systemVendor>
            </acquisitionSystemInformation><encoding>
            {space("encodedSpace", *encoded or (matrix, sizes * oversampling))}
            {space("reconSpace", np.rint(matrix / oversampling).astype(int), sizes)}
            <encodingLimits><kspace_encoding_step_1><center>{centers[0]}</center>
            </kspace_encoding_step_1><kspace_encoding_step_2><center>{centers[1]}</center>
            </kspace_encoding_step_2></encodingLimits>
            <parallelImaging><accelerationFactor><kspace_encoding_step_1>{protocol.acceleration}
            </kspace_encoding_step_1><kspace_encoding_step_2>{protocol.partition_acceleration}
            </kspace_encoding_step_2></accelerationFactor><multiband><multiband_factor>
            {protocol.multiband}</multiband_factor></multiband></parallelImaging>
            <trajectory>{protocol.trajectory}</trajectory></encoding>
            <userParameters><userParameterBase64><name>SiemensBuffer_Meas</name><value>
            {base64.b64encode(_coil_table(protocol).encode()).decode()}
            </value></userParameterBase64></userParameters></ismrmrdHeader>"""
        )
    return path


def _mrd_readout(readout):
    item = ismrmrd.Acquisition.from_array(readout.samples, center_sample=readout.center[0])
    index = item.idx
    index.kspace_encode_step_1, index.kspace_encode_step_2 = readout.line, readout.partition
    index.slice, index.average = readout.slice, readout.average
    index.contrast, index.repetition = readout.echo, readout.repetition
    index.user[:] = readout.user
    item.position[:] = readout.position
    item.read_dir[:], item.phase_dir[:], item.slice_dir[:] = readout.directions
    if readout.kind:
        item.set_flag(_MRD_FLAGS[readout.kind])
    head = np.frombuffer(item.getHead(), acquisition_dtype["head"])[0]
    points = [] if readout.trajectory is None else readout.trajectory
    return head, np.ravel(points).astype("f4"), item.data.view("f4").ravel()
