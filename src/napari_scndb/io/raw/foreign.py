"""Raw formats that cannot be read here, and what to do with each."""

import re
from contextlib import suppress
from pathlib import Path

from napari_scndb.errors import InputError

_CONVERT = "convert it to ISMRMRD with "
_P_FILE = f"a GE P-file; {_CONVERT}ge_to_ismrmrd"
_SCAN_ARCHIVE = f"a GE ScanArchive; {_CONVERT}ge_to_ismrmrd"
_PHILIPS_RAW = f"Philips raw data (.raw, .lab and .sin); {_CONVERT}philips_to_ismrmrd"
_PHILIPS_LIST = (
    "Philips raw data (.data and .list); save its k-space as an array, or export .raw, .lab and "
    ".sin and convert those with philips_to_ismrmrd"
)
_BRUKER = f"Bruker raw data; {_CONVERT}bruker_to_ismrmrd"
_STREAM = "an MRD stream; only MRD in HDF5 can be read, so convert it with ismrmrd_stream_to_hdf5"
_MRD_2 = (
    "an MRD 2 file or stream; only MRD 1 in HDF5 can be read, so convert it with "
    "mrd_to_ismrmrd and then ismrmrd_stream_to_hdf5"
)
_SPECTROSCOPY = "MR spectroscopy, not an image"

_BY_SUFFIX = {
    ".7": _P_FILE,
    **dict.fromkeys((".lab", ".sin"), _PHILIPS_RAW),
    **dict.fromkeys((".rda", ".sdat", ".spar"), _SPECTROSCOPY),
}
_BY_CONTENT = {
    rb".{0,200}(GE_MED_NMR|INVALIDNMR)": _P_FILE,
    rb'yardl|\{"yardl"': _MRD_2,
    # A message's number and length: the XML header, or a configuration that comes before it.
    rb"\x03\0....\s*<|\x02\0...\0.{0,1000}(<|\x03\0)|\x01\0[\w./-]+\0+\x03\0": _STREAM,
    rb"#.{0,1000}(Gyroscan|Philips)": _PHILIPS_LIST,
}


def foreign_format(path: Path) -> str | None:
    """What this file is and how to convert it, if it is of a known format that is not read."""
    suffix, name = path.suffix.lower(), path.name.lower()
    if suffix == ".raw" and any(_has_sibling(path, other) for other in (".lab", ".sin")):
        return _PHILIPS_RAW
    if suffix in (".data", ".list") and all(_has_sibling(path, s) for s in (".data", ".list")):
        return _PHILIPS_LIST
    if re.fullmatch(r"fid|ser|acqp|rawdata\.job\d+", name):
        return _BRUKER
    with suppress(OSError, KeyError):
        with path.open("rb") as file:
            start = file.read(2048)
        if start.startswith(b"\x89HDF"):
            return _foreign_hdf5(path)
        for pattern, what in _BY_CONTENT.items():
            if re.match(pattern, start, re.DOTALL):
                return what
    return _BY_SUFFIX.get(suffix)


def refuse_foreign(path: Path) -> None:
    if what := foreign_format(path):
        raise InputError(f"{path}: {what}")


def _has_sibling(path: Path, suffix: str) -> bool:
    return any(path.with_suffix(spelling).is_file() for spelling in (suffix, suffix.upper()))


def _foreign_hdf5(path: Path) -> str | None:
    import h5py

    with h5py.File(path) as file:
        members = {name for item in file.values() if isinstance(item, h5py.Group) for name in item}
        if "$yardl_schema" in members:
            return _MRD_2
        # A converted scan often keeps its archive's name.
        is_named = path.name.startswith("ScanArchive") and not {"kspace", "xml"} & {*file, *members}
        return _SCAN_ARCHIVE if is_named or "DownloadData.xml" in file else None
