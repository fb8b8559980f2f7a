"""Sorts a file by its content: a whole greyscale MR image, a damaged one, or something else."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from pydicom import Dataset, uid
from pydicom.filereader import read_partial

from napari_scndb.data.volume import MAX_VOXELS
from napari_scndb.errors import InputError
from napari_scndb.io.archives import StoredFile
from napari_scndb.io.dicom.decoder import DECODED_AS
from napari_scndb.io.dicom.signature import has_preamble, starts_like_dicom
from napari_scndb.io.dicom.tags import number, tag_of, text, unsigned
from napari_scndb.io.reading import reading

_PIXEL_TAGS = {0x7FE00010, 0x7FE00008, 0x7FE00009}
_UNDEFINED_LENGTH = 0xFFFFFFFF
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)


class NotAnImage(InputError):
    """The file is left out. The message says why, and reads well after a count of files."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    """What is kept of a file once its header is dropped. ``damage`` says why it is unusable."""

    stored: StoredFile
    sop_class: str = ""
    sop_instance: str = ""
    n_frames: int = 1
    signed: bool = False
    lossy: bool = False
    compressed: bool = False
    padding: tuple[int, int] | None = None
    """The range of stored values that stand for no pixel."""
    damage: str | None = None

    @property
    def path(self) -> Path:
        return self.stored.path


class PixelElement(NamedTuple):
    """``stream`` stands at the first byte of the value."""

    stream: BinaryIO
    tag: int
    vr: str | None
    length: int


@contextmanager
def opened(
    file: StoredFile, tags: list[int] | None = None
) -> Iterator[tuple[Dataset, PixelElement | None]]:
    """The header, or these tags of it, and the pixels. What follows them is never parsed."""
    found: list[tuple[int, str | None, int]] = []

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        if tag in _PIXEL_TAGS:
            found.append((tag, vr, length))
        return bool(found)

    with reading(file.path, "a DICOM file"), file.open() as stream, warnings.catch_warnings():
        # Scanners break the standard's value rules in many harmless ways.
        warnings.simplefilter("ignore", UserWarning)
        header = read_partial(stream, at_pixels, force=True, specific_tags=tags)
        if not found:
            yield header, None
            return
        unpacked = cast(BinaryIO, header.buffer or stream)  # a deflated file has a buffer
        unpacked.seek(12 if found[-1][1] else 8, os.SEEK_CUR)
        yield header, PixelElement(unpacked, *found[-1])


def syntax_of(header: Dataset) -> uid.UID:
    stated = text(header.file_meta, "TransferSyntaxUID")
    is_big_endian = header.original_encoding[1] is False
    return uid.UID(
        stated or (uid.ExplicitVRBigEndian if is_big_endian else uid.ImplicitVRLittleEndian)
    )


def read_image_file(file: StoredFile) -> tuple[ImageFile, Dataset]:
    """Read the header and check that all of the pixel data is there, without decoding it."""
    path, start = file.path, file.start()
    if not starts_like_dicom(start):
        cut = len(start) < 132 and not start[:128].strip(b"\0")
        if cut and path.suffix.lower() in (".dcm", ".ima"):
            raise InputError(f"{path}: the DICOM file is empty or cut short")
        raise NotAnImage("not DICOM" if start else "empty")
    with opened(file) as (header, pixels):
        if pixels is None:
            _require_image_class(header, has_preamble(start))
            return ImageFile(file, damage=f"{path}: cut short; it has no pixel data"), header
        _require_greyscale_mr(header)
        syntax = syntax_of(header)
        n_frames = int(number(header, "NumberOfFrames") or 1)
        bits = unsigned(header, "BitsAllocated") or 16
        shape = (n_frames, unsigned(header, "Rows") or 0, unsigned(header, "Columns") or 0)
        damage = _check_pixels(pixels, syntax, shape, bits)
    facts = ImageFile(
        file,
        sop_class=text(header, "SOPClassUID"),
        sop_instance=text(header, "SOPInstanceUID"),
        n_frames=n_frames,
        signed=bits > 16 or bool(unsigned(header, "PixelRepresentation")),
        lossy=text(header, "LossyImageCompression") == "01" or syntax in _ALWAYS_LOSSY,
        compressed=syntax in DECODED_AS,
        padding=_padding_range(header),
        damage=damage and f"{path}: {damage}",
    )
    return facts, header


def _padding_range(header: Dataset) -> tuple[int, int] | None:
    """By the pixels' own sign: writers confuse these tags' signed and unsigned types."""
    keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
    stated = [value % 2**16 for key in keywords if (value := unsigned(header, key)) is not None]
    if unsigned(header, "PixelRepresentation"):
        stated = [value - 2**16 * (value >= 2**15) for value in stated]
    return (min(stated), max(stated)) if stated else None


def _require_image_class(header: Dataset, has_preamble: bool) -> None:
    """Pass only a file that should have had pixels, or is cut before it says what it is."""
    stated = text(header, "SOPClassUID") or text(header.file_meta, "MediaStorageSOPClassUID")
    name = uid.UID(stated).name
    if "Image Storage" in name or (has_preamble and len(header) == 0 and name == stated):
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
    pixels: PixelElement, syntax: uid.UID, shape: tuple[int, int, int], bits: int
) -> str | None:
    """What is wrong with the pixel data, if anything."""
    n_frames, rows, columns = shape
    if not 0 < n_frames * rows * columns <= MAX_VOXELS:
        return (
            f"the header claims {n_frames} × {rows} × {columns} pixels, which is empty or too "
            f"large; the limit is {MAX_VOXELS:,}"
        )
    stream = pixels.stream
    if syntax in DECODED_AS:
        whole = _count_fragments(stream) >= n_frames
        return None if whole else "the compressed pixel data is cut short"
    if syntax not in uid.UncompressedTransferSyntaxes:
        return f"its compression ({syntax.name}) is not supported"
    if pixels.length == _UNDEFINED_LENGTH:
        return "the pixel data is compressed, but the header says that it is not"
    start = stream.tell()
    length = min(pixels.length, stream.seek(0, os.SEEK_END) - start)
    needed = n_frames * rows * columns * bits // 8
    if length < needed:
        return "the pixel data is cut short: it is shorter than the header says"
    if length >= needed + 2 * min(rows, columns) * n_frames and bits in (8, 16, 32):
        stream.seek(start)
        dtype = np.dtype(f"{'<' if syntax.is_little_endian else '>'}u{bits // 8}")
        values = np.frombuffer(stream.read(length), dtype, length // dtype.itemsize)
        if _fits_a_larger_matrix(values, shape):
            return "the pixel data is longer than the header says"
    return None


def _fits_a_larger_matrix(values: np.ndarray, shape: tuple[int, int, int]) -> bool:
    """Spare bytes are harmless, unless they show that the header's matrix is wrong."""
    n_frames, rows, columns = shape
    spare = values[n_frames * rows * columns :]

    def roughness(start: int, stop: int, width: int) -> float:
        """How much each row of this width differs from the one before."""
        part = values[start : min(stop, start + 2**20)].astype(np.float32)
        return float(np.abs(part[width:] - part[:-width]).mean()) if len(part) > width else 0.0

    stated = roughness(0, len(values) - len(spare), columns)
    wider, rest = divmod(len(values), n_frames * rows)
    if not rest and roughness(0, len(values) - len(spare), wider) < stated:
        return True
    # Further rows or frames go on like the image. Filler is constant, and leftovers are rough.
    if len(values) % (n_frames * columns) or spare.min() == spare.max():
        return False
    return roughness(len(values) - len(spare) - columns, len(values), columns) < 4 * stated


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
