"""How a DICOM file begins."""


def has_preamble(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def starts_like_dicom(start: bytes) -> bool:
    # Old systems write no preamble: the file opens with an early tag of group 2 or 8.
    return has_preamble(start) or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")
