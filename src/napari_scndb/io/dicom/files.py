"""Sorts a file by its content: a whole greyscale MR image, a damaged one, or something else."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, UncompressedTransferSyntaxes

from napari_scndb.data.volume import MAX_VOXELS
from napari_scndb.errors import InputError
from napari_scndb.io.dicom.tags import number, tag_of, text, unsigned
from napari_scndb.io.reading import reading

_PIXEL_TAGS = {0x7FE00010, 0x7FE00008, 0x7FE00009}
_UNDEFINED_LENGTH = 0xFFFFFFFF


class NotAnImage(InputError):
    """The file is left out. The message says why, and reads well after a count of files."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    """What is kept of a file once its header is dropped. ``damage`` says why it is unusable."""

    path: Path
    sop_class: str = ""
    sop_instance: str = ""
    n_frames: int = 1
    signed: bool = False
    lossy: bool = False
    compressed: bool = False
    seekable: bool = True
    damage: str | None = None


def read_image_file(path: Path) -> tuple[ImageFile, Dataset]:
    """Read the header and check that all of the pixel data is there, without decoding it."""
    pixel_length: int | None = None

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        nonlocal pixel_length
        if tag in _PIXEL_TAGS:
            pixel_length = length
        return pixel_length is not None

    with reading(path, "a DICOM file"), path.open("rb") as file:
        start = file.read(132)
        has_preamble = start[128:] == b"DICM"
        # Old systems write no preamble: the file opens with an early tag of group 2 or 8.
        if not has_preamble and not (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0"):
            cut = len(start) < 132 and not start[:128].strip(b"\0")
            if cut and path.suffix.lower() in (".dcm", ".ima"):
                raise InputError(f"{path}: the DICOM file is empty or cut short")
            raise NotAnImage("not DICOM" if start else "empty")
        file.seek(0)
        header = read_partial(file, at_pixels, force=True)
        if pixel_length is None:
            _require_image_class(header, has_preamble)
            return ImageFile(path, damage=f"{path}: cut short; it has no pixel data"), header
        _require_greyscale_mr(header)
        syntax = text(header.file_meta, "TransferSyntaxUID")
        inflated = syntax == DeflatedExplicitVRLittleEndian
        compressed = bool(syntax) and syntax not in UncompressedTransferSyntaxes
        n_frames, bits = (
            int(number(header, "NumberOfFrames") or 1),
            unsigned(header, "BitsAllocated") or 16,
        )
        damage = _check_pixels(
            header, n_frames, bits, None if inflated else file, pixel_length, compressed
        )
    facts = ImageFile(
        path,
        sop_class=text(header, "SOPClassUID"),
        sop_instance=text(header, "SOPInstanceUID"),
        n_frames=n_frames,
        signed=bits > 16 or bool(unsigned(header, "PixelRepresentation")),
        lossy=text(header, "LossyImageCompression") == "01",
        compressed=compressed,
        seekable=has_preamble and bool(syntax) and not inflated,
        damage=damage and f"{path}: {damage}",
    )
    return facts, header


def _require_image_class(header: Dataset, has_preamble: bool) -> None:
    """Pass only a file that should have had pixels, or is cut before it says what it is."""
    uid = text(header, "SOPClassUID") or text(header.file_meta, "MediaStorageSOPClassUID")
    name = UID(uid).name
    if "Image Storage" in name or (has_preamble and len(header) == 0 and name == uid):
        return
    if "Directory" in name:
        raise NotAnImage("a DICOMDIR index")
    if " SR " in name:
        raise NotAnImage("a structured report, not an image")
    if "Spectroscopy" in name:
        raise NotAnImage("MR spectroscopy, not an image")
    raise NotAnImage("no pixel data" if has_preamble else "not DICOM")


def _require_greyscale_mr(header: Dataset) -> None:
    photometric = text(header, "PhotometricInterpretation") or "MONOCHROME2"
    if not photometric.startswith("MONOCHROME") or (unsigned(header, "SamplesPerPixel") or 1) > 1:
        raise NotAnImage(f"a colour ({photometric}) image; only greyscale MR images can be used")
    if (modality := text(header, "Modality")) not in ("MR", "OT", ""):
        raise NotAnImage(f"modality {modality}, not MR")
    if tag_of("ModalityLUTSequence") in header:
        raise NotAnImage("scaled by a lookup table, which is not supported")


def _check_pixels(
    header: Dataset, n_frames: int, bits: int, file: BinaryIO | None, length: int, compressed: bool
) -> str | None:
    """What is wrong with the pixel data element at which ``file`` stands, if anything."""
    rows, columns = unsigned(header, "Rows") or 0, unsigned(header, "Columns") or 0
    if not 0 < n_frames * rows * columns <= MAX_VOXELS:
        return (
            f"the header claims {n_frames} × {rows} × {columns} pixels, which is empty or too "
            f"large; the limit is {MAX_VOXELS:,}"
        )
    needed = n_frames * rows * columns * bits // 8
    if file:
        file.seek(8 if header.original_encoding[0] else 12, os.SEEK_CUR)
        if compressed or length == _UNDEFINED_LENGTH:
            return (
                None
                if _count_fragments(file) >= n_frames
                else "the compressed pixel data is cut short"
            )
        length = min(length, os.fstat(file.fileno()).st_size - file.tell())
    if length < needed:
        return "the pixel data is cut short: it is shorter than the header says"
    if length >= needed + 2 * min(rows, columns) * n_frames + 256:
        return "the pixel data is longer than the header says"
    return None


def _count_fragments(file: BinaryIO) -> int:
    """Zero unless the closing item is reached. The first item is an offset table."""
    count = -1
    while len(item := file.read(8)) == 8:
        group, element, length = struct.unpack("<HHI", item)
        if (group, element) != (0xFFFE, 0xE000):
            return count if (group, element) == (0xFFFE, 0xE0DD) else 0
        file.seek(length, os.SEEK_CUR)
        count += 1
    return 0
