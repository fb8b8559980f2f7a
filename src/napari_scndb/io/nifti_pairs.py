"""NIfTI and Analyze images that are two files, ``.hdr`` and ``.img``. It loads no nibabel."""

import re
from pathlib import Path

from napari_scndb.io.archives import StoredFile
from napari_scndb.io.dicom.signature import has_preamble

_HALF = re.compile(r"(.+)\.(hdr|img)(\.gz)?", re.IGNORECASE)
_HEADER_SIZES = [size.to_bytes(4, order) for size in (348, 540) for order in ("little", "big")]


def halves_of(path: Path) -> tuple[Path, Path] | None:
    """The header and the pixels that go by this name. Either may be gzipped, or missing."""
    if not (name := _HALF.fullmatch(path.name)):
        return None
    is_header = name[2].lower() == "hdr"
    suffix = "img" if is_header else "hdr"
    other = path.with_name(f"{name[1]}.{suffix.upper() if name[2].isupper() else suffix}")
    if not other.exists() and (packed := other.with_name(f"{other.name}.gz")).exists():
        other = packed
    return (path, other) if is_header else (other, path)


def is_nifti_pair(path: Path) -> bool:
    """BART's headers end in ``.hdr`` too, and some DICOM files in ``.img``."""
    if not path.is_file() or not (halves := halves_of(path)):
        return False
    if not halves[0].is_file():
        return not has_preamble(StoredFile(path).start())
    return StoredFile(halves[0]).start().startswith((*_HEADER_SIZES, b"\x1f\x8b"))
